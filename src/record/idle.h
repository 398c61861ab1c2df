/*
 * Keeps a loop that spins with nothing to do from evicting its own history.
 *
 * After two brief and empty rounds in a row, a worker's unpark is not written but deferred. If the
 * round turns out to be idle too, it is only counted. If anything else is recorded first, the
 * unpark is written after all, with its true time: the writer's `state` is spoilt meanwhile, so
 * every hook takes the slow path and finds it. The ring's descriptor always has the truth, for the
 * watchdog and for a spill that finds the worker stuck in such a round.
 *
 * Call these inside a hook.
 */
#ifndef XT_RECORD_IDLE_H
#define XT_RECORD_IDLE_H

#include "record/tasks.h"

#define XT_STATE_DEFERRING (UINT64_C(1) << 63)

XT_INLINE bool xt_idle_is_deferring(const struct xt_writer *w)
{
	return xt_unlikely(w->state & XT_STATE_DEFERRING);
}

/* xt_enter(XTC_TAIL_SCHED) for a hook that calls xt_idle_end() before it records anything. */
XT_INLINE struct xt_writer *xt_idle_enter(void)
{
	struct xt_writer *w = &xt_self;

	if (xt_likely(!xt_load(w->busy))) {
		xt_store(w->busy, true);
		atomic_signal_fence(memory_order_seq_cst);
		if (xt_likely((w->state & ~XT_STATE_DEFERRING) == xt_load(xt_process.state) &&
			      (w->state & XTC_TAIL_SCHED)))
			return w;
		xt_leave(w);
	}
	return xt_writer_catch_up(XTC_TAIL_SCHED);
}

void xt_idle_write_deferred(struct xt_writer *w);

/* This round is not idle after all. */
XT_INLINE void xt_idle_end(struct xt_writer *w)
{
	if (xt_idle_is_deferring(w))
		xt_idle_write_deferred(w);
}

/* In place of an unpark, and of a poll of `task` if it has a handle. False: write them. */
bool xt_idle_defer(struct xt_writer *w, struct xt_task task, uint64_t now);

/* After those were written, if the wait found nothing ready. */
XT_INLINE void xt_idle_may_follow(struct xt_writer *w)
{
	w->idle.fill = w->fill;
}

/* In place of ending the round and parking. False: write that. */
bool xt_idle_absorb(struct xt_writer *w, uint64_t now);

/* xt_lane_park() and xt_lane_unpark(), less the idle rounds. */
void xt_idle_park(struct xt_writer *w, uint64_t now);
void xt_idle_unpark(struct xt_writer *w, uint64_t now);

#endif
