#include "delays.h"

static int longest_first(const void *left, const void *right)
{
	const struct long_delay *a = left, *b = right;

	return a->delay_ns != b->delay_ns ? ORDER(b->delay_ns, a->delay_ns)
					  : ORDER(a->ready_ns, b->ready_ns);
}

static void on_delay(void *self, const struct trace_delay *delay)
{
	struct delays *delays = self;
	const struct trace_poll *poll = delay->poll;
	uint64_t delay_ns = poll->start_ns - delay->ready_ns, bound_ns = 1000;
	size_t decade = 0;

	if (delays->filter &&
	    !filter_passes(delays->filter, poll->start_ns, poll->worker->id, poll->task))
		return;
	histogram_add(&delays->durations, delay_ns);
	delays->long_count += delay_ns > LONG_NS;
	for (int i = 1; i < DELAY_DECADES; i++, bound_ns *= 10)
		decade += delay_ns >= bound_ns;
	delays->decades[decade]++;
	if (delay_ns < delays->shortest_kept_ns)
		return;
	struct long_delay kept = {
		poll->worker->process, delay_ns,         delay->ready_ns, poll->task,
		delay->waker,          poll->worker->id, poll->location};
	size_t before = delays->longest.count;
	WORST_ADD(delays->longest, kept, longest_first);
	if (delays->longest.count < before)
		delays->shortest_kept_ns = delays->longest.items[WORST_KEPT - 1].delay_ns + 1;
}

void delays_observe(struct delays *self, struct trace *trace)
{
	trace_observe(trace, &(struct trace_hooks){.delay = on_delay}, self);
}

void delays_finish(struct delays *self)
{
	WORST_FINISH(self->longest, longest_first);
}

void delays_free(struct delays *self)
{
	histogram_free(&self->durations);
	free(self->longest.items);
}
