/* One segment in memory: its bytes, a record for each event, and what it says of its process. */
#include "reader.h"

#define TYPICAL_EVENT_BYTES 12

struct segment *segment_new(struct trace *trace)
{
	segment_free(trace->loading);
	trace->loading = NULL;
	trace->loading = mem_zeroed(1, sizeof(*trace->loading));
	trace->loading->trace = trace;
	return trace->loading;
}

void segment_free(struct segment *segment)
{
	if (!segment)
		return;
	VEC_FOR (type, segment->types)
		free(*type);
	free(segment->types.items);
	free(segment->records.items);
	free(segment->blocks.items);
	free(segment->runs.items);
	if (segment->leaves_bytes)
		memcpy(&segment->trace->inflated, &segment->bytes, sizeof(segment->bytes));
	else
		free(segment->bytes.items);
	symbols_free(&segment->symbols);
	map_free(&segment->stacks);
	d9_decoder_free(&segment->decoder);
	free(segment);
}

static struct event_type *add_type(struct segment *segment, struct d9_schema *schema)
{
	if (segment->types.count == RECORD_NUMBERED)
		mem_exhausted();
	VEC_RESERVE(segment->types, segment->types.count + 1);
	struct event_type *type = mem_zeroed(1, sizeof(*type));

	*VEC_PUSH(segment->types) = schema->user = type;
	event_type_compile(type, schema, &segment->trace->strings);
	type->index = (uint32_t)segment->types.count - 1;
	segment->kinds |= EVENT_BIT(type->kind);
	return type;
}

static struct identity identity_in(const struct trace_event *metadata)
{
	struct identity identity = {0};
	const struct d9_value *entries = event_field(metadata, "entries");

	if (entries->type != D9_STRING_MAP)
		return identity;
	struct d9_items items = event_items(metadata, entries);
	for (struct d9_value key, value;
	     d9_next_item(&items, &key) && d9_next_item(&items, &value);) {
		struct d9_text name = d9_value_text(&key);
		if (d9_text_is(name, "boot_id") && value.count)
			identity.boot_id = event_string(metadata, &value);
		else if (d9_text_is(name, "service"))
			identity.service = event_string(metadata, &value);
		else if (d9_text_is(name, "host"))
			identity.host = event_string(metadata, &value);
		else if (d9_text_is(name, "xtc.reason"))
			identity.reason = event_string(metadata, &value);
		else if (d9_text_is(name, "xtc.pid"))
			identity.pid = parse_decimal(d9_value_text(&value));
	}
	return identity;
}

/*
 * The last record is metadata that belongs to a further segment. That one begins at the header
 * before it, or at an earlier one if only clock syncs lie between. Returns 0 if there is none.
 */
static size_t start_of_next(struct segment *segment)
{
	const struct record *records = segment->records.items;
	size_t start = 0;

	for (size_t i = segment->records.count - 1; i > 0; i--) {
		const struct event_type *before = record_type(segment, &records[i - 1]);
		size_t header = record_type(segment, &records[i])->schema->batch_offset;
		bool own_header = before->schema->batch_offset != header;
		if (own_header)
			start = header;
		/* Our segments begin with a sync; after that, one more belongs to the last. */
		if (before->kind != EVENT_CLOCK_SYNC ||
		    (own_header && record_type(segment, &records[i])->kind == EVENT_CLOCK_SYNC))
			break;
	}
	return start;
}

/* Looks at the last record, a clock sync or metadata. Returns where another segment began, or 0. */
static size_t identify(struct segment *segment)
{
	struct trace_event event =
		record_read(segment, &segment->records.items[segment->records.count - 1]);
	struct identity *known = &segment->identity;

	if (event.type->kind == EVENT_CLOCK_SYNC) {
		if (!known->unix_ns)
			known->unix_ns = event_field_number(&event, "realtime_ns");
		return 0;
	}
	struct identity found = identity_in(&event);
	if (known->boot_id)
		return found.boot_id && (found.boot_id != known->boot_id || found.reason)
			       ? start_of_next(segment)
			       : 0;
	found.unix_ns = known->unix_ns;
	found.service = found.service ? found.service : known->service;
	found.host = found.host ? found.host : known->host;
	*known = found;
	return 0;
}

size_t segment_scan(struct segment *segment, const uint8_t *bytes, size_t size, bool identify_only)
{
	struct d9_decoder *decoder = &segment->decoder;
	struct d9_event event;
	size_t next = 0;

	d9_decoder_init(decoder, bytes, size);
	/* Room that is never touched costs nothing, and growing by steps would copy. */
	VEC_RESERVE(segment->records, trace_min(size / TYPICAL_EVENT_BYTES + 1, 1U << 22));
	while ((segment->status = d9_next(decoder, &event)) == D9_OK) {
		const struct event_type *type =
			event.schema->user ? event.schema->user : add_type(segment, event.schema);
		*VEC_PUSH(segment->records) = (struct record){
			event.time_ns, (uint64_t)event.offset << RECORD_OFFSET_SHIFT | type->index};
		if (type->kind != EVENT_METADATA && type->kind != EVENT_CLOCK_SYNC)
			continue;
		next = identify(segment);
		if (next || (identify_only && segment->identity.boot_id)) {
			segment->status = D9_END;
			break;
		}
	}
	if (segment->status == D9_NO_MEMORY)
		mem_exhausted();
	if (segment->records.count)
		segment->identity.time_ns = segment->records.items[0].time_ns;
	size_t fault = decoder->offset;
	if (segment->status != D9_END && d9_resync(decoder))
		next = decoder->offset;
	decoder->offset = fault;
	return next;
}

