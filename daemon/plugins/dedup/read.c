// SPDX-License-Identifier: BSD-3-Clause
/* Reading blocks, and listing where there are any. */
#include <inttypes.h>
#include <openssl/sha.h>

#include "dedup.h"

#define LEAVES_A_CALL 256U

int digest_make(struct dedup *store, const uint8_t *block, uint8_t *digest)
{
	if (SHA256(block, PMKV_DEDUP_BLOCK, digest))
		return 0;
	return store->call->ops->fail(store->call, -ENOMEM, "libcrypto cannot compute SHA-256");
}

static int block_respond(struct dedup *store, uint64_t address, uint32_t ref)
{
	struct pmkv_call *call = store->call;
	uint8_t digest[DIGEST_BYTES];
	struct record *record = NULL;
	int rc;

	if (!ref)
		return call->ops->respond(call, "", 0);
	rc = record_find(store, ref, &record) ?: digest_make(store, record->block, digest);
	if (rc == -ENOENT || (!rc && memcmp(digest, record->digest, DIGEST_BYTES)))
		return call->ops->fail(
			call, -EUCLEAN,
			"block %" PRIu64 " of the dedup store is damaged; write it again", address);
	return rc ?: call->ops->respond(call, record->block, PMKV_DEDUP_BLOCK);
}

int range_read(struct dedup *store, uint64_t address, uint64_t count)
{
	struct leaf leaf;
	int rc = 0;

	for (uint64_t i = 0; !rc && i < count; i++, address++) {
		uint64_t number = address / LEAF_SLOTS;

		if (!i || address % LEAF_SLOTS == 0)
			rc = leaf_next(store, &number, number, &leaf);
		if (rc == -ENOENT) {
			leaf = (struct leaf){ 0 };
			rc = 0;
		}
		rc = rc ?: block_respond(store, address, leaf.refs[address % LEAF_SLOTS]);
	}
	return rc;
}

/* Responds with the runs of a leaf that lie from @first to @last, which are both in it. */
static int runs_respond(struct dedup *store, const struct leaf *leaf, uint64_t first, uint64_t last)
{
	struct run runs[LEAF_SLOTS / 2];
	size_t count = 0;

	for (uint64_t i = 0; i <= last - first; i++) {
		uint64_t address = first + i;

		if (!leaf->refs[address % LEAF_SLOTS])
			continue;
		if (count && runs[count - 1].address + runs[count - 1].count == address)
			runs[count - 1].count++;
		else
			runs[count++] = (struct run){ address, 1 };
	}
	return count ? store->call->ops->respond(store->call, runs, count * sizeof(*runs)) : 0;
}

int range_extents(struct dedup *store, uint64_t address, uint64_t count, uint64_t *done)
{
	uint64_t last = address + count - 1;
	int rc = 0;

	*done = 0;
	for (unsigned i = 0; !rc && *done < count && i < LEAVES_A_CALL; i++) {
		uint64_t number = (address + *done) / LEAF_SLOTS, end;
		struct leaf leaf;

		rc = leaf_next(store, &number, last / LEAF_SLOTS, &leaf);
		if (rc == -ENOENT) {
			*done = count;
			return 0;
		}
		end = MIN(last, number * LEAF_SLOTS + LEAF_SLOTS - 1);
		rc = rc ?: runs_respond(store, &leaf, MAX(address, number * LEAF_SLOTS), end);
		*done = end - address + 1;
	}
	return rc;
}
