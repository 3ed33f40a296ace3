// SPDX-License-Identifier: BSD-3-Clause
/* libpmkv-dedup: the plugin's requests as calls. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../sized.h"
#include "protocol.h"

#define IN_FLIGHT  16U /* pieces of one write or read */
#define READ_PIECE 64U /* blocks */

/* What the plugin has answered to one request. */
struct answer {
	const struct pmkv_op *op;
	struct pmkv_response part; /* moves through the responses before the reply */
	uint32_t layer;
	struct reply reply;
};

static int check(const struct pmkv_dedup *store, uint64_t address, uint64_t count)
{
	int rc = sized_check(store, sizeof(*store));

	if (rc || store->reserved || !store->key_len)
		return rc ?: -EINVAL;
	return range_valid(address, count) ? 0 : -ERANGE;
}

static struct pmkv_op op_for(const struct pmkv_dedup *store, struct request *request,
			     enum verb verb, uint64_t address, uint64_t count)
{
	bool creates = verb == VERB_CLAIM || (verb == VERB_WRITE && !store->writer);

	*request = (struct request){ REQUEST_TAG, verb, store->writer, address, count };
	return (struct pmkv_op){
		.size = sizeof(struct pmkv_op),
		.opcode = PMKV_OP_INVOKE,
		.flags = (verb < VERB_WRITE ? PMKV_SHARED : 0) | (creates ? PMKV_CREATE : 0),
		.pool = store->pool,
		.key = store->key,
		.key_len = store->key_len,
		.request = request,
		.request_len = sizeof(*request),
		.create_len = creates ? ROOT_BYTES : 0,
	};
}

/* A missing key is an empty store, except to a writer that has claimed it. */
static bool means_empty(const struct pmkv_dedup *store, int rc)
{
	return rc == -ENOENT && !store->writer;
}

/* The plugin ends the call, so its reply is the last response. Earlier plugins may have some. */
static int answer_open(struct answer *answer, const struct pmkv_op *op)
{
	struct pmkv_response next = { .size = sizeof(next) }, last = { 0 };

	if (op->result)
		return op->result;
	while (!pmkv_response_next(op->buf, op->responses_len, &next))
		last = next;
	if (last.len != sizeof(answer->reply) || memcmp(last.data, REPLY_TAG, sizeof(REPLY_TAG)))
		return -ENOMSG;
	*answer = (struct answer){ op, .part.size = sizeof(answer->part), .layer = last.layer };
	memcpy(&answer->reply, last.data, last.len);
	return 0;
}

/* Moves to the plugin's next response; false at its reply, whose length no other has. */
static bool answer_next(struct answer *answer)
{
	while (!pmkv_response_next(answer->op->buf, answer->op->responses_len, &answer->part)) {
		if (answer->part.layer == answer->layer)
			return answer->part.len != sizeof(answer->reply);
	}
	return false;
}

/* Runs one request that has no blocks. The caller frees op->buf. */
static int ask(const struct pmkv_dedup *store, struct pmkv_op *op, struct answer *answer)
{
	return pmkv_run(store->conn, op, 1, 0) ?: answer_open(answer, op);
}

int pmkv_dedup_claim(const struct pmkv_dedup *store)
{
	struct request request;
	struct answer answer;
	struct pmkv_op op;
	int rc = check(store, 0, 0);

	if (rc)
		return rc;
	op = op_for(store, &request, VERB_CLAIM, 0, 0);
	rc = ask(store, &op, &answer);
	pmkv_free(op.buf);
	return rc;
}

int pmkv_dedup_info(const struct pmkv_dedup *store, struct pmkv_dedup_info *info)
{
	struct answer answer = { 0 };
	struct request request;
	struct pmkv_op op;
	int rc = !info || info->size < sizeof(*info) ? -EINVAL : check(store, 0, 0);

	if (rc)
		return rc;
	op = op_for(store, &request, VERB_INFO, 0, 0);
	rc = ask(store, &op, &answer);
	pmkv_free(op.buf);
	if (rc && !means_empty(store, rc))
		return rc;
	info->mapped = answer.reply.mapped;
	info->stored = answer.reply.stored;
	info->used_bytes = answer.reply.used_bytes;
	return 0;
}

/* Writes */

struct piece {
	struct request request;
	uint8_t blocks[WRITE_MAX * PMKV_DEDUP_BLOCK];
};
_Static_assert(sizeof(struct piece) <= PMKV_REQUEST_MAX, "a piece is one request");

