/*
 * xtc-tail: drop-in wrappers for a liburing loop. Write xtc_tail_uring_X where you had io_uring_X.
 *
 * Each takes the same arguments, returns the same result and has the same rules for threads. They
 * read the rings and never write to them, so user_data stays yours. They record with
 * XTC_TAIL_SCHED, and cost one load and one branch while that is off.
 *
 * An operation belongs to the task that this thread is running when it takes the SQE. A task that
 * waits for one says so with xtc_tail_task_park_on(task, XTC_TAIL_WAIT_IO, opcode). Outside a task,
 * a call that blocks for completions is the worker's park.
 */
#ifndef XTC_TAIL_URING_H
#define XTC_TAIL_URING_H

#include <liburing.h>

#include "xtc_tail_hooks.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What the wrappers are made of. Use these to wrap a call that has no wrapper here. */

#define XTC_TAIL_URING_SUBMITS 1U /* the call hands new SQEs to the kernel */
#define XTC_TAIL_URING_LOOKS 2U   /* it looks for completions */

/*
 * Before a liburing call that does `what`, and blocks until `wait_nr` completions are ready. Give
 * the result to xtc_tail_uring_call_end() as `begun`.
 */
XTC_API unsigned xtc_tail_uring_call_begin(const struct io_uring *ring, unsigned what,
					   unsigned wait_nr);

/* After that call. `handed` completions, from the head, are now the program's to dispatch. */
XTC_API void xtc_tail_uring_call_end(const struct io_uring *ring, unsigned begun, int result,
				     unsigned handed);

/* The ring's newest SQE has just been taken, for `owner`, or if that is NULL the running task. */
XTC_API void xtc_tail_uring_took_sqe(const struct io_uring *ring, xtc_tail_task_t *owner);

/* The program is about to dispatch `count` completions from the head. */
XTC_API void xtc_tail_uring_reaping(const struct io_uring *ring, unsigned count);

/* The program has dispatched `count` completions, and is about to advance the head past them. */
XTC_API void xtc_tail_uring_consumed(const struct io_uring *ring, unsigned count);

/* The ring has just been set up. */
XTC_API void xtc_tail_uring_opened(const struct io_uring *ring);

/* The ring is about to be torn down. */
XTC_API void xtc_tail_uring_closing(const struct io_uring *ring);

/* A drain stopped at its budget. Recorded only if that left completions behind. */
XTC_API void xtc_tail_uring_budget_filled(const struct io_uring *ring, unsigned budget);
#define xtc_tail_uring_budget_filled(ring, budget)                                                 \
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_uring_budget_filled(ring, budget))

#define XTC_TAIL_URING_CALL_(what, wait_nr, call, handed)                                          \
	if (!xtc_tail_on(XTC_TAIL_SCHED))                                                          \
		return call;                                                                       \
	unsigned begun = xtc_tail_uring_call_begin(ring, what, wait_nr);                           \
	int result = call;                                                                         \
	xtc_tail_uring_call_end(ring, begun, result, handed);                                      \
	return result

#define XTC_TAIL_URING_BOTH_ (XTC_TAIL_URING_SUBMITS | XTC_TAIL_URING_LOOKS)

/* Before Linux 5.11 a timeout is an SQE, and submitting it submits the rest. */
#define XTC_TAIL_URING_TIMED_(ring, ts)                                                            \
	((ts) && !((ring)->features & IORING_FEAT_EXT_ARG) ? XTC_TAIL_URING_BOTH_                  \
							   : XTC_TAIL_URING_LOOKS)

/* io_uring_queue_init_params(3). It records the new ring. */
static inline int xtc_tail_uring_queue_init_params(unsigned entries, struct io_uring *ring,
						   struct io_uring_params *params)
{
	int result = io_uring_queue_init_params(entries, ring, params);

	if (xtc_tail_on(XTC_TAIL_SCHED) && result == 0)
		xtc_tail_uring_opened(ring);
	return result;
}

/* io_uring_queue_init(3). It records the new ring. */
static inline int xtc_tail_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
	int result = io_uring_queue_init(entries, ring, flags);

	if (xtc_tail_on(XTC_TAIL_SCHED) && result == 0)
		xtc_tail_uring_opened(ring);
	return result;
}

/* io_uring_queue_exit(3). It records the ring's end. */
static inline void xtc_tail_uring_queue_exit(struct io_uring *ring)
{
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_uring_closing(ring));
	io_uring_queue_exit(ring);
}

/* io_uring_get_sqe(3), for a scheduler that prepares an operation on the behalf of `owner`. */
static inline struct io_uring_sqe *xtc_tail_uring_get_sqe_for(struct io_uring *ring,
							      xtc_tail_task_t *owner)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring);

	if (xtc_tail_on(XTC_TAIL_SCHED) && sqe)
		xtc_tail_uring_took_sqe(ring, owner);
	return sqe;
}

/* io_uring_get_sqe(3). The running task owns the operation. */
static inline struct io_uring_sqe *xtc_tail_uring_get_sqe(struct io_uring *ring)
{
	return xtc_tail_uring_get_sqe_for(ring, NULL);
}

/* io_uring_submit(3). It records the submits, and a short or failed one. */
static inline int xtc_tail_uring_submit(struct io_uring *ring)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_SUBMITS, 0, io_uring_submit(ring), 0);
}

