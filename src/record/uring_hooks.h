/* The exports behind xtc_tail_uring.h, which cannot be included without liburing's headers. */
#ifndef XT_RECORD_URING_HOOKS_H
#define XT_RECORD_URING_HOOKS_H

#include "xtc_tail_hooks.h"

struct io_uring;

enum xt_uring_call {
	XT_CALL_SUBMITS = 1, /* XTC_TAIL_URING_SUBMITS */
	XT_CALL_LOOKS = 2,   /* XTC_TAIL_URING_LOOKS */

	XT_CALL_BLOCKS = 4,
	XT_CALL_PARKED = 8, /* we parked the worker for it */
	/* By the preload library, which knows of no tasks and parks the worker itself. */
	XT_CALL_INTERPOSED = 16,
};

XTC_API unsigned xtc_tail_uring_call_begin(const struct io_uring *ring, unsigned what,
					   unsigned wait_nr);
XTC_API void xtc_tail_uring_call_end(const struct io_uring *ring, unsigned begun, int result,
				     unsigned handed);
XTC_API void xtc_tail_uring_took_sqe(const struct io_uring *ring, xtc_tail_task_t *owner);
XTC_API void xtc_tail_uring_reaping(const struct io_uring *ring, unsigned count);
XTC_API void xtc_tail_uring_consumed(const struct io_uring *ring, unsigned count);
XTC_API void xtc_tail_uring_opened(const struct io_uring *ring);
XTC_API void xtc_tail_uring_closing(const struct io_uring *ring);
XTC_API void xtc_tail_uring_budget_filled(const struct io_uring *ring, unsigned budget);

#endif