static void describe(struct model *model, const struct trace_event *event, uint64_t *wall_stamp)
{
	switch (event->type->kind) {
	case EVENT_METADATA:
		process_add_metadata(model->process, event);
		if (!event_time_is_monotonic(EVENT_METADATA, event->time_ns) && !*wall_stamp)
			*wall_stamp = event->time_ns;
		break;
	case EVENT_CLOCK_SYNC:
		process_add_sync(model->process, event->time_ns,
				 event_field_number(event, "realtime_ns"));
		break;
	case EVENT_SYMBOL:
	case EVENT_CALLFRAME:
	case EVENT_MAPPING:
		symbols_add(model, event);
		break;
	case EVENT_IN_FLIGHT:
		process_add_live_task(model->process, event);
		break;
	case EVENT_OPEN_SPAN: {
		struct open_span span = {event_number(event, SLOT_SPAN),
					 event_number(event, SLOT_TASK),
					 event_number(event, SLOT_START), event->time_ns,
					 event_string(event, event_slot(event, SLOT_NAME))};
		*VEC_PUSH(model->open_spans) = span;
		break;
	}
	case EVENT_PARK:
	case EVENT_UNPARK:
	case EVENT_THREAD:
		/* A thread's samples may come before its first park. */
		lanes_take_thread(model, event, true);
		break;
	default:
		break;
	}
}

static void survey(struct model *model, struct segment *segment)
{
	uint64_t wanted = ~(EVENT_BIT(EVENT_FIRST_DESCRIPTIVE) - 1), wall_stamp = 0;
	uint64_t first[2] = {UINT64_MAX, UINT64_MAX}, last[2] = {0, 0}; /* others, scheduler */
	uint64_t idled_ns = 0;

	if (segment->kinds & EVENT_BIT(EVENT_SAMPLE))
		wanted |= EVENT_BIT(EVENT_PARK) | EVENT_BIT(EVENT_UNPARK);
	VEC_FOR (record, segment->records) {
		enum event_kind kind = record_type(segment, record)->kind;
		bool scheduler = kind <= EVENT_LAST_SCHEDULER;
		if (wanted & EVENT_BIT(kind)) {
			struct trace_event event = record_read(segment, record);
			describe(model, &event, &wall_stamp);
			if (!event_time_is_monotonic(kind, record->time_ns))
				continue;
		}
		if (kind == EVENT_LOOP_POLL)
			idled_ns = trace_max(idled_ns, record->time_ns);
		first[scheduler] = trace_min(first[scheduler], record->time_ns);
		last[scheduler] = trace_max(last[scheduler], record->time_ns);
	}
	segment->first_scheduler_ns = first[true];
	/* A loop that only idles after a hang is still being watched. */
	segment->last_scheduler_ns = last[true] ? trace_max(last[true], idled_ns) : 0;
	segment->about.last_ns = trace_max(last[false], last[true]);
	segment->about.first_ns =
		trace_min(trace_min(first[false], first[true]), segment->about.last_ns);
	if (wall_stamp && !model->process->syncs.count)
		process_add_sync(model->process, segment->about.first_ns, wall_stamp);
}

/* Without sequence numbers a gap shows only by damage, or by a silence in the 10 ms samples. */
static void infer_gap(struct model *model, const struct segment *segment)
{
	const uint64_t heartbeat = EVENT_BIT(EVENT_QUEUE_SAMPLE) | EVENT_BIT(EVENT_RUNTIME_METRICS);
	const uint64_t silence_ns = 1000000000;
	const struct trace_inputs *inputs = &model->trace->inputs;
	uint64_t last = model->previous_last_ns, first = segment->first_scheduler_ns;
	bool silent = model->previous_kinds & heartbeat && trace_elapsed(last, first) > silence_ns;

	if (!last || !segment->last_scheduler_ns ||
	    !(silent || model->previous_damaged || inputs->files_chosen < inputs->files_found))
		return;
	*VEC_PUSH(model->gaps) = (struct gap){{
		.process = model->process,
		.cause = TRACE_GAP_MISSING,
		.worker = TRACE_NO_WORKER,
		.every_worker = true,
		.from_ns = trace_min(last, trace_elapsed(1, first)),
		.until_ns = trace_max(last, first),
	}};
}

void segment_absorb(struct model *model, struct segment *segment)
{
	struct trace_process *process = model->process;
	bool rings = segment->kinds & EVENT_BIT(EVENT_RING);

	if (rings || segment->kinds & EVENT_BIT(EVENT_GAP))
		rings_filter(model, segment);
	if (segment->identity.reason) {
		/* Each of our segments has the in-flight table afresh. */
		process->live_tasks.count = 0;
		model->open_spans.count = 0;
	}
	survey(model, segment);
	symbols_settle(model, segment);
	if (!rings)
		infer_gap(model, segment);
	model_sort_gaps(model);
	model->previous_kinds = segment->kinds;
	model->previous_damaged = segment->damaged;
	model->previous_last_ns = trace_max(model->previous_last_ns, segment->last_scheduler_ns);

	segment->about.process = process;
	segment->about.kinds = segment->kinds;
	segment->about.damaged = segment->damaged;
	segment->about.reason =
		segment->identity.reason ? segment->identity.reason : model->trace->no_text;
	if (segment->identity.boot_id)
		process->name = segment->identity.boot_id;
	process->segments++;
}
