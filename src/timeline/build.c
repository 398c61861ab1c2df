/* Turns what the reader delivers into marks. */
#include <math.h>

#include "analysis/metrics.h"
#include "labels.h"
#include "query.h"

#define NAMED_TRACKS 200         /* of one kind in a process; further names share a track */
#define KERNEL_WAIT_MIN_NS 20000 /* every wakeup waits a few microseconds */
#define LEVEL_GRAIN_NS 20000     /* changes closer than this keep only their peak and their end */

/* A mark whose end is still to come. */
struct pending {
	uint32_t track, label; /* one more than its index; 0 until the mark exists */
	size_t mark;
};

struct lane_state {
	struct mark wake; /* link, value and flags for the poll that is running */
	uint64_t local_queue;
};

/* A sum that several events of one timestamp make up. */
struct cycle {
	uint64_t time_ns, sum;
};

struct timeline_builder {
	struct metrics metrics;
	VEC(uint32_t) label_by_id;
	struct map wide_codes, stack_links;
	VEC(struct lane_state) lanes;
	const char *no_name, *others, *local_queues, *global_queue, *live_tasks;

	/* Of the process being read. */
	const struct trace_process *process;
	struct map track_numbers, spans, lives;
	size_t first_track, named[TRACK_SERIES + 1];
	uint64_t queued;
	struct cycle global, reported;
	bool reports_tasks;
};

static struct track *track_for(struct timeline *self, enum track_kind kind, uint64_t worker,
			       const char *name)
{
	struct timeline_builder *builder = self->builder;
	uint64_t key = hash_mix(hash_mix(hash_mix(0, kind), worker), (uintptr_t)name);
	const size_t *number = map_find(&builder->track_numbers, key);

	if (number)
		return &self->tracks.list.items[*number];
	if (name != builder->no_name && name != builder->others && kind != TRACK_SERIES &&
	    builder->named[kind]++ >= NAMED_TRACKS)
		return track_for(self, kind, worker, builder->others);
	*MAP_GET(&builder->track_numbers, key, size_t) = self->tracks.list.count;
	struct track *track = VEC_PUSH(self->tracks.list);
	*track = (struct track){kind, builder->process, worker, name, ""};
	return track;
}

static struct track *lane_track(struct timeline *self, enum track_kind kind, uint64_t worker)
{
	return track_for(self, kind, worker, self->builder->no_name);
}

static void add(struct track *track, struct mark mark)
{
	mark.end_ns = trace_max(mark.start_ns, mark.end_ns);
	*VEC_PUSH(track->marks) = mark;
}

static const char *name_of(struct timeline *self, const char *text)
{
	return intern_text(trace_strings(self->trace), text, strlen(text));
}

static uint32_t label_of(struct timeline *self, const char *interned)
{
	uint32_t *label = VEC_AT(self->builder->label_by_id, intern_id(interned));

	if (!*label)
		*label = label_of_text(self, interned);
	return *label;
}

static uint32_t task_code(struct timeline *self, uint64_t task)
{
	if (task < TIMELINE_WIDE_TASK)
		return (uint32_t)task;
	uint32_t *code = MAP_GET(&self->builder->wide_codes, task, uint32_t);
	if (!*code) {
		*code = TIMELINE_WIDE_TASK | (uint32_t)self->wide_tasks.count;
		*VEC_PUSH(self->wide_tasks) = task;
	}
	return *code;
}

static uint32_t stack_link(struct timeline *self, const struct trace_stack *stack)
{
	uint32_t *link = MAP_GET(&self->builder->stack_links, (uintptr_t)stack, uint32_t);

	if (!*link) {
		*link = (uint32_t)self->stacks.count;
		*VEC_PUSH(self->stacks) = stack;
	}
	return *link;
}