/* io_uring_submit_and_wait(3). It records submits, the wait and reaps. */
static inline int xtc_tail_uring_submit_and_wait(struct io_uring *ring, unsigned wait_nr)
{
	XTC_TAIL_URING_CALL_(wait_nr ? XTC_TAIL_URING_BOTH_ : XTC_TAIL_URING_SUBMITS, wait_nr,
			     io_uring_submit_and_wait(ring, wait_nr), 0);
}

/* io_uring_submit_and_wait_timeout(3). It records submits, the wait and reaps. */
static inline int xtc_tail_uring_submit_and_wait_timeout(struct io_uring *ring,
							 struct io_uring_cqe **cqe,
							 unsigned wait_nr,
							 struct __kernel_timespec *ts,
							 sigset_t *mask)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_BOTH_, wait_nr,
			     io_uring_submit_and_wait_timeout(ring, cqe, wait_nr, ts, mask),
			     result >= 0 && *cqe);
}

/* io_uring_submit_and_get_events(3). It records the submits and the look. */
static inline int xtc_tail_uring_submit_and_get_events(struct io_uring *ring)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_BOTH_, 0, io_uring_submit_and_get_events(ring), 0);
}

/* io_uring_get_events(3). It records that the loop looked for completions. */
static inline int xtc_tail_uring_get_events(struct io_uring *ring)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_LOOKS, 0, io_uring_get_events(ring), 0);
}

/* io_uring_wait_cqes(3). It records the wait and the reap. */
static inline int xtc_tail_uring_wait_cqes(struct io_uring *ring, struct io_uring_cqe **cqe,
					   unsigned wait_nr, struct __kernel_timespec *ts,
					   sigset_t *mask)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_TIMED_(ring, ts), wait_nr,
			     io_uring_wait_cqes(ring, cqe, wait_nr, ts, mask), result >= 0 && *cqe);
}

/* io_uring_wait_cqe_timeout(3). It records the wait and the reap. */
static inline int xtc_tail_uring_wait_cqe_timeout(struct io_uring *ring, struct io_uring_cqe **cqe,
						  struct __kernel_timespec *ts)
{
	return xtc_tail_uring_wait_cqes(ring, cqe, 1, ts, NULL);
}

/* io_uring_wait_cqe_nr(3). It records the wait and the reap. */
static inline int xtc_tail_uring_wait_cqe_nr(struct io_uring *ring, struct io_uring_cqe **cqe,
					     unsigned wait_nr)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_LOOKS, wait_nr,
			     io_uring_wait_cqe_nr(ring, cqe, wait_nr), result >= 0 && *cqe);
}

/* io_uring_wait_cqe(3). It records the wait and the reap. */
static inline int xtc_tail_uring_wait_cqe(struct io_uring *ring, struct io_uring_cqe **cqe)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_LOOKS, 1, io_uring_wait_cqe(ring, cqe),
			     result >= 0 && *cqe);
}

/* io_uring_peek_cqe(3). It records the reap, if there is one. */
static inline int xtc_tail_uring_peek_cqe(struct io_uring *ring, struct io_uring_cqe **cqe)
{
	XTC_TAIL_URING_CALL_(XTC_TAIL_URING_LOOKS, 0, io_uring_peek_cqe(ring, cqe),
			     result >= 0 && *cqe);
}

/* io_uring_peek_batch_cqe(3). It records the reaps, and a drain that filled its budget. */
static inline unsigned xtc_tail_uring_peek_batch_cqe(struct io_uring *ring,
						     struct io_uring_cqe **cqes, unsigned count)
{
	if (!xtc_tail_on(XTC_TAIL_SCHED))
		return io_uring_peek_batch_cqe(ring, cqes, count);

	unsigned begun = xtc_tail_uring_call_begin(ring, XTC_TAIL_URING_LOOKS, 0);
	unsigned handed = io_uring_peek_batch_cqe(ring, cqes, count);

	xtc_tail_uring_call_end(ring, begun, 0, handed);
	if (handed == count)
		xtc_tail_uring_budget_filled(ring, count);
	return handed;
}

static inline struct io_uring_cqe *xtc_tail_uring_cqe_at_(const struct io_uring *ring,
							  unsigned head)
{
	unsigned shift = (ring->flags & IORING_SETUP_CQE32) != 0;

	if (head == __atomic_load_n(ring->cq.ktail, __ATOMIC_ACQUIRE))
		return NULL;
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_uring_reaping(ring, head - *ring->cq.khead + 1));
	return &ring->cq.cqes[(head & ring->cq.ring_mask) << shift];
}

/* io_uring_for_each_cqe(3), which also evaluates its arguments repeatedly. It records each reap. */
#define xtc_tail_uring_for_each_cqe(ring, head, cqe)                                               \
	for ((head) = *(ring)->cq.khead; ((cqe) = xtc_tail_uring_cqe_at_(ring, head)); (head)++)

/* io_uring_cq_advance(3). It records that the completions are consumed. */
static inline void xtc_tail_uring_cq_advance(struct io_uring *ring, unsigned count)
{
	XTC_TAIL_IF_(XTC_TAIL_SCHED, xtc_tail_uring_consumed(ring, count));
	io_uring_cq_advance(ring, count);
}

/* io_uring_cqe_seen(3). It records that the completion is consumed. */
static inline void xtc_tail_uring_cqe_seen(struct io_uring *ring, struct io_uring_cqe *cqe)
{
	if (cqe)
		xtc_tail_uring_cq_advance(ring, 1);
}

#ifdef __cplusplus
}
#endif

#endif
