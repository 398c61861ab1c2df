/*
 * A worker's lane: parked, active, or polling a task. These write whatever records keep the lane
 * well formed, in whatever order a scheduler calls them. Call them inside a hook.
 */
#ifndef XT_RECORD_LANE_H
#define XT_RECORD_LANE_H

#include "record/tasks.h"

#define XT_RUN_WORDS 4
#define XT_END_WORDS 3

XT_INLINE enum xt_lane_state xt_lane_state(const struct xt_writer *w)
{
	return xt_load(w->ring->lane.state);
}

/* The lane is active and there is room for the record. Leaves the task's spans to the caller. */
XT_INLINE void xt_lane_put_run(struct xt_writer *w, struct xt_task task, uint64_t now)
{
	struct xt_lane *lane = &w->ring->lane;
	struct xt_entry *entry = task.entry;
	uint64_t poll = xt_task_poll_word(task);
	uint64_t ready_ns = now;

	if (entry) {
		uint64_t woken_ns = xt_load(entry->woken_ns);
		if (woken_ns > xt_load(entry->run_ns))
			ready_ns = xt_min(xt_max(woken_ns, xt_load(entry->stopped_ns)), now);
		xt_store(entry->run_ns, now);
		xt_store(entry->worker, w->worker);
		xt_store(entry->stage, XT_STAGE_RUNNING);
	}
	xt_put(w, XT_REC_RUN, 0, w->queue_depth, now, 2, poll, now - ready_ns);
	xt_store(lane->poll, poll);
	xt_store(lane->poll_ns, now);
	xt_store(lane->state, XT_LANE_POLLING);
	w->task = task.handle;
	w->entry = entry;
}

XT_INLINE void xt_entry_stop(struct xt_entry *entry, unsigned end, uint64_t detail, uint64_t now)
{
	bool parked = end >= XT_END_PARKED;

	xt_store(entry->stopped_ns, now);
	xt_store(entry->detail, detail);
	xt_store(entry->wait, parked ? end - XT_END_PARKED : 0);
	xt_store(entry->stage, parked ? XT_STAGE_PARKED : XT_STAGE_QUEUED);
}

/* The lane is polling and there is room for the record. `end` is an enum xt_end. */
XT_INLINE void xt_lane_put_end(struct xt_writer *w, unsigned end, uint64_t detail, uint64_t now)
{
	xt_put(w, XT_REC_END, end & XT_END_MASK, 0, now, 1, detail, 0);
	xt_store(w->ring->lane.state, XT_LANE_ACTIVE);
	w->task = 0;
	w->entry = NULL;
}

/* The entry of the task being polled, unless another thread has ended that task meanwhile. */
XT_INLINE struct xt_entry *xt_lane_entry(const struct xt_writer *w)
{
	return w->entry && (xt_load(w->entry->tag) ^ w->task) >> XT_ID_SHIFT == 0 ? w->entry : NULL;
}

void xt_lane_unpark(struct xt_writer *w, uint64_t now);

/* The worker has been spinning while its lane was parked: that CPU time is in no active period. */
void xt_lane_skip_cpu(struct xt_writer *w, uint64_t unparked_ns);

void xt_lane_park(struct xt_writer *w, uint64_t now);

/* Parks for good, if the thread is a worker. */
void xt_lane_stop(struct xt_writer *w, uint64_t now);

void xt_lane_run(struct xt_writer *w, struct xt_task task, uint64_t now);

/* Ends the task's poll if this thread is in it, and resumes the poll that it suspended. */
void xt_lane_end_poll_of(struct xt_writer *w, struct xt_task task, unsigned end, uint64_t detail,
			 uint64_t now);

/* Closes the lane where recording stopped, if it has stopped since this thread last looked. */
void xt_lane_follow_epoch(struct xt_writer *w, bool recording);

/* Publishes the name that the thread gave xtc_tail_worker_start(). */
void xt_lane_name_runtime(struct xt_writer *w);

#endif
