/*
 * Time order. A thread's events are written in order, so a segment is a few long ascending runs,
 * and merging them costs far less than a sort. Equal times keep the order of the files.
 */
#include "reader.h"

#define LOOK_AHEAD 16 /* records */

struct tied {
	struct segment *segment;
	const struct record *record;
};

/* A stretch of one segment's records that is already in time order. */
struct run {
	const struct record *next, *end;
	struct segment *segment;
};

/* Kept small, since the heap moves it about. */
struct head {
	uint64_t time_ns;
	struct run *run;
};

static inline bool before(struct head a, struct head b)
{
	if (__builtin_expect(a.time_ns != b.time_ns, 1))
		return a.time_ns < b.time_ns;
	return a.run->segment == b.run->segment ? a.run->next->place < b.run->next->place
						: a.run->segment->serial < b.run->segment->serial;
}

static void push_head(struct model *model, struct head head)
{
	size_t at = model->heads.count;

	VEC_RESERVE(model->heads, at + 1);
	struct head *heap = model->heads.items;
	for (; at && before(head, heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = head;
	model->heads.count++;
}

static int record_order(const void *left, const void *right)
{
	const struct record *a = left, *b = right;

	return a->time_ns != b->time_ns ? ORDER(a->time_ns, b->time_ns) : ORDER(a->place, b->place);
}

static void add_run(struct segment *segment, const struct record *start, const struct record *end)
{
	if (start == end)
		return;
	*VEC_PUSH(segment->runs) = (struct run){start, end, segment};
	segment->latest_ns = trace_max(segment->latest_ns, end[-1].time_ns);
}

/*
 * A lone event stamped before its neighbours, such as a wake or a task dump, would cut its run in
 * two. Those are gathered at the end of the records and sorted, as one more run.
 */
static void find_runs(struct model *model, struct segment *segment)
{
	struct record *start = segment->records.items, *kept = start + 1;
	const struct record *end = start + segment->records.count;
	uint64_t last_ns = start->time_ns;

	model->strays.count = 0;
	for (const struct record *at = start + 1; at < end; at++) {
		if (at->time_ns < last_ns) {
			if (at + 1 < end && at[1].time_ns >= last_ns) {
				*VEC_PUSH(model->strays) = *at;
				continue;
			}
			add_run(segment, start, kept);
			start = kept;
		}
		last_ns = at->time_ns;
		*kept++ = *at;
	}
	add_run(segment, start, kept);
	VEC_SORT(model->strays, record_order);
	for (size_t i = 0; i < model->strays.count; i++)
		kept[i] = model->strays.items[i];
	add_run(segment, kept, end);
}

void merge_add(struct model *model, struct segment *segment)
{
	if (!segment->records.count)
		return;
	find_runs(model, segment);
	segment->runs_left = segment->runs.count;
	VEC_FOR (run, segment->runs)
		push_head(model, (struct head){run->next->time_ns, run});
}

static inline struct tied pop_record(struct model *model)
{
	struct head *heap = model->heads.items, head = {.run = heap[0].run};
	struct tied first = {head.run->segment, head.run->next++};

	/* Runs take turns, which hides from the processor that each is read in order. */
	const struct record *last = first.segment->records.items + first.segment->records.count - 1;
	if (last - first.record > 4L * LOOK_AHEAD) {
		const struct record *soon = first.record + LOOK_AHEAD;
		__builtin_prefetch(soon + 3L * LOOK_AHEAD);
		__builtin_prefetch(first.segment->bytes.items +
				   (soon->place >> RECORD_OFFSET_SHIFT));
	}
	if (head.run->next < head.run->end) {
		head.time_ns = head.run->next->time_ns;
	} else {
		head.run->segment->runs_left--;
		head = heap[--model->heads.count];
	}
	size_t at = 0, count = model->heads.count;
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		if (child + 1 < count)
			child += before(heap[child + 1], heap[child]);
		if (!before(heap[child], head))
			break;
		heap[at].time_ns = heap[child].time_ns;
		heap[at].run = heap[child].run;
	}
	heap[at].time_ns = head.time_ns;
	heap[at].run = head.run;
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

	while (model->heads.count && model->heads.items[0].time_ns <= until_ns && !trace->stopped) {
		struct tied next = pop_record(model);
		uint64_t time_ns = next.record->time_ns;
		/* Symbols, at time 0, describe their own segment, whatever the others hold. */
		if (may_repeat && !(next.record->place & RECORD_NUMBERED) && time_ns &&
		    is_repeat(model, next))
			continue;
		if (time_ns > model->next_gap_ns)
			model_apply_gaps(model, time_ns);
		struct trace_event event = record_read(next.segment, next.record);
		const __auto_type listeners = trace->listeners.event[event.type->kind];
		for (size_t i = 0; i < listeners.count; i++)
			listeners.items[i].call(listeners.items[i].self, &event);
		model_take(model, &event);
	}
	forget_ties(model);
}