/* A series is a mark for each change. The ends are set when its process is over. */
static void set_level(struct timeline *self, const char *name, uint64_t time_ns, uint64_t level)
{
	struct track *track = track_for(self, TRACK_SERIES, TRACE_NO_WORKER, name);
	size_t count = track->marks.count;
	struct mark *last = count ? &track->marks.items[count - 1] : NULL;
	struct mark mark = {time_ns, time_ns, (double)level};

	if (last && last->value == mark.value)
		return;
	if (last && last->start_ns == time_ns) {
		last->value = mark.value;
	} else if (last && count > 1 && time_ns - last[-1].start_ns < LEVEL_GRAIN_NS) {
		last[-1].value = fmax(last[-1].value, last->value);
		*last = mark;
	} else {
		add(track, mark);
	}
}

static void on_delay(void *timeline, const struct trace_delay *delay)
{
	struct timeline *self = timeline;
	uint64_t early = trace_elapsed(delay->wake_ns, delay->ready_ns) / MARK_EARLY_NS;
	struct mark wake = {
		.start_ns = delay->poll->start_ns,
		.value = (double)trace_elapsed(delay->ready_ns, delay->poll->start_ns),
		.link = task_code(self, delay->waker),
		.flags = MARK_WOKEN | (uint32_t)trace_min(early, UINT32_MAX >> MARK_EARLY_SHIFT)
					      << MARK_EARLY_SHIFT,
	};

	(VEC_AT(self->builder->lanes, delay->poll->worker->index))->wake = wake;
}

static void set_local_queue(struct timeline *self, const struct trace_worker *worker,
			    uint64_t time_ns, uint64_t depth)
{
	struct timeline_builder *builder = self->builder;
	struct lane_state *lane = VEC_AT(builder->lanes, worker->index);

	if (depth == lane->local_queue)
		return;
	builder->queued += depth - lane->local_queue;
	lane->local_queue = depth;
	set_level(self, builder->local_queues, time_ns, builder->queued);
}

static void on_poll_begin(void *timeline, const struct trace_poll *poll)
{
	set_local_queue(timeline, poll->worker, poll->start_ns, poll->local_queue);
}

/* A worker parks when it has nothing queued. */
static void on_active(void *timeline, const struct trace_period *period)
{
	set_local_queue(timeline, period->worker, period->end_ns, 0);
}

static void on_poll(void *timeline, const struct trace_poll *poll)
{
	struct timeline *self = timeline;
	struct lane_state *lane = VEC_AT(self->builder->lanes, poll->worker->index);
	struct mark mark = lane->wake.start_ns == poll->start_ns ? lane->wake : (struct mark){0};

	lane->wake = (struct mark){0};
	mark.start_ns = poll->start_ns;
	mark.end_ns = poll->end_ns;
	mark.task = task_code(self, poll->task);
	mark.label = label_of(self, poll->location);
	mark.flags |= (uint32_t)poll->ending << MARK_ENDING_SHIFT |
		      (poll->state == TRACE_POLL_OPEN ? MARK_OPEN : 0) |
		      (poll->state == TRACE_POLL_END_MISSING ? MARK_END_MISSING : 0);
	add(lane_track(self, TRACK_POLLS, poll->worker->id), mark);
}

static void on_parked(void *timeline, const struct trace_period *park)
{
	struct timeline *self = timeline;
	uint64_t wait_ns = trace_min(park->sched_wait_ns, park->end_ns - park->start_ns);

	add(lane_track(self, TRACK_PARKS, park->worker->id),
	    (struct mark){park->start_ns, park->end_ns, (double)wait_ns});
	if (wait_ns >= KERNEL_WAIT_MIN_NS)
		add(lane_track(self, TRACK_KERNEL, park->worker->id),
		    (struct mark){park->end_ns - wait_ns, park->end_ns});
}

static void on_worker_end(void *timeline, const struct trace_worker *worker)
{
	lane_track(timeline, TRACK_POLLS, worker->id)->name = worker->thread_name;
}

