// SPDX-License-Identifier: BSD-3-Clause
/* Find and iterate: one page of matching keys, for a bounded amount of work. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "shard/internal.h"

/* A page also ends after this long, whatever it has found. */
#define SLICE_NS (200 * NS_PER_US)

/* What matching one key may cost: steps in all, wherever the match starts, and memory. */
#define MATCH_STEPS    1000000U
#define MATCH_HEAP_KIB 16384U

/* A client whose page took this long rests for several times as long before its next. */
#define COSTLY_NS   (5 * SLICE_NS)
#define REST_FACTOR 4U

struct search {
	struct call *call;
	struct wire_query query;
	const uint8_t *pattern;
	uint32_t pattern_len;
	bool ordered;
	pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	uint32_t steps;
	uint64_t end_ns;
	int rc;
};

/* PCRE2's own limit starts afresh at each position of the key, so count across them. */
static int count_step(pcre2_callout_block *block, void *arg)
{
	struct search *search = arg;

	/* One step may run over the whole key. */
	search->steps += 1 + (uint32_t)(block->current_position - block->start_match) / 256;
	return search->steps > MATCH_STEPS ? PCRE2_ERROR_MATCHLIMIT : 0;
}

static int regex_compile(struct search *search, struct error *err)
{
	uint32_t options =
		PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_UTF | PCRE2_AUTO_CALLOUT;
	PCRE2_UCHAR why[128];
	PCRE2_SIZE where;
	int code;

	search->code =
		pcre2_compile(search->pattern, search->pattern_len, options, &code, &where, NULL);
	if (!search->code) {
		pcre2_get_error_message(code, why, sizeof(why));
		return failure(err, code == PCRE2_ERROR_PATTERN_TOO_LARGE ? -E2BIG : -EINVAL,
			       "the pattern is not valid at byte %zu: %s; see pcre2syntax(3)",
			       where, why);
	}
	search->match = pcre2_match_data_create(1, NULL);
	search->limits = pcre2_match_context_create(NULL);
	if (!search->match || !search->limits)
		return failure(err, -ENOMEM, "out of memory");
	pcre2_set_match_limit(search->limits, MATCH_STEPS);
	pcre2_set_heap_limit(search->limits, MATCH_HEAP_KIB);
	pcre2_set_callout(search->limits, count_step, search);
	return 0;
}

static bool regex_matches(struct search *search, const struct store_item *item)
{
	int rc;

	search->steps = 0;
	rc = pcre2_match(search->code, item->key, item->key_len, 0, 0, search->match,
			 search->limits);
	if (rc < 0 && rc != PCRE2_ERROR_NOMATCH)
		search->rc = failure(
			&search->call->shard->err, -E2BIG,
			"the pattern costs too much to match; anchor it, and avoid repeats within repeats");
	return rc >= 0;
}

static bool key_matches(struct search *search, const struct store_item *item)
{
	if (search->query.match == PMKV_MATCH_ALL)
		return true;
	if (search->query.match == PMKV_MATCH_REGEX)
		return regex_matches(search, item);
	if (search->query.match == PMKV_MATCH_EXACT && item->key_len != search->pattern_len)
		return false;
	return item->key_len >= search->pattern_len &&
	       !memcmp(item->key, search->pattern, search->pattern_len);
}

/* Whether the keys that match are one run of the ordered index, from the pattern on. */
static bool is_range(const struct search *search)
{
	return search->ordered && (search->query.match == PMKV_MATCH_EXACT ||
				   search->query.match == PMKV_MATCH_PREFIX);
}

static bool visit(const struct store_item *item, void *arg)
{
	struct search *search = arg;
	struct wire_reply *reply = search->call->reply;
	struct wire_entry entry = { item->version, item->value_len, item->key_len, 0 };
	bool match = !item->allocation && key_matches(search, item);

	/* From the first entry: reaching it may take longer than a slice. */
	search->end_ns = search->end_ns ?: monotonic_ns() + SLICE_NS;
	if (search->rc || (!match && is_range(search)))
		return false;
	match = match && item->version >= search->query.since_ns &&
		(!search->query.until_ns || item->version <= search->query.until_ns);
	if (match)
		page_add(search->call, &entry, item->key);
	if (reply->data_len < WIRE_PAGE_BYTES && monotonic_ns() < search->end_ns)
		return true;

	if (!match) {
		entry.flags = WIRE_ENTRY_CURSOR;
		page_add(search->call, &entry, item->key);
	}
	reply->flags = WIRE_MORE;
	return false;
}

static int search_prepare(struct search *search)
{
	const struct wire_request *request = search->call->request;
	struct error *err = &search->call->shard->err;

	if (request->data_len < sizeof(search->query))
		return failure(err, -EINVAL, "the request is malformed");
	memcpy(&search->query, wire_data(request), sizeof(search->query));
	search->pattern = wire_data(request) + sizeof(search->query);
	search->pattern_len = request->data_len - (uint32_t)sizeof(search->query);
	search->ordered = request->opcode == WIRE_FIND;

	if (search->query.match > PMKV_MATCH_REGEX || search->query.reserved)
		return failure(err, -EINVAL, "match %u is unknown; use a PMKV_MATCH_ constant",
			       search->query.match);
	return search->query.match == PMKV_MATCH_REGEX ? regex_compile(search, err) : 0;
}

static int search_run(struct search *search)
{
	const struct wire_request *request = search->call->request;
	struct store_scan scan = {
		.ordered = search->ordered,
		.from = request->key_len ? wire_key(request) : NULL,
		.from_len = request->key_len,
		.visit = visit,
		.arg = search,
	};
	int rc;

	if (is_range(search) && key_compare(wire_key(request), request->key_len, search->pattern,
					    search->pattern_len) < 0) {
		scan.from = search->pattern;
		scan.from_len = search->pattern_len;
		scan.inclusive = true;
	}
	rc = store_scan(search->call->pool->store, &scan);
	if (rc != -EUCLEAN)
		return call_store_result(search->call, rc) ?: search->rc;
	search->call->reply->flags |= WIRE_DAMAGED;
	return search->rc;
}

int serve_search(struct call *call)
{
	struct search search = { .call = call };
	struct session *session = call->session;
	uint64_t spent_ns;
	int rc;

	if (session && monotonic_ns() < session->rested_ns) {
		session->slow = true;
		return -EAGAIN;
	}
	spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	rc = search_prepare(&search) ?: search_run(&search);
	spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - spent_ns;
	if (session && spent_ns > COSTLY_NS && call->shard->stats.clients > 1)
		session->rested_ns = monotonic_ns() + REST_FACTOR * spent_ns;
	pcre2_match_context_free(search.limits);
	pcre2_match_data_free(search.match);
	pcre2_code_free(search.code);
	return rc;
}

void page_add(struct call *call, const struct wire_entry *entry, const void *key)
{
	uint8_t *at = (uint8_t *)reply_data(call) + call->reply->data_len;
	size_t size = wire_entry_size(entry->key_len);

	memset(at + size - 8, 0, 8);
	memcpy(at, entry, sizeof(*entry));
	memcpy(at + sizeof(*entry), key, entry->key_len);
	call->reply->data_len += (uint32_t)size;
}
