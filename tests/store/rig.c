// SPDX-License-Identifier: BSD-3-Clause
#include "rig.h"

#include "base/vm.h"

#define SALTS 4096U

static void plain_flush(struct media *media, const void *addr, size_t len)
{
	assert_in_range((const uint8_t *)addr - media->base, MEDIA_LABEL_BYTES, media->size - len);
}

static void plain_copy(struct media *media, void *addr, const void *src, size_t len)
{
	plain_flush(media, addr, len);
	memcpy(addr, src, len);
}

static void plain_fence(struct media *media)
{
	container_of(media, struct rig, media)->fences++;
}

static const struct media_ops plain_ops = {
	.flush = plain_flush,
	.copy = plain_copy,
	.fence = plain_fence,
};

void rig_create(struct rig *rig, uint64_t size, uint64_t expected_count)
{
	struct store_format_opts opts = { .seed = 42, .expected_count = expected_count };
	struct error err;

	*rig = (struct rig){
		.media = { .ops = &plain_ops, .base = vm_alloc(4 * size), .size = size }
	};
	assert_non_null(rig->media.base);
	assert_int_equal(store_format(&rig->media, &opts, &err), 0);
	rig_reopen(rig);
}

void rig_reopen(struct rig *rig)
{
	struct error err;

	if (rig->store)
		store_close(rig->store);
	assert_int_equal(store_open(&rig->media, &rig->store, &err), 0);
}

void rig_destroy(struct rig *rig)
{
	if (rig->store)
		store_close(rig->store);
	vm_free(rig->media.base);
}

uint64_t random_below(uint64_t *state, uint64_t bound)
{
	++*state;
	return hash64(state, sizeof(*state), 0) % bound;
}

struct store_key rig_key(const struct rig *rig, uint32_t id)
{
	static const uint8_t lengths[] = { 4, 8, 8, 8, 16, 17, 32, 40 };
	static uint32_t keys[512][10];
	static unsigned next;
	uint32_t *key = keys[next++ % ARRAY_SIZE(keys)];

	for (size_t i = 0; i < ARRAY_SIZE(keys[0]); i++)
		key[i] = __builtin_bswap32(id); /* so that byte order is the order of ids */
	return store_key(rig->store, key, lengths[id % ARRAY_SIZE(lengths)]);
}

const uint8_t *rig_value(uint32_t salt)
{
	static uint8_t bytes[RIG_VALUE_MAX + SALTS];
	static uint64_t state;

	while (state < sizeof(bytes)) {
		uint8_t *byte = &bytes[state];

		*byte = (uint8_t)random_below(&state, 256);
	}
	return bytes + salt % SALTS;
}

int rig_apply(struct rig *rig, struct store_op *op)
{
	int rc;

	while ((rc = store_apply(rig->store, op)) == -EAGAIN)
		store_work(rig->store);
	return rc;
}

int rig_put(struct rig *rig, uint32_t id, uint32_t salt, uint32_t len)
{
	struct store_op op = {
		.opcode = PMKV_OP_PUT,
		.key = rig_key(rig, id),
		.value = rig_value(salt),
		.value_len = len,
	};

	return rig_apply(rig, &op);
}

int rig_erase(struct rig *rig, uint32_t id)
{
	return rig_apply(rig,
			 &(struct store_op){ .opcode = PMKV_OP_ERASE, .key = rig_key(rig, id) });
}

int rig_get(struct rig *rig, uint32_t id, uint32_t salt, uint32_t len)
{
	static uint8_t buf[RIG_VALUE_MAX];
	struct store_key key = rig_key(rig, id);
	struct store_item item;
	int rc = store_lookup(rig->store, &key, &item);

	if (rc)
		return rc;
	assert_int_equal(item.value_len, len);
	rc = store_read(rig->store, &item, buf);
	if (!rc)
		assert_true(!memcmp(buf, rig_value(salt), len));
	return rc;
}

struct store_audit rig_audit(struct rig *rig)
{
	struct store_audit audit;

	if (store_audit(rig->store, &audit))
		fail_msg("%s", store_error(rig->store)->text);
	assert_int_equal(audit.leaked_bytes, 0);
	return audit;
}

struct store_usage rig_usage(struct rig *rig)
{
	struct store_usage usage;

	while (store_usage(rig->store, &usage))
		store_work(rig->store);
	return usage;
}