static void on_sample(void *timeline, const struct trace_sample *sample)
{
	struct timeline *self = timeline;
	struct mark mark = {
		.start_ns = sample->time_ns,
		.end_ns = sample->time_ns + sample->duration_ns,
		.value = (double)sample->weight_ns,
		.label = sample->waker_name ? label_of(self, sample->waker_name) : 0,
		.task = sample->poll ? task_code(self, sample->poll->task) : 0,
		.link = stack_link(self, sample->stack),
		.flags = (sample->poll ? MARK_IN_POLL : 0) |
			 (sample->preempted ? MARK_PREEMPTED : 0),
	};

	add(track_for(self, sample->off_cpu ? TRACK_WAITS : TRACK_SAMPLES, sample->worker,
		      sample->worker == TRACE_NO_WORKER ? sample->thread_name
							: self->builder->no_name),
	    mark);
}

static void on_gap(void *timeline, const struct trace_gap *gap)
{
	static const char *const causes[] = {
		[TRACE_GAP_WRAPPED] = "the ring had been overwritten",
		[TRACE_GAP_MISSING] = "records or segments are missing",
		[TRACE_GAP_RESET] = "the program discarded its records",
		[TRACE_GAP_OFF] = "recording was off",
	};
	struct timeline *self = timeline;
	bool all = gap->every_worker ||
		   (gap->worker == TRACE_NO_WORKER && gap->cause == TRACE_GAP_OFF);
	uint64_t from_ns = trace_max(gap->from_ns, gap->process->first_ns);

	if ((all || gap->worker != TRACE_NO_WORKER) && from_ns < gap->until_ns)
		add(lane_track(self, TRACK_GAPS, all ? TRACE_NO_WORKER : gap->worker),
		    (struct mark){from_ns, gap->until_ns,
				  .label = label_of(self, name_of(self, causes[gap->cause]))});
}

/* Adding a mark when it starts keeps its track in order. */
static void begin_pending(struct timeline *self, struct pending *pending, struct track *track,
			  struct mark mark)
{
	pending->track = (uint32_t)(track - self->tracks.list.items) + 1;
	pending->mark = track->marks.count;
	add(track, mark);
}

static struct mark *pending_mark(struct timeline *self, const struct pending *pending)
{
	return &self->tracks.list.items[pending->track - 1].marks.items[pending->mark];
}

static void count_alive(struct timeline *self, uint64_t time_ns)
{
	if (!self->builder->reports_tasks)
		set_level(self, self->builder->live_tasks, time_ns, self->builder->lives.count);
}

static void on_spawn(void *timeline, const struct trace_task *task)
{
	struct timeline *self = timeline;
	struct mark mark = {task->time_ns, .task = task_code(self, task->task),
			    .label = label_of(self, task->location), .flags = MARK_OPEN};

	begin_pending(self, MAP_GET(&self->builder->lives, task->task, struct pending),
		      lane_track(self, TRACK_LIVES, TRACE_NO_WORKER), mark);
	count_alive(self, task->time_ns);
}

static void on_task_end(void *timeline, const struct trace_task *task)
{
	struct timeline *self = timeline;
	struct pending *pending = map_find(&self->builder->lives, task->task);

	if (!pending)
		return;
	struct mark *mark = pending_mark(self, pending);
	mark->end_ns = trace_max(mark->start_ns, task->time_ns);
	mark->flags = 0;
	map_remove(&self->builder->lives, pending);
	count_alive(self, task->time_ns);
}

static void on_span_enter(void *timeline, const struct trace_span *span)
{
	struct timeline *self = timeline;
	struct pending *pending = MAP_GET(&self->builder->spans, span->id, struct pending);

	if (!pending->track)
		begin_pending(self, pending,
			      track_for(self, TRACK_SPANS, TRACE_NO_WORKER, span->name),
			      (struct mark){span->start_ns, .label = pending->label});
}

static void on_span(void *timeline, const struct trace_span *span)
{
	struct timeline *self = timeline;

	on_span_enter(self, span);
	struct pending *pending = map_find(&self->builder->spans, span->id);
	*pending_mark(self, pending) = (struct mark){
		.start_ns = span->start_ns,
		.end_ns = trace_max(span->start_ns, span->end_ns),
		.value = (double)span->active_ns,
		.task = task_code(self, span->task),
		.label = pending->label,
		.flags = (span->open ? MARK_OPEN : 0) | (span->partial ? MARK_END_MISSING : 0),
	};
	map_remove(&self->builder->spans, pending);
}

