// SPDX-License-Identifier: BSD-3-Clause
/* The callbacks that go through the pool, a page at a time. */
#include <stdlib.h>

#include "ado.h"
#include "wire/entry.h"

struct search {
	uint32_t after_len;
	uint8_t after[PMKV_KEY_MAX];
	uint8_t query[sizeof(struct wire_query) + PMKV_PATTERN_MAX];
	_Alignas(8) uint8_t page[WIRE_MESSAGE_MAX]; /* the visitor's callbacks reuse the slot's */
};

static int damaged(struct slot *slot)
{
	return slot_fail(slot, -EUCLEAN, "the pool is damaged, so some keys were passed over");
}

static int visit_page(struct search *search, pmkv_visit_fn *visit, void *arg)
{
	const struct wire_reply *reply = (const void *)search->page;
	int rc = 0;

	for (size_t at = 0; at < reply->data_len && !rc;) {
		const struct wire_entry *found = (const void *)((const uint8_t *)(reply + 1) + at);

		at += wire_entry_size(found->key_len);
		if (at == reply->data_len) {
			search->after_len = found->key_len;
			memcpy(search->after, found + 1, found->key_len);
		}
		rc = wire_entry_visit(found, visit, arg);
	}
	return rc;
}

static int search_pages(struct slot *slot, struct search *search, struct wire_request *request,
			pmkv_visit_fn *visit, void *arg)
{
	const struct wire_reply *reply = (const void *)search->page;
	bool damage = false;
	int rc;

	do {
		request->key_len = search->after_len;
		rc = slot_ask(slot, request, search->after, search->query);
		if (rc)
			return rc;
		memcpy(search->page, slot->answer, wire_reply_size((const void *)slot->answer));
		damage |= !!(reply->flags & WIRE_DAMAGED);
		rc = visit_page(search, visit, arg);
	} while (!rc && reply->flags & WIRE_MORE);
	return rc ?: damage ? damaged(slot) : 0;
}

static int search_run(struct slot *slot, uint16_t opcode, const struct pmkv_query *query,
		      pmkv_visit_fn *visit, void *arg)
{
	static const struct pmkv_query all = { .size = sizeof(all) };
	struct wire_request request = { .opcode = opcode };
	struct wire_query head;
	struct search *search;
	int rc;

	query = query ?: &all;
	rc = check_size(slot, query, sizeof(*query), "pmkv_query");
	if (rc)
		return rc;
	if (query->pattern_len > PMKV_PATTERN_MAX || query->after_len > PMKV_KEY_MAX)
		return slot_fail(slot, -E2BIG, "a pattern or a key has at most %u bytes",
				 PMKV_KEY_MAX);
	search = malloc(sizeof(*search));
	if (!search)
		return -ENOMEM;

	head = (struct wire_query){ query->since_ns, query->until_ns, query->match, 0 };
	memcpy(search->query, &head, sizeof(head));
	memcpy(search->query + sizeof(head), query->pattern ?: "", query->pattern_len);
	memcpy(search->after, query->after ?: "", query->after_len);
	search->after_len = (uint32_t)query->after_len;
	request.data_len = (uint32_t)(sizeof(head) + query->pattern_len);

	rc = search_pages(slot, search, &request, visit, arg);
	free(search);
	return rc;
}

int search_find(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		void *arg)
{
	return search_run(slot_of(call), WIRE_FIND, query, visit, arg);
}

int search_iterate(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		   void *arg)
{
	return search_run(slot_of(call), WIRE_ITERATE, query, visit, arg);
}

/* The shard's pages, end to end. */
struct pages {
	uint8_t *bytes;
	size_t len;
	size_t room;
	size_t last; /* the offset of the last reference */
	size_t count;
};

static const struct ado_reference *reference_at(const uint8_t *bytes, size_t offset)
{
	return (const void *)(bytes + offset);
}

static int pages_add(struct slot *slot, struct pages *pages)
{
	size_t len = ((const struct wire_reply *)slot->answer)->data_len;
	size_t at = pages->len;
	int rc = 0;

	if (pages->len + len >= pages->room) {
		uint8_t *bytes = realloc(pages->bytes, 2 * pages->room + len + 1);

		if (!bytes)
			return -ENOMEM;
		pages->bytes = bytes;
		pages->room = 2 * pages->room + len + 1;
	}
	memcpy(pages->bytes + at, answer_data(slot), len);
	for (pages->len += len; at < pages->len && !rc;) {
		const struct ado_reference *found = reference_at(pages->bytes, at);

		pages->last = at;
		pages->count += !!(found->value.flags & ADO_PRESENT);
		at += ado_reference_size(found);
		rc = slot_verify(slot, &found->value);
	}
	return rc;
}

static int pages_fetch(struct slot *slot, struct wire_request *request, struct pages *pages)
{
	const struct wire_reply *reply = (const void *)slot->answer;
	const void *after = NULL;

	for (;;) {
		int rc = slot_ask(slot, request, after, NULL) ?: pages_add(slot, pages);

		if (rc || !(reply->flags & WIRE_MORE))
			return rc;
		after = reference_at(pages->bytes, pages->last) + 1;
		request->key_len = (uint32_t)reference_at(pages->bytes, pages->last)->key_len;
	}
}

/* The vector is followed by the pages, which hold its keys and small values. */
static struct pmkv_reference *vector_of(const struct pages *pages)
{
	struct pmkv_reference *vector = malloc(pages->count * sizeof(*vector) + pages->len + 1);
	struct pmkv_reference *next = vector;
	const uint8_t *bytes;

	if (!vector)
		return NULL;
	bytes = memcpy(vector + pages->count, pages->bytes, pages->len);
	for (size_t at = 0; at < pages->len; at += ado_reference_size(reference_at(bytes, at))) {
		const struct ado_reference *found = reference_at(bytes, at);
		const struct ado_place *place = &found->value;

		if (place->flags & ADO_PRESENT)
			*next++ = (struct pmkv_reference){
				.size = sizeof(*next),
				.key = found + 1,
				.key_len = found->key_len,
				.value = place->offset ? pool_base + place->offset : place->bytes,
				.value_len = place->len,
				.version = place->version,
			};
	}
	return vector;
}

int search_references(struct pmkv_call *call, uint64_t since_ns, uint64_t until_ns,
		      struct pmkv_reference **vector, size_t *count)
{
	struct wire_request request = { .opcode = ADO_REFERENCES,
					.expected = since_ns,
					.arg = until_ns };
	struct pages pages = { 0 };
	int rc = pages_fetch(slot_of(call), &request, &pages);

	if (!rc) {
		*vector = vector_of(&pages);
		*count = pages.count;
		rc = *vector ? 0 : -ENOMEM;
	}
	free(pages.bytes);
	return rc;
}
