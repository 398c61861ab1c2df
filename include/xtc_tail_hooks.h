/*
 * xtc-tail: the hooks by which a scheduler, a thread pool or an application reports itself.
 * Include <xtc_tail.h>, which includes this.
 *
 * Each hook is a macro over a function of the same name. While its source is off it costs one load
 * and one branch, and its arguments are not evaluated. Hooks cannot fail, never block, preserve
 * errno, copy the strings they are given, and may be called from any thread or signal handler.
 */
#ifndef XTC_TAIL_HOOKS_H
#define XTC_TAIL_HOOKS_H

#include "xtc.h"

#ifdef __cplusplus
extern "C" {
#endif

#define XTC_TAIL_SCHED 1U   /* workers, tasks and wakes */
#define XTC_TAIL_MSG 2U     /* messages between tasks */
#define XTC_TAIL_IO 4U      /* reads, writes and accepts */
#define XTC_TAIL_OS 8U      /* resource usage */
#define XTC_TAIL_APP 16U    /* spans and custom events */
#define XTC_TAIL_CPU 32U    /* on-CPU stacks */
#define XTC_TAIL_OFFCPU 64U /* off-CPU time and stacks */
#define XTC_TAIL_ALL 127U

/* Read it through xtc_tail_on(); never write it. */
extern XTC_API unsigned xtc_tail_gate;

/* Whether any of these sources is on. */
#define xtc_tail_on(sources)                                                                       \
	__builtin_expect((__atomic_load_n(&xtc_tail_gate, __ATOMIC_RELAXED) & (sources)) != 0, 0)

#define XTC_TAIL_IF_(source, call) (xtc_tail_on(source) ? (call) : (void)0)

/*
 * Workers. A thread becomes a worker when it first parks, unparks or runs a task, and parks for
 * good when it exits.
 */

/* Optional: groups this thread's lane under a runtime's name. Takes effect even while off. */
XTC_API void xtc_tail_worker_start(const char *runtime);

/* This thread stops being a worker but lives on. */
XTC_API void xtc_tail_worker_stop(void);
#define xtc_tail_worker_stop() XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_worker_stop())

/* The worker has nothing to do and is about to wait. Ends any poll that it still has open. */
XTC_API void xtc_tail_worker_park(void);
#define xtc_tail_worker_park() XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_worker_park())

XTC_API void xtc_tail_worker_unpark(void);
#define xtc_tail_worker_unpark() XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_worker_unpark())

/* The depth of this worker's own run queue, which its later polls and parks carry. */
XTC_API void xtc_tail_local_queue(size_t depth);
#define xtc_tail_local_queue(depth) XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_local_queue(depth))

/* Records the depth of the queue that all workers share. */
XTC_API void xtc_tail_global_queue(size_t depth);
#define xtc_tail_global_queue(depth) XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_global_queue(depth))

/*
 * Tasks. Keep one of these in each task, and zero it when the task is created. A task that was
 * spawned while recording was off is adopted by the first hook that meets it.
 */
typedef struct xtc_tail_task {
	uint64_t handle;
} xtc_tail_task_t;

/* A new task is queued. Name its kind, not its instance. `name` and `file` may be NULL. */
XTC_API void xtc_tail_task_spawn_at(xtc_tail_task_t *task, const char *name, const char *file,
				    unsigned line);
#define xtc_tail_task_spawn_at(task, name, file, line)                                             \
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_spawn_at(task, name, file, line))
#define xtc_tail_task_spawn(task, name) xtc_tail_task_spawn_at(task, name, __FILE__, __LINE__)

/* Optional, before a run: names a task whose spawn was not recorded. Leaves any other alone. */
XTC_API void xtc_tail_task_adopt(xtc_tail_task_t *task, const char *name, const char *file,
				 unsigned line);
#define xtc_tail_task_adopt(task, name, file, line)                                                \
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_adopt(task, name, file, line))

/* The task becomes runnable. The waker is the task that this thread is running, if any. */
XTC_API void xtc_tail_task_wake(xtc_tail_task_t *task);
#define xtc_tail_task_wake(task) XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_wake(task))

