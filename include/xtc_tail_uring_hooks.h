/*
 * xtc-tail: what the wrappers of xtc_tail_uring.h are made of. Use these to wrap a liburing call
 * that has no wrapper there. This header needs none of liburing's.
 *
 * They only read the ring, cannot fail, and have liburing's rules for threads.
 */
#ifndef XTC_TAIL_URING_HOOKS_H
#define XTC_TAIL_URING_HOOKS_H

#include "xtc_tail_hooks.h"

#ifdef __cplusplus
extern "C" {
#endif

struct io_uring;

#define XTC_TAIL_URING_SUBMITS 1U /* the call hands new SQEs to the kernel */
#define XTC_TAIL_URING_LOOKS 2U   /* it looks for completions */

/*
 * Comes before a liburing call that does `what`, and blocks until `wait_nr` completions are ready.
 * Give the result to xtc_tail_uring_call_end() as `begun`.
 */
XTC_API unsigned xtc_tail_uring_call_begin(const struct io_uring *ring, unsigned what,
					   unsigned wait_nr);

/*
 * Ends what xtc_tail_uring_call_begin() began, once the call has returned `result`. `handed`
 * completions, counted from the head, are now the program's to dispatch.
 */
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

#ifdef __cplusplus
}
#endif

#endif
