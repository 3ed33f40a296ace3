// SPDX-License-Identifier: BSD-3-Clause
/* Snapshots under writers, and restores that fail or are cut short. */
#include "churn.h"

#define assert_ok(call) assert_int_equal((call), 0)

static const struct snapshot_opts everything = { .memory_bytes = UINT64_MAX };

static void fill(struct rig *rig, uint64_t *state)
{
	rig_create(rig, 32 * MIB, 0);
	for (unsigned i = 0; i < 3 * CHURN_KEYS; i++)
		churn(rig, state);
}

static void assert_holds(struct rig *rig, const struct digests *want)
{
	struct digests got;

	digests_read(rig, &got);
	assert_memory_equal(&got, want, sizeof(got));
}

/* Splits come from the churn, and merges from erasing everything part of the way through. */
static void copy_under_writers(struct rig *source, struct snapshot *snapshot, uint64_t *state,
			       const struct digests *want)
{
	uint64_t erase_at = random_below(state, CHURN_KEYS);
	const struct pmkv_piece *piece;
	struct restore restore = { 0 };
	struct digests seen = { 0 };
	struct rig target;
	int rc;

	fill(&target, state);
	for (uint64_t id = -1; id != 3; id++)
		persist(&target, store_deallocate(target.store, &(struct store_name){ NULL, id }));
	while (!(rc = persist(source, snapshot_peek(snapshot, &piece)))) {
		digests_add(&seen, piece);
		assert_ok(persist(&target, restore_piece(target.store, &restore, piece)));
		snapshot_pop(snapshot);
		churn(source, state);
		for (uint32_t id = 0; !erase_at && id < CHURN_KEYS; id++)
			rig_erase(source, id);
		erase_at--;
	}
	assert_int_equal(rc, -ENOENT);
	assert_memory_equal(&seen, want, sizeof(seen));

	for (uint32_t id = 0; id < CHURN_KEYS; id++) {
		if (!want->of[id])
			rig_erase(&target, id);
	}
	rig_audit(&target);
	rig_reopen(&target);
	assert_holds(&target, want);
	rig_destroy(&target);
}

static void each_snapshot_is_its_instant(void **unused)
{
	for (uint64_t seed = 1; seed <= 3; seed++) {
		uint64_t state = seed << 32;
		struct snapshot *snapshots[2];
		struct digests want[2];
		struct rig rig;

		fill(&rig, &state);
		for (int i = 0; i < 2; i++) {
			digests_read(&rig, &want[i]);
			assert_ok(snapshot_begin(rig.store, &everything, &snapshots[i]));
			for (int change = 0; change < 500; change++)
				churn(&rig, &state);
		}
		for (int i = 0; i < 2; i++) {
			copy_under_writers(&rig, snapshots[i], &state, &want[i]);
			snapshot_end(snapshots[i]);
		}
		rig_audit(&rig);
		rig_destroy(&rig);
	}
}

static uint64_t count_keys(struct rig *rig, struct snapshot_opts opts)
{
	const struct pmkv_piece *piece;
	struct snapshot *snapshot;
	uint64_t count = 0;

	opts.memory_bytes = UINT64_MAX;
	assert_ok(snapshot_begin(rig->store, &opts, &snapshot));
	for (; !persist(rig, snapshot_peek(snapshot, &piece)); snapshot_pop(snapshot))
		count++;
	snapshot_end(snapshot);
	return count;
}

static void queries_and_limits(void **unused)
{
	struct snapshot_opts opts = { .match = PMKV_MATCH_PREFIX, .pattern = "\0\0\1", 3 };
	struct snapshot *snapshots[PMKV_SNAPSHOTS_MAX + 1];
	const struct pmkv_piece *piece;
	struct store_item item;
	struct store_key key;
	struct rig rig;

	rig_create(&rig, 4 * MIB, 0);
	for (uint32_t id = 0; id < 2000; id++)
		assert_ok(rig_put(&rig, id, id, 1000));
	rig_usage(&rig);
	key = rig_key(&rig, 1990);
	assert_ok(store_lookup(rig.store, &key, &item));
	assert_int_equal(count_keys(&rig, (struct snapshot_opts){ .since = item.version }), 10);
	assert_int_equal(count_keys(&rig, opts), 256);
	opts.match = PMKV_MATCH_EXACT;
	assert_int_equal(count_keys(&rig, opts), 0);
	opts.pattern = key.data;
	opts.pattern_len = key.len;
	assert_int_equal(count_keys(&rig, opts), 1);

	opts = (struct snapshot_opts){ .memory_bytes = MIB };
	for (unsigned i = 0; i <= PMKV_SNAPSHOTS_MAX; i++)
		assert_int_equal(snapshot_begin(rig.store, &opts, &snapshots[i]),
				 i < PMKV_SNAPSHOTS_MAX ? 0 : -EBUSY);
	for (uint32_t id = 0; id < 2000; id++)
		assert_ok(rig_put(&rig, id, 0, 1000));
	for (unsigned i = 0; i < PMKV_SNAPSHOTS_MAX; i++) {
		assert_int_equal(snapshot_peek(snapshots[i], &piece), -ENOMEM);
		snapshot_end(snapshots[i]);
	}
	rig_destroy(&rig);
}

#define RUN_PIECES 4U

