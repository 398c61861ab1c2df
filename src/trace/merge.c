/*
 * Time order. A thread's events are written in order, so a segment is a few long ascending runs,
 * and merging them costs far less than a sort. Equal times keep the order of the files.
 */
#include "reader.h"

struct tied {
	struct segment *segment;
	const struct record *record;
};

static inline bool before(const struct run *a, const struct run *b)
{
	return ((__uint128_t)a->time_ns << 64 | a->serial) <
	       ((__uint128_t)b->time_ns << 64 | b->serial);
}

static void push_run(struct model *model, struct run run)
{
	size_t at = model->runs.count;

	run.time_ns = run.next->time_ns;
	run.serial = model->runs_made++;
	VEC_RESERVE(model->runs, at + 1);
	struct run *heap = model->runs.items;
	for (; at && before(&run, &heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = run;
	model->runs.count++;
	run.segment->runs_left++;
}

void merge_add(struct model *model, struct segment *segment)
{
	if (!segment->records.count)
		return;
	const struct record *start = segment->records.items, *end = start + segment->records.count;
	for (const struct record *at = start + 1; at <= end; at++)
		if (at == end || at->time_ns < at[-1].time_ns) {
			push_run(model, (struct run){.next = start, .end = at, .segment = segment});
			segment->latest_ns = trace_max(segment->latest_ns, at[-1].time_ns);
			start = at;
		}
}

static inline struct tied pop_record(struct model *model)
{
	struct run *heap = model->runs.items, run = heap[0];
	struct tied first = {run.segment, run.next++};

	if (run.next < run.end) {
		run.time_ns = run.next->time_ns;
	} else {
		run.segment->runs_left--;
		run = heap[--model->runs.count];
	}
	size_t at = 0, count = model->runs.count;
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && before(&heap[child + 1], &heap[child]);
		if (!before(&heap[child], &run))
			break;
		heap[at] = heap[child];
	}
	heap[at] = run;
	return first;
}

static uint64_t hash_of(struct tied tied)
{
	struct trace_event event = record_read(tied.segment, tied.record);

	return event_hash(&event);
}

static void forget_ties(struct model *model)
{
	model->tied.count = 0;
	if (model->tied_hashed)
		map_free(&model->tied_hashes);
	model->tied_hashed = 0;
}

/*
 * An event with no sequence number is a repeat if another segment had one with the same time and
 * content. Ties arrive segment by segment, so nothing is hashed until a second segment joins one.
 */
static bool is_repeat(struct model *model, struct tied event)
{
	if (model->tied.count && model->tied.items[0].record->time_ns != event.record->time_ns)
		forget_ties(model);
	for (; model->tied_hashed < model->tied.count &&
	       model->tied.items[model->tied_hashed].segment != event.segment;
	     model->tied_hashed++)
		MAP_GET(&model->tied_hashes, hash_of(model->tied.items[model->tied_hashed]), bool);
	if (model->tied_hashed && map_find(&model->tied_hashes, hash_of(event)))
		return true;
	*VEC_PUSH(model->tied) = event;
	return false;
}

void merge_deliver(struct model *model, uint64_t until_ns)
{
	struct trace *trace = model->trace;
	bool may_repeat = model->window.count > 1;

	while (model->runs.count && model->runs.items[0].time_ns <= until_ns && !trace->stopped) {
		struct tied next = pop_record(model);
		uint64_t time_ns = next.record->time_ns;
		/* Symbols, at time 0, describe their own segment, whatever the others hold. */
		if (may_repeat && !(next.record->place & RECORD_NUMBERED) && time_ns &&
		    is_repeat(model, next))
			continue;
		if (time_ns > model->next_gap_ns)
			model_apply_gaps(model, time_ns);
		struct trace_event event = record_read(next.segment, next.record);
		VEC_FOR (listener, trace->listeners.event[event.type->kind])
			listener->call(listener->self, &event);
		model_take(model, &event);
	}
	forget_ties(model);
}
