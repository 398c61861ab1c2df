#include "census.h"

static void on_event(void *self, const struct trace_event *event)
{
	struct census *census = self;

	if (census->filter && !filter_passes_event(census->filter, event))
		return;
	struct census_row *row = ROW_FOR(census->names, census->index, event->type->name);
	row->name = event->type->name;
	row->count++;
	census->by_kind[event->type->kind]++;
}

void census_observe(struct census *self, struct trace *trace)
{
	trace_observe(trace, &(struct trace_hooks){.event = on_event}, self);
}

static int commonest_first(const void *left, const void *right)
{
	const struct census_row *a = left, *b = right;

	return a->count != b->count ? ORDER(b->count, a->count) : strcmp(a->name, b->name);
}

void census_finish(struct census *self)
{
	for (size_t kind = 0; kind < EVENT_KINDS; kind++) {
		self->events += self->by_kind[kind];
		self->activity += kind < EVENT_FIRST_DESCRIPTIVE ? self->by_kind[kind] : 0;
	}
	VEC_SORT(self->names, commonest_first);
}

void census_free(struct census *self)
{
	free(self->names.items);
	free(self->index.by_id.items);
}