/* A raw value for key 1, an allocation in two pieces, and a short one. */
static struct pmkv_piece run_piece(const struct rig *rig, unsigned n, uint32_t salt)
{
	static const struct pmkv_piece shapes[RUN_PIECES] = {
		{ .total = 50, .len = 50 },
		{ .id = 3, .total = BLOCK_BYTES + 9, .len = BLOCK_BYTES },
		{ .id = 3, .total = BLOCK_BYTES + 9, .offset = BLOCK_BYTES, .len = 9 },
		{ .id = 7, .total = 1, .len = 1, .flags = PMKV_PIECE_LAST },
	};
	static uint8_t kept[40]; /* a power cut reads more keys than the rig keeps */
	struct store_key key = rig_key(rig, 1);
	struct pmkv_piece piece = shapes[n];

	piece.flags |= PMKV_PIECE_RAW | (n ? PMKV_PIECE_ALLOCATION : 0);
	piece.key = memcpy(kept, key.data, key.len);
	piece.key_len = key.len;
	piece.data = rig_value(salt + n);
	return piece;
}

/* Gives the pieces that @order numbers, until one fails. */
static int give(struct rig *rig, struct restore *restore, const char *order, uint32_t salt)
{
	int rc = 0;

	for (; *order && !rc; order++) {
		struct pmkv_piece piece = run_piece(rig, (unsigned)(*order - '0'), salt);

		rc = persist(rig, restore_piece(rig->store, restore, &piece));
	}
	return rc;
}

static void a_failed_restore_changes_nothing(void **unused)
{
	static const char *const disorders[] = { "1", "02", "011", "013", "0121", "3" };
	struct pmkv_piece own = { .flags = PMKV_PIECE_RAW | PMKV_PIECE_ALLOCATION |
					   PMKV_PIECE_LAST };
	struct restore restore = { 0 };
	struct digests before;
	struct rig rig;

	rig_create(&rig, MIB, 0);
	assert_ok(give(&rig, &restore, "0120123", 0));
	own.key = own.data = "";
	assert_ok(restore_piece(rig.store, &restore, &own));
	digests_read(&rig, &before);

	own.id = 1;
	assert_int_equal(restore_piece(rig.store, &restore, &own), -EEXIST);
	for (size_t i = 0; i < ARRAY_SIZE(disorders); i++)
		assert_int_equal(give(&rig, &restore, disorders[i], 9), -EINVAL);
	assert_ok(give(&rig, &restore, "012", 9));
	restore_cancel(rig.store, &restore);
	rig_audit(&rig);
	for (uint32_t id = 2; !rig_put(&rig, id, 0, 60000); id++)
		;
	assert_int_equal(give(&rig, &restore, "0123", 9), -ENOSPC);
	for (uint32_t id = 2; !rig_erase(&rig, id); id++)
		;
	assert_holds(&rig, &before);
	assert_int_equal(rig_audit(&rig).allocations, 3);
	rig_destroy(&rig);
}

/* A power cut keeps what was fenced, and any of the words stored since. */
static struct {
	struct media_ops ops;
	uint64_t fenced[MIB / 8];
	uint64_t flushed[MIB / 8];
	struct digests old;
	struct digests new;
	unsigned outcomes[2];
	uint64_t state;
} cut;

static void cut_flush(struct media *media, const void *addr, size_t len)
{
	memcpy((uint8_t *)cut.flushed + ((const uint8_t *)addr - media->base), addr, len);
}

static void cut_copy(struct media *media, void *addr, const void *src, size_t len)
{
	cut_flush(media, memcpy(addr, src, len), len);
}

static void cut_fence(struct media *media)
{
	const uint64_t *live = (const void *)media->base;

	for (int image = 0; image < 16; image++) {
		struct digests got;
		struct rig rig;
		bool done;

		rig_create(&rig, MIB, 0);
		store_close(rig.store);
		rig.store = NULL;
		for (size_t i = 0; i < ARRAY_SIZE(cut.fenced); i++)
			((uint64_t *)rig.media.base)[i] =
				live[i] != cut.fenced[i] && random_below(&cut.state, 2)
					? live[i]
					: cut.fenced[i];
		rig_reopen(&rig);
		digests_read(&rig, &got);
		done = got.of[1] == cut.new.of[1];
		assert_memory_equal(&got, done ? &cut.new : &cut.old, sizeof(got));
		assert_int_equal(rig_audit(&rig).allocations, 2);
		cut.outcomes[done]++;
		rig_destroy(&rig);
	}
	memcpy(cut.fenced, cut.flushed, MIB);
}

static void a_power_cut_leaves_the_old_key_or_the_new(void **unused)
{
	struct restore restore = { 0 };
	struct rig rig;

	rig_create(&rig, MIB, 0);
	assert_ok(give(&rig, &restore, "0123", 0));
	digests_read(&rig, &cut.old);
	for (unsigned n = 0; n < RUN_PIECES; n++) {
		struct pmkv_piece piece = run_piece(&rig, n, 100);

		digests_add(&cut.new, &piece);
	}
	memcpy(cut.fenced, memcpy(cut.flushed, rig.media.base, MIB), MIB);
	cut.ops = (struct media_ops){ .flush = cut_flush, .copy = cut_copy, .fence = cut_fence };
	rig.media.ops = &cut.ops;

	assert_ok(give(&rig, &restore, "0123", 100));
	assert_holds(&rig, &cut.new);
	assert_true(cut.outcomes[false] && cut.outcomes[true]);
	rig_destroy(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_snapshot_is_its_instant),
		cmocka_unit_test(queries_and_limits),
		cmocka_unit_test(a_failed_restore_changes_nothing),
		cmocka_unit_test(a_power_cut_leaves_the_old_key_or_the_new),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
