#include "poll_time.h"

#define MAX_WRAPPERS 32 /* further single-event spans around these are not counted as such */

/* A stretch of one poll in which nothing changed. */
struct piece {
	uint64_t start_ns, end_ns;
	uint64_t inner_start_ns; /* of its innermost span */
	uint32_t node;
	bool off_cpu;
};

struct pieces {
	VEC(struct piece) list;
};

/* Pieces wait here for the poll's end, which may turn out to be missing. */
struct timed_lane {
	struct pieces pieces;
	uint64_t task, worker;
	uint64_t done_ns;
};

struct timed_task {
	size_t lane; /* one more than the index of the worker that is polling it, or 0 */
	bool ended;
	VEC(const char *) names; /* those that count it among their tasks */
	struct pieces pieces;    /* of past polls, while a single-event span may yet claim them */
};

static void count_owner(struct poll_time *self, const char *name, uint64_t wall_ns)
{
	struct poll_owner *owner = VEC_AT(self->owners, intern_id(name));

	owner->name = name;
	owner->count++;
	owner->wall_ns += wall_ns;
}

static void count_task(struct poll_time *self, const char *name, struct timed_task *task)
{
	VEC_FOR (known, task->names)
		if (*known == name)
			return;
	*VEC_PUSH(task->names) = name;
	VEC_AT(self->owners, intern_id(name))->tasks++;
}

static void add_piece(struct poll_time *self, struct timed_lane *lane, struct piece piece)
{
	if (!poll_time_inside(self, piece.start_ns, piece.end_ns))
		return;
	piece.start_ns = trace_max(piece.start_ns, self->from_ns);
	piece.end_ns = trace_min(piece.end_ns, self->to_ns);
	*VEC_PUSH(lane->pieces.list) = piece;
}

/* Something is about to change, so the time up to it goes to the spans entered now. */
static void advance(struct poll_time *self, struct timed_lane *lane, uint64_t time_ns)
{
	struct piece piece = {lane->done_ns, time_ns};

	lane->done_ns = trace_max(lane->done_ns, time_ns);
	if (!poll_time_inside(self, piece.start_ns, time_ns))
		return;
	const struct span_stack *stack =
		lane->task ? span_stacks_find(&self->stacks, lane->task, lane->worker) : NULL;
	for (size_t i = 0; stack && i < stack->spans.count; i++) {
		piece.node = flame_tree_child(&self->tree, piece.node, stack->spans.items[i].name,
					      false);
		piece.inner_start_ns = stack->spans.items[i].start_ns;
	}
	const uint64_t *until_ns = map_find(&self->off_cpu_until, lane->worker);
	if (until_ns && *until_ns > piece.start_ns) {
		struct piece off = {piece.start_ns, trace_min(*until_ns, time_ns), .off_cpu = true};
		add_piece(self, lane, off);
		piece.start_ns = off.end_ns;
	}
	add_piece(self, lane, piece);
}

static void settle(struct poll_time *self, const struct piece *piece)
{
	uint64_t ns = piece->end_ns - piece->start_ns;

	if (piece->off_cpu)
		self->off_cpu_ns += ns;
	else
		flame_tree_add(&self->tree, piece->node, (struct flame_weight){ns});
}

static void free_task(struct timed_task *task)
{
	free(task->names.items);
	free(task->pieces.list.items);
}

static void retire(struct poll_time *self, struct timed_task *task)
{
	VEC_FOR (piece, task->pieces.list)
		settle(self, piece);
	free_task(task);
	map_remove(&self->tasks, task);
}

static void on_poll_begin(void *state, const struct trace_poll *poll)
{
	struct poll_time *self = state;
	struct timed_lane *lane = VEC_AT(self->lanes, poll->worker->index);

	lane->task = poll->task;
	lane->worker = poll->worker->id;
	lane->done_ns = poll->start_ns;
	if (poll->task)
		MAP_GET(&self->tasks, poll->task, struct timed_task)->lane =
			poll->worker->index + 1;
}

static void on_poll(void *state, const struct trace_poll *poll)
{
	struct poll_time *self = state;
	struct timed_lane *lane = &self->lanes.items[poll->worker->index];
	struct timed_task *task = map_find(&self->tasks, poll->task);
	uint64_t inside_ns = poll_time_inside(self, poll->start_ns, poll->end_ns);
	bool located = self->by_location && poll->location[0] && inside_ns;
	uint32_t location = located ? flame_tree_child(&self->tree, 0, poll->location, false) : 0;

	advance(self, lane, poll->end_ns);
	self->polls += inside_ns != 0;
	if (located)
		count_owner(self, poll->location, inside_ns);
	if (located && task)
		count_task(self, poll->location, task);
	VEC_FOR (piece, lane->pieces.list) {
		piece->end_ns = trace_max(piece->start_ns, trace_min(piece->end_ns, poll->end_ns));
		piece->node = located ? location : piece->node;
		if (task && self->stacks.has_whole_spans)
			*VEC_PUSH(task->pieces.list) = *piece;
		else
			settle(self, piece);
	}
	lane->pieces.list.count = 0;
	if (task && task->lane == poll->worker->index + 1)
		task->lane = 0;
	if (task && task->ended)
		retire(self, task);
}