/*
 * A poll of the task begins on this thread; yield, park or exit ends it. Inside another task's
 * poll, it suspends that one until it ends.
 */
XTC_API void xtc_tail_task_run(xtc_tail_task_t *task);
#define xtc_tail_task_run(task) XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_run(task))

/* The task stops, and is still runnable. */
XTC_API void xtc_tail_task_yield(xtc_tail_task_t *task);
#define xtc_tail_task_yield(task) XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_yield(task))

/* What a parked task waits for, and the `detail` that goes with it. */
typedef enum xtc_tail_wait {
	XTC_TAIL_WAIT_OTHER = 0,   /* anything you like */
	XTC_TAIL_WAIT_TIMER = 1,   /* the deadline, by xtc_clock_mono() */
	XTC_TAIL_WAIT_FD = 2,      /* the descriptor */
	XTC_TAIL_WAIT_MESSAGE = 3, /* the deadline, or 0 */
	XTC_TAIL_WAIT_IO = 4,      /* the operation */
} xtc_tail_wait_t;

/* The task stops until something wakes it. */
XTC_API void xtc_tail_task_park_on(xtc_tail_task_t *task, xtc_tail_wait_t wait, uint64_t detail);
#define xtc_tail_task_park_on(task, wait, detail)                                                  \
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_park_on(task, wait, detail))
#define xtc_tail_task_park(task) xtc_tail_task_park_on(task, XTC_TAIL_WAIT_OTHER, 0)

/* Parks `from` and runs `to`, for the price of one clock read. */
XTC_API void xtc_tail_task_switch(xtc_tail_task_t *from, xtc_tail_task_t *to);
#define xtc_tail_task_switch(from, to) XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_switch(from, to))

/* The task has finished, or is cancelled while not running. A `reason` of 0 is a normal end. */
XTC_API void xtc_tail_task_exit(xtc_tail_task_t *task, uint64_t reason);
#define xtc_tail_task_exit(task, reason)                                                           \
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_task_exit(task, reason))

/* The task's id in traces, for your own logs; 0 if no hook has met it. */
XTC_API uint64_t xtc_tail_task_id(const xtc_tail_task_t *task);

/* Messages. The sender and the receiver are the task that this thread is running. */

/* `to` may be NULL. `depth` is its mailbox's, with this message; a new peak is recorded. */
XTC_API void xtc_tail_msg_send(xtc_tail_task_t *to, size_t bytes, size_t depth);
#define xtc_tail_msg_send(to, bytes, depth)                                                        \
	XTC_TAIL_IF_(XTC_TAIL_MSG, xtc_tail_msg_send(to, bytes, depth))

XTC_API void xtc_tail_msg_recv(size_t bytes);
#define xtc_tail_msg_recv(bytes) XTC_TAIL_IF_(XTC_TAIL_MSG, xtc_tail_msg_recv(bytes))

/* Fields, for spans and custom events: up to 16, with texts of up to 255 bytes. */

typedef enum xtc_tail_type {
	XTC_TAIL_U64 = 1,
	XTC_TAIL_I64 = 2,
	XTC_TAIL_F64 = 3,
	XTC_TAIL_BOOL = 4,
	XTC_TAIL_STR = 5,
} xtc_tail_type_t;

typedef struct xtc_tail_field {
	const char *name;
	xtc_tail_type_t type;
	union {
		uint64_t u64; /* also for XTC_TAIL_BOOL */
		int64_t i64;
		double f64;
		const char *str;
	} value;
} xtc_tail_field_t;

static inline xtc_tail_field_t xtc_tail_u64(const char *name, uint64_t value)
{
	xtc_tail_field_t field = {name, XTC_TAIL_U64, {value}};
	return field;
}

static inline xtc_tail_field_t xtc_tail_i64(const char *name, int64_t value)
{
	xtc_tail_field_t field = {name, XTC_TAIL_I64, {0}};
	field.value.i64 = value;
	return field;
}

static inline xtc_tail_field_t xtc_tail_f64(const char *name, double value)
{
	xtc_tail_field_t field = {name, XTC_TAIL_F64, {0}};
	field.value.f64 = value;
	return field;
}

