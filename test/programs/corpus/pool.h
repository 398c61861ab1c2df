/* A small thread pool with a run queue for each worker, instrumented as any scheduler would be. */
#ifndef CORPUS_POOL_H
#define CORPUS_POOL_H

#include <stdbool.h>
#include <xtc_tail.h>

#define POOL_WORKERS 2

enum step {
	STEP_PARK,
	STEP_YIELD,
	STEP_EXIT
};

struct task {
	enum step (*poll)(struct task *task);
	int worker;
	int progress; /* for the task's own use */

	xtc_tail_task_t trace;
	struct task *next;
	int64_t queued_ns;
	bool queued, running, woken_again;
};

/* Starts the workers. Worker 0 calls `prepare` first, if it is not NULL. */
void pool_start(void (*prepare)(void));
/* Waits until every queue is empty, and ends the workers. */
void pool_stop(void);
/* Notes how long this thread has waited for a CPU since its last call, by the kernel's count. */
void pool_read_run_queue(void);

/* The longest of each kind of wait, in any thread. */
struct pool_waits {
	_Atomic int64_t run_queue_ns; /* of those */
	_Atomic int64_t rousing_ns;   /* of a parked worker, which includes a hypervisor's delay */
	_Atomic int64_t task_ns;      /* of a task in its queue */
};
extern struct pool_waits pool_longest;

void pool_spawn_at(struct task *task, const char *name, const char *file, unsigned line);
#define pool_spawn(task, name) pool_spawn_at(task, name, __FILE__, __LINE__)
void pool_wake(struct task *task);

#endif
