/* Values, containers and pools. */
#include "decode_value.h"

#include <stdlib.h>

static uint64_t item_count(const struct d9_value *container)
{
	return (uint64_t)container->count * (container->type == D9_LIST ? 1 : 2);
}

struct d9_cursor d9_skip_container(struct d9_cursor in, struct d9_value container, unsigned depth)
{
	if (depth > D9_MAX_NESTING)
		d9_fail(&in, D9_TOO_DEEP);
	for (uint64_t left = item_count(&container); left && in.status == D9_OK; left--) {
		bool tagged = container.type != D9_STRING_MAP;
		d9_take_value(&in, tagged ? (unsigned)d9_take(&in, 1) : D9_STRING, depth);
	}
	return in;
}

size_t d9_read(const struct d9_decoder *decoder, const struct d9_event *event, size_t count,
	       struct d9_value *values)
{
	struct d9_cursor in = {decoder->bytes + event->offset, decoder->end, D9_OK};
	const uint8_t *types = event->schema->types;

	/* d9_next() has checked these bytes, so the commonest types need no bounds here. */
	for (size_t i = 0; i < count; i++) {
		struct d9_value *value = &values[i];
		uint8_t type = types[i];
		value->count = 0;
		value->type = type;
		if (type == D9_VARINT) {
			value->number = d9_take_varint(&in);
		} else if (type == D9_POOLED_STRING) {
			value->number = d9_load(in.at, 4);
			in.at += 4;
		} else if (type == D9_U8) {
			value->number = *in.at++;
		} else {
			struct d9_value other = d9_take_value(&in, type, 0);
			value->number = other.number;
			value->count = other.count;
			value->type = other.type;
		}
	}
	return (size_t)(in.at - decoder->bytes);
}

struct d9_items d9_items(const struct d9_decoder *decoder, const struct d9_value *container)
{
	return (struct d9_items){container->at, decoder->end, item_count(container),
				 container->type != D9_STRING_MAP};
}

bool d9_next_item(struct d9_items *items, struct d9_value *item)
{
	struct d9_cursor in = {items->at, items->end, D9_OK};

	if (!items->left)
		return false;
	*item = d9_take_value(&in, items->tagged ? (unsigned)d9_take(&in, 1) : D9_STRING, 0);
	items->at = in.at;
	items->left--;
	return true;
}

/*
 * Both pools of every batch share one table, which leads to an id's newest definition. Older ones
 * hang from it in a list with skew-binary jumps, so that finding the one in force at some offset
 * takes logarithmic time however often the id was redefined.
 */
static uint64_t pool_key(uint32_t batch, unsigned type, uint64_t id)
{
	return (uint64_t)batch << 33 | (uint64_t)d9_is_stack(type) << 32 | id;
}

static uint32_t *find_slot(const struct d9_decoder *decoder, uint64_t key)
{
	/* The table's address is the seed, so a file cannot choose ids that collide. */
	uint64_t hash = (key / 16 ^ (uintptr_t)decoder->slots) * 0x9e3779b97f4a7c15;

	/* Ids come in order, so sixteen neighbours share a cache line, and collide as one. */
	hash = ((hash ^ hash >> 32) * 0xd6e8feb86659fd93 >> 32) * 16 + key % 16;
	for (;; hash += 17) {
		uint32_t *slot = &decoder->slots[hash & (decoder->slot_count - 1)];
		if (!*slot || decoder->entries[*slot].key == key)
			return slot;
	}
}

static bool grow_pool(struct d9_decoder *decoder)
{
	uint32_t count = decoder->slot_count ? 2 * decoder->slot_count : 64;
	if (!count)
		return false;
	struct d9_pool_entry *entries = realloc(decoder->entries, count / 2 * sizeof(*entries));
	if (!entries)
		return false;
	decoder->entries = entries;
	entries[0] = (struct d9_pool_entry){0};
	uint32_t *slots = calloc(count, sizeof(*slots));
	if (!slots)
		return false;
	free(decoder->slots);
	decoder->slots = slots;
	decoder->slot_count = count;
	for (uint32_t i = 1; i <= decoder->entry_count; i++)
		*find_slot(decoder, entries[i].key) = i;
	return true;
}

bool d9_pool_define(struct d9_decoder *decoder, uint32_t id, struct d9_value value)
{
	if (decoder->entry_count + 1 >= decoder->slot_count / 2 && !grow_pool(decoder))
		return false;
	uint64_t key = pool_key(decoder->batch, value.type, id);
	uint32_t *slot = find_slot(decoder, key);
	struct d9_pool_entry *entries = decoder->entries;
	const struct d9_pool_entry *older = &entries[*slot], *jump = &entries[older->jump];
	bool even = older->generation - jump->generation ==
		    jump->generation - entries[jump->jump].generation;

	entries[++decoder->entry_count] = (struct d9_pool_entry){
		.value = value,
		.key = key,
		.older = *slot,
		.jump = even ? jump->jump : *slot,
		.generation = older->generation + 1,
	};
	*slot = decoder->entry_count;
	return true;
}

struct d9_pool_entry *d9_pooled(const struct d9_decoder *decoder, const struct d9_event *event,
				const struct d9_value *value)
{
	if (!decoder->slot_count)
		return NULL;
	struct d9_pool_entry *entries = decoder->entries;
	const uint8_t *place = decoder->bytes + event->offset;
	uint32_t at =
		*find_slot(decoder, pool_key(event->schema->batch, value->type, value->number));

	while (at && entries[at].value.at > place) {
		uint32_t jump = entries[at].jump;
		at = jump && entries[jump].value.at > place ? jump : entries[at].older;
	}
	return at ? &entries[at] : NULL;
}