static inline xtc_tail_field_t xtc_tail_bool(const char *name, int value)
{
	xtc_tail_field_t field = {name, XTC_TAIL_BOOL, {value != 0}};
	return field;
}

static inline xtc_tail_field_t xtc_tail_str(const char *name, const char *value)
{
	xtc_tail_field_t field = {name, XTC_TAIL_STR, {0}};
	field.value.str = value;
	return field;
}

#define XTC_TAIL_WITH_(call, name, ...)                                                            \
	__extension__({                                                                            \
		const xtc_tail_field_t xtc_fields_[] = {__VA_ARGS__};                              \
		(call)(name, xtc_fields_, sizeof(xtc_fields_) / sizeof(xtc_fields_[0]));           \
	})

/* Custom events. */

/* The cheapest event: a kind from 0 to 255 and a number. XTC_E_INVAL for any other kind. */
XTC_API int xtc_tail_app(unsigned kind, uint64_t detail);
#define xtc_tail_app(kind, detail)                                                                 \
	__extension__({                                                                            \
		(xtc_tail_on(XTC_TAIL_APP) || (__builtin_constant_p(kind) && (kind) + 0UL > 255))  \
			? (xtc_tail_app)(kind, detail)                                             \
			: XTC_OK;                                                                  \
	})

/* xtc_tail_event("CacheMiss", xtc_tail_str("key", key), xtc_tail_u64("bytes", size)) */
XTC_API void xtc_tail_event_fields(const char *name, const xtc_tail_field_t *fields, size_t count);
#define xtc_tail_event_fields(name, fields, count)                                                 \
	XTC_TAIL_IF_(XTC_TAIL_APP, xtc_tail_event_fields(name, fields, count))
#define xtc_tail_event(name, ...)                                                                  \
	XTC_TAIL_IF_(XTC_TAIL_APP, XTC_TAIL_WITH_(xtc_tail_event_fields, name, __VA_ARGS__))

/*
 * Spans. One belongs to the task that began it, and follows that task across polls and threads;
 * outside a task it belongs to the thread. It nests in its owner's innermost open span. The value
 * may be copied or handed to another thread.
 */
typedef struct xtc_tail_span {
	uint64_t opaque[3];
} xtc_tail_span_t;

/* A span on which every hook does nothing. */
static inline xtc_tail_span_t xtc_tail_span_none(void)
{
	xtc_tail_span_t span = {{0, 0, 0}};
	return span;
}

XTC_API xtc_tail_span_t xtc_tail_span_begin_fields(const char *name, const xtc_tail_field_t *fields,
						   size_t count);
#define xtc_tail_span_begin_fields(name, fields, count)                                            \
	(xtc_tail_on(XTC_TAIL_APP) ? xtc_tail_span_begin_fields(name, fields, count)               \
				   : xtc_tail_span_none())
#define xtc_tail_span_begin(name) xtc_tail_span_begin_fields(name, NULL, 0)

/* xtc_tail_span_begin_with("query", xtc_tail_str("request_id", id)) */
#define xtc_tail_span_begin_with(name, ...)                                                        \
	(xtc_tail_on(XTC_TAIL_APP) ? XTC_TAIL_WITH_(xtc_tail_span_begin_fields, name, __VA_ARGS__) \
				   : xtc_tail_span_none())

/* Ends the span, from any task or thread. */
XTC_API void xtc_tail_span_end(xtc_tail_span_t *span);
#define xtc_tail_span_end(span) XTC_TAIL_IF_(XTC_TAIL_APP, xtc_tail_span_end(span))

/* Optional, to hand a span over: its owner leaves it, and the next task or thread enters it. */
XTC_API void xtc_tail_span_leave(xtc_tail_span_t *span);
#define xtc_tail_span_leave(span) XTC_TAIL_IF_(XTC_TAIL_APP, xtc_tail_span_leave(span))

XTC_API void xtc_tail_span_enter(xtc_tail_span_t *span);
#define xtc_tail_span_enter(span) XTC_TAIL_IF_(XTC_TAIL_APP, xtc_tail_span_enter(span))

#ifdef __cplusplus
}
#endif

#endif
