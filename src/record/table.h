/*
 * The in-flight table: an entry for each live task and open span. Call these inside a hook.
 *
 * A handle is checked against its entry's tag at every use, so a stale or garbage one is harmless.
 * Each thread keeps a few spare entries and ids, so that most allocations take no atomic operation.
 */
#ifndef XT_RECORD_TABLE_H
#define XT_RECORD_TABLE_H

#include "record/writer.h"

XT_INLINE struct xt_entry *xt_entry_at(const struct xt_writer *w, uint32_t index)
{
	return xt_likely(index - 1 < xt_load(w->arena->marks) >> 32) ? w->table_end - index : NULL;
}

/* The entry, if the handle is current and of the kind and epoch in `tag_bits`. */
XT_INLINE struct xt_entry *xt_entry_find(const struct xt_writer *w, uint64_t handle,
					 uint32_t tag_bits)
{
	struct xt_entry *entry = xt_entry_at(w, handle & XT_ID_LOW);

	return xt_likely(entry && xt_load(entry->tag) == ((handle & ~XT_ID_LOW) | tag_bits)) ? entry
											     : NULL;
}

/* Follows a link of a span stack, unless it has come to point at something else. */
static inline struct xt_entry *xt_span_at(const struct xt_writer *w, uint32_t index)
{
	struct xt_entry *entry = xt_entry_at(w, index);
	uint64_t tag = entry ? xt_load(entry->tag) : 0;
	uint64_t kind = tag & XT_TAG_KIND;

	return tag && (kind == XT_TAG_SPAN || kind == XT_TAG_ENDED) ? entry : NULL;
}

/* A handle with a new id and no entry. */
uint64_t xt_table_new_id(struct xt_writer *w, uint32_t tag_bits);

/* Gives a handle an entry, begun at `now`. If the table is full, counts that and returns NULL. */
struct xt_entry *xt_table_insert(struct xt_writer *w, uint64_t *handle, uint32_t tag_bits,
				 uint16_t name, uint64_t now);

void xt_table_remove(struct xt_writer *w, struct xt_entry *entry);

#endif