int pmkv_dedup_write(const struct pmkv_dedup *store, uint64_t address, size_t count,
		     const void *blocks)
{
	int rc = count && !blocks ? -EINVAL : check(store, address, count);
	struct piece *pieces;

	if (rc || !count)
		return rc;
	pieces = malloc(MIN((count - 1) / WRITE_MAX + 1, IN_FLIGHT) * sizeof(*pieces));
	if (!pieces)
		return -ENOMEM;
	for (size_t done = 0; !rc && done < count;) {
		struct pmkv_op ops[IN_FLIGHT];
		struct answer answer;
		size_t used = 0;

		for (; used < IN_FLIGHT && done < count; used++) {
			size_t some = MIN(count - done, WRITE_MAX);

			ops[used] = op_for(store, &pieces[used].request, VERB_WRITE, address + done,
					   some);
			ops[used].request_len += some * PMKV_DEDUP_BLOCK;
			memcpy(pieces[used].blocks,
			       (const uint8_t *)blocks + done * PMKV_DEDUP_BLOCK,
			       some * PMKV_DEDUP_BLOCK);
			done += some;
		}
		rc = pmkv_run(store->conn, ops, used, 0);
		for (size_t i = 0; i < used; i++) {
			rc = rc ?: answer_open(&answer, &ops[i]);
			pmkv_free(ops[i].buf);
		}
	}
	free(pieces);
	return rc;
}

/* Reads */

static int take_blocks(const struct pmkv_dedup *store, const struct pmkv_op *op, uint8_t *to)
{
	const struct request *request = op->request;
	struct answer answer;
	int rc = answer_open(&answer, op);

	if (means_empty(store, rc)) {
		memset(to, 0, request->count * PMKV_DEDUP_BLOCK);
		return 0;
	}
	for (uint64_t i = 0; !rc && i < request->count; i++, to += PMKV_DEDUP_BLOCK) {
		if (!answer_next(&answer) ||
		    (answer.part.len && answer.part.len != PMKV_DEDUP_BLOCK))
			return -ENOMSG;
		if (answer.part.len)
			memcpy(to, answer.part.data, PMKV_DEDUP_BLOCK);
		else
			memset(to, 0, PMKV_DEDUP_BLOCK);
	}
	return rc;
}

int pmkv_dedup_read(const struct pmkv_dedup *store, uint64_t address, size_t count, void *blocks)
{
	int rc = count && !blocks ? -EINVAL : check(store, address, count);

	for (size_t done = 0; !rc && done < count;) {
		struct request requests[IN_FLIGHT];
		struct pmkv_op ops[IN_FLIGHT];
		size_t used = 0;

		for (; used < IN_FLIGHT && done < count; done += requests[used++].count)
			ops[used] = op_for(store, &requests[used], VERB_READ, address + done,
					   MIN(count - done, READ_PIECE));
		rc = pmkv_run(store->conn, ops, used, 0);
		if (means_empty(store, rc))
			rc = 0;
		for (size_t i = 0; i < used; i++) {
			size_t offset = (requests[i].address - address) * PMKV_DEDUP_BLOCK;

			rc = rc ?: take_blocks(store, &ops[i], (uint8_t *)blocks + offset);
			pmkv_free(ops[i].buf);
		}
	}
	return rc;
}

/* Trims and extents, which the plugin does a part at a time */

struct listing {
	int (*visit)(uint64_t address, uint64_t count, void *arg);
	void *arg;
	struct run held; /* the next may continue it */
};

static int listing_flush(struct listing *listing)
{
	const struct run *held = &listing->held;

	return held->count ? listing->visit(held->address, held->count, listing->arg) : 0;
}

static int take_runs(struct listing *listing, struct answer *answer)
{
	int rc = 0;

	while (!rc && answer_next(answer)) {
		const struct run *runs = answer->part.data;

		for (size_t i = 0; !rc && i < answer->part.len / sizeof(*runs); i++) {
			if (listing->held.address + listing->held.count == runs[i].address) {
				listing->held.count += runs[i].count;
			} else {
				rc = listing_flush(listing);
				listing->held = runs[i];
			}
		}
	}
	return rc;
}

static int sweep(const struct pmkv_dedup *store, uint64_t address, uint64_t count,
		 struct listing *listing)
{
	int rc = check(store, address, count);

	while (!rc && count) {
		struct request request;
		struct answer answer = { 0 };
		struct pmkv_op op =
			op_for(store, &request, listing ? VERB_EXTENTS : VERB_TRIM, address, count);

		rc = ask(store, &op, &answer);
		if (means_empty(store, rc))
			return 0;
		if (!rc && (!answer.reply.done || answer.reply.done > count))
			rc = -ENOMSG;
		if (!rc && listing)
			rc = take_runs(listing, &answer);
		pmkv_free(op.buf);
		address += answer.reply.done;
		count -= answer.reply.done;
	}
	return rc;
}

int pmkv_dedup_trim(const struct pmkv_dedup *store, uint64_t address, uint64_t count)
{
	return sweep(store, address, count, NULL);
}

int pmkv_dedup_extents(const struct pmkv_dedup *store, uint64_t address, uint64_t count,
		       int (*visit)(uint64_t address, uint64_t count, void *arg), void *arg)
{
	struct listing listing = { .visit = visit, .arg = arg };

	return visit ? sweep(store, address, count, &listing) ?: listing_flush(&listing) : -EINVAL;
}