static void on_span_event(void *timeline, const struct trace_event *event)
{
	struct timeline *self = timeline;
	struct pending *pending =
		MAP_GET(&self->builder->spans, event_number(event, SLOT_SPAN), struct pending);

	if (!pending->track)
		pending->label = label_of_fields(self, event);
}

static uint64_t add_to_cycle(struct cycle *cycle, uint64_t time_ns, uint64_t part)
{
	*cycle = (struct cycle){time_ns, part + (cycle->time_ns == time_ns ? cycle->sum : 0)};
	return cycle->sum;
}

static void on_queue_event(void *timeline, const struct trace_event *event)
{
	struct timeline *self = timeline;
	struct timeline_builder *builder = self->builder;
	uint64_t time_ns = event->time_ns;

	set_level(self, builder->global_queue, time_ns,
		  add_to_cycle(&builder->global, time_ns, event_number(event, SLOT_QUEUE)));
	if (!event_has(event, SLOT_LIVE_TASKS))
		return;
	builder->reports_tasks = true;
	set_level(self, builder->live_tasks, time_ns,
		  add_to_cycle(&builder->reported, time_ns, event_number(event, SLOT_LIVE_TASKS)));
}

static void on_other_event(void *timeline, const struct trace_event *event)
{
	struct timeline *self = timeline;
	const char *name = event->type->name;
	bool reap = event->type->kind == EVENT_REAP, io = reap || !strcmp(name, "XtcSyscallEvent");
	struct mark mark = {event->time_ns, event->time_ns,
			    .task = task_code(self, event_owning_task(event)),
			    .label = label_of_fields(self, event)};

	if (io) {
		uint64_t length_ns = event_field_number(event, reap ? "latency_ns" : "duration_ns");
		mark.start_ns = trace_elapsed(length_ns, event->time_ns);
		name = event_field_string(event, "op");
	}
	add(track_for(self, io ? TRACK_IO : TRACK_EVENTS, TRACE_NO_WORKER, name), mark);
}

static void on_process_begin(void *timeline, const struct trace_process *process)
{
	struct timeline *self = timeline;

	self->builder->process = process;
	self->builder->first_track = self->tracks.list.count;
}

static void join_levels(struct track *track)
{
	struct mark *marks = track->marks.items;

	track_index(track);
	for (size_t i = 0; i < track->marks.count; i++)
		marks[i].end_ns = i + 1 < track->marks.count
					  ? marks[i + 1].start_ns
					  : trace_max(marks[i].start_ns, track->process->last_ns);
}

static void forget_process(struct timeline_builder *builder)
{
	map_free(&builder->track_numbers);
	map_free(&builder->spans);
	map_free(&builder->lives);
	memset(builder->named, 0, sizeof(builder->named));
	builder->queued = 0;
	builder->global = builder->reported = (struct cycle){0};
	builder->reports_tasks = false;
}

static void on_process_end(void *timeline, const struct trace_process *process)
{
	struct timeline *self = timeline;

	MAP_FOR (struct pending, pending, &self->builder->lives) {
		struct mark *mark = pending_mark(self, pending);
		mark->end_ns = trace_max(mark->start_ns, process->last_ns);
	}
	for (size_t i = self->builder->first_track; i < self->tracks.list.count; i++)
		if (self->tracks.list.items[i].kind == TRACK_SERIES)
			join_levels(&self->tracks.list.items[i]);
	forget_process(self->builder);
}

