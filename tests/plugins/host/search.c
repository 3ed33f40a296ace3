// SPDX-License-Identifier: BSD-3-Clause
/* The searches, from a copy of the keys. Patterns are not simulated. */
#include "internal.h"

struct found {
	const struct pmkv_query *query;
	ARRAY_OF(struct pmkv_reference) items;
};

static bool matches(const struct pmkv_query *query, const struct store_item *item)
{
	if (item->version < query->since_ns || (query->until_ns && item->version > query->until_ns))
		return false;
	if (query->after &&
	    key_compare(item->key, item->key_len, query->after, query->after_len) <= 0)
		return false;
	if (query->match == PMKV_MATCH_ALL)
		return true;
	if (query->match == PMKV_MATCH_EXACT && item->key_len != query->pattern_len)
		return false;
	return item->key_len >= query->pattern_len &&
	       !memcmp(item->key, query->pattern, query->pattern_len);
}

static bool collect(const struct store_item *item, void *arg)
{
	struct found *found = arg;

	if (matches(found->query, item)) {
		*array_add(&found->items) = (struct pmkv_reference){
			.size = sizeof(struct pmkv_reference),
			.key = item->key,
			.key_len = item->key_len,
			.value = item->value,
			.value_len = item->value_len,
			.version = item->version,
		};
	}
	return true;
}

static int scan(struct store *store, struct found *found)
{
	const struct store_scan all = { .ordered = true, .visit = collect, .arg = found };

	if (found->query->match == PMKV_MATCH_REGEX)
		return -EOPNOTSUPP;
	return completely(store, store_set_ordered(store, true)) ?: store_scan(store, &all);
}

int search_keys(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		void *arg)
{
	struct found found = { .query = query ?: &(struct pmkv_query){ 0 } };
	int rc = scan(host_of(call)->store, &found);

	/* The visitor may change the store. */
	for (size_t i = 0; i < found.items.count; i++) {
		struct pmkv_reference *item = &found.items.at[i];

		item->key = bytes_copy(item->key, item->key_len).data;
	}
	for (size_t i = 0; i < found.items.count; i++) {
		const struct pmkv_reference *item = &found.items.at[i];
		struct pmkv_entry entry = { sizeof(entry),   0,
					    item->key,	     item->key_len,
					    item->value_len, item->version };

		rc = rc ?: visit(&entry, arg);
		free((void *)item->key);
	}
	free(found.items.at);
	return rc;
}

int search_references(struct pmkv_call *call, uint64_t since_ns, uint64_t until_ns,
		      struct pmkv_reference **vector, size_t *count)
{
	const struct pmkv_query query = { .since_ns = since_ns, .until_ns = until_ns };
	struct found found = { .query = &query };
	int rc = scan(host_of(call)->store, &found);

	if (rc) {
		free(found.items.at);
		return rc;
	}
	*vector = found.items.at;
	*count = found.items.count;
	return 0;
}