static void on_task_end(void *state, const struct trace_task *end)
{
	struct poll_time *self = state;
	struct timed_task *task = map_find(&self->tasks, end->task);

	if (task && task->lane)
		task->ended = true;
	else if (task)
		retire(self, task);
}

static void on_sample(void *state, const struct trace_sample *sample)
{
	struct poll_time *self = state;

	if (!sample->off_cpu || !sample->duration_ns || sample->worker == TRACE_NO_WORKER)
		return;
	if (sample->poll)
		advance(self, &self->lanes.items[sample->poll->worker->index], sample->time_ns);
	/* By worker, since a wait may seem to begin a tick before the poll that it is in. */
	uint64_t *until_ns = MAP_GET(&self->off_cpu_until, sample->worker, uint64_t);
	if (__builtin_add_overflow(sample->time_ns, sample->duration_ns, until_ns))
		*until_ns = UINT64_MAX;
}

static struct timed_task *advance_task(struct poll_time *self, uint64_t id, uint64_t time_ns)
{
	struct timed_task *task = map_find(&self->tasks, id);

	if (task && task->lane)
		advance(self, &self->lanes.items[task->lane - 1], time_ns);
	return task;
}

static void on_span_enter(void *self, const struct trace_span *span)
{
	advance_task(self, span->task, span->entered_ns);
}

static void on_span_exit(void *state, const struct trace_span *span)
{
	struct timed_task *task = advance_task(state, span->task, span->end_ns);

	if (task && poll_time_inside(state, span->entered_ns, span->end_ns))
		count_task(state, span->name, task);
}

/* The same nesting, all inside `name`. */
static uint32_t wrap(struct flame_tree *tree, uint32_t node, const char *name)
{
	if (!node)
		return flame_tree_child(tree, 0, name, false);
	uint32_t parent = wrap(tree, tree->nodes.items[node].parent, name);
	return flame_tree_child(tree, parent, tree->nodes.items[node].name, false);
}

/* A single-event span comes as it ends, so its pieces are the latest. */
static void claim(struct poll_time *self, struct pieces *pieces, const struct trace_span *span)
{
	for (size_t at = pieces->list.count; at-- > 0;) {
		struct piece piece = pieces->list.items[at];
		if (piece.end_ns <= span->start_ns)
			return;
		if (piece.start_ns < span->start_ns) {
			(void)VEC_PUSH(pieces->list);
			struct piece *before = &pieces->list.items[at++];
			memmove(before + 1, before, (pieces->list.count - at) * sizeof(piece));
			before->end_ns = piece.start_ns = span->start_ns;
		}
		if (!piece.node || piece.inner_start_ns < span->start_ns) {
			piece.node = flame_tree_child(&self->tree, piece.node, span->name, false);
			piece.inner_start_ns = span->start_ns;
		} else if (self->tree.nodes.items[piece.node].depth < MAX_WRAPPERS) {
			piece.node = wrap(&self->tree, piece.node, span->name);
		}
		pieces->list.items[at] = piece;
	}
}

static void on_span(void *state, const struct trace_span *span)
{
	struct poll_time *self = state;
	/* One that is still entered has not been through on_span_exit(). */
	uint64_t end_ns = span->entered && span->open ? span->process->last_ns : span->end_ns;
	struct timed_task *task = !span->single_event ? map_find(&self->tasks, span->task)
						      : advance_task(self, span->task, end_ns);

	if (end_ns < self->from_ns || span->start_ns >= self->to_ns)
		return;
	self->spans++;
	self->taskless_spans += !span->task;
	count_owner(self, span->name, poll_time_inside(self, span->start_ns, end_ns));
	if (task && (span->single_event || span->entered))
		count_task(self, span->name, task);
	if (!task || !span->single_event)
		return;
	claim(self, &task->pieces, span);
	if (task->lane)
		claim(self, &self->lanes.items[task->lane - 1].pieces, span);
}

static void free_tasks(struct poll_time *self)
{
	MAP_FOR (struct timed_task, task, &self->tasks)
		free_task(task);
	map_free(&self->tasks);
	map_free(&self->off_cpu_until);
}

static void on_process_end(void *state, const struct trace_process *process)
{
	struct poll_time *self = state;

	(void)process;
	MAP_FOR (struct timed_task, task, &self->tasks)
		VEC_FOR (piece, task->pieces.list)
			settle(self, piece);
	free_tasks(self);
}

void poll_time_observe(struct poll_time *self, struct trace *trace)
{
	struct trace_hooks hooks = {
		.process_end = on_process_end,
		.poll_begin = on_poll_begin,
		.poll = on_poll,
		.task_end = on_task_end,
		.sample = on_sample,
	};

	if (!self->by_location) {
		hooks.span_enter = on_span_enter;
		hooks.span_exit = on_span_exit;
		hooks.span = on_span;
	}
	trace_observe(trace, &hooks, self);
	if (!self->by_location)
		span_stacks_observe(&self->stacks, trace);
}

void poll_time_finish(struct poll_time *self)
{
	flame_tree_finish(&self->tree);
}

void poll_time_free(struct poll_time *self)
{
	flame_tree_free(&self->tree);
	free(self->owners.items);
	span_stacks_free(&self->stacks);
	VEC_FOR (lane, self->lanes)
		free(lane->pieces.list.items);
	free(self->lanes.items);
	free_tasks(self);
}