void timeline_observe(struct timeline *self, struct trace *trace)
{
	static const struct trace_hooks hooks[] = {
		{.process_begin = on_process_begin,
		 .process_end = on_process_end,
		 .gap = on_gap,
		 .poll_begin = on_poll_begin,
		 .poll = on_poll,
		 .parked = on_parked,
		 .active = on_active,
		 .delay = on_delay,
		 .spawn = on_spawn,
		 .task_end = on_task_end,
		 .span_enter = on_span_enter,
		 .span = on_span,
		 .sample = on_sample,
		 .worker_end = on_worker_end},
		{.event = on_span_event,
		 .event_kinds = EVENT_BIT(EVENT_SPAN_ENTER) | EVENT_BIT(EVENT_WHOLE_SPAN)},
		{.event = on_queue_event,
		 .event_kinds = EVENT_BIT(EVENT_QUEUE_SAMPLE) | EVENT_BIT(EVENT_RUNTIME_METRICS)},
		{.event = on_other_event,
		 .event_kinds = EVENT_BIT(EVENT_CUSTOM) | EVENT_BIT(EVENT_REAP) |
				EVENT_BIT(EVENT_SUBMIT_FAIL) | EVENT_BIT(EVENT_POLL_FULL) |
				EVENT_BIT(EVENT_CQ_OVERFLOW)},
	};
	struct timeline_builder *builder = self->builder = mem_zeroed(1, sizeof(*builder));

	self->trace = trace;
	*VEC_PUSH(self->labels) = '\0';
	*VEC_PUSH(self->stacks) = NULL;
	builder->no_name = name_of(self, "");
	builder->others = name_of(self, "(others)");
	builder->local_queues = name_of(self, "local queues");
	builder->global_queue = name_of(self, "global queue");
	builder->live_tasks = name_of(self, "live tasks");
	metrics_observe(&builder->metrics, trace);
	for (size_t i = 0; i < sizeof(hooks) / sizeof(*hooks); i++)
		trace_observe(trace, &hooks[i], self);
}

/* What the metric did between two readings, or for a gauge at the later. */
static double metric_level(enum metric_kind kind, const struct metric_point *before,
			   const struct metric_point *point)
{
	switch (kind) {
	case METRIC_COUNTER:
		return (double)trace_elapsed(before->count, point->count) * 1e9 /
		       (double)trace_elapsed(before->time_ns, point->time_ns);
	case METRIC_GAUGE:
		return (double)point->level;
	case METRIC_HISTOGRAM:
		return (double)(point == before ? point->p99 : point->recent_p99);
	default:
		return point->mean;
	}
}

static void add_metric(struct timeline *self, const struct metric *metric)
{
	static const char *const units[] = {"per second", "", "p99", "mean"};
	struct track *track = VEC_PUSH(self->tracks.list);
	/* One reading gives a counter no rate. */
	bool total = metric->kind == METRIC_COUNTER && metric->points.count == 1;

	*track = (struct track){TRACK_SERIES, metric->process, TRACE_NO_WORKER, metric->name,
				total ? "in all" : units[metric->kind]};
	VEC_FOR (point, metric->points) {
		const struct metric_point *before = point - (point > metric->points.items);
		double level =
			total ? (double)point->count : metric_level(metric->kind, before, point);
		uint64_t from_ns =
			metric->points.count == 1 ? metric->process->first_ns : before->time_ns;
		if (isfinite(level))
			add(track, (struct mark){trace_min(from_ns, point->time_ns), point->time_ns,
						 level});
	}
}

static void free_builder(struct timeline *self)
{
	struct timeline_builder *builder = self->builder;

	if (!builder)
		return;
	forget_process(builder);
	metrics_free(&builder->metrics);
	map_free(&builder->wide_codes);
	map_free(&builder->stack_links);
	free(builder->label_by_id.items);
	free(builder->lanes.items);
	free(builder);
	self->builder = NULL;
}

void timeline_finish(struct timeline *self)
{
	metrics_finish(&self->builder->metrics);
	VEC_FOR (metric, self->builder->metrics.rows)
		add_metric(self, metric);
	free_builder(self);
	VEC_FOR (track, self->tracks.list) {
		track_index(track);
		self->mark_count += track->marks.count;
	}
}

void timeline_free(struct timeline *self)
{
	free_builder(self);
	tracks_free(&self->tracks);
	free(self->labels.items);
	free(self->wide_tasks.items);
	free(self->stacks.items);
}
