// SPDX-License-Identifier: BSD-3-Clause
/* What every medium promises, and what the file medium adds. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "rig.h"

#define ON_DISK(test) RIG_TEST(test, EMBEDDED), RIG_TEST(test, SERVED)
#define ON_ALL(test) \
	ON_DISK(test), RIG_TEST(test, TMPFS), RIG_TEST(test, FLUSHED), RIG_TEST(test, ANONYMOUS)

static struct rig *with_pool(void **state)
{
	assert_int_equal(rig_create(*state, POOL, POOL_BYTES), 0);
	return *state;
}

static void reports_what_is_true(void **state)
{
	static const struct catalog_info expected[] = {
		[EMBEDDED] = { PMKV_MEDIUM_FILE, PMKV_DURABILITY_POWER, false },
		[SERVED] = { PMKV_MEDIUM_FILE, PMKV_DURABILITY_POWER, false },
		[TMPFS] = { PMKV_MEDIUM_MEMORY, PMKV_DURABILITY_PROCESS, false },
		[FLUSHED] = { PMKV_MEDIUM_MEMORY, PMKV_DURABILITY_PROCESS, true },
		[ANONYMOUS] = { PMKV_MEDIUM_MEMORY, PMKV_DURABILITY_NONE, false },
	};
	struct rig *rig = with_pool(state);
	struct catalog_info info = catalog_info(rig->catalog);

	assert_int_equal(info.medium, expected[rig->flavour].medium);
	assert_int_equal(info.durability, expected[rig->flavour].durability);
	assert_int_equal(info.flushes, expected[rig->flavour].flushes);
	assert_int_equal((uintptr_t)rig->media->base % (2 * MIB), 0);
	assert_false(rig->media->inherited);
	rig_reload(rig);
	assert_int_equal(rig->media->inherited, info.flushes);
}

/* Any alignment, and lengths up to many times the journal's. */
static void random_writes_match_a_model(void **state)
{
	struct rig *rig = with_pool(state);
	uint8_t *model = calloc(1, POOL_BYTES);

	assert_non_null(model);
	srandom(1);
	for (int i = 1; i <= 1500; i++) {
		size_t len = random() % (i % 250 ? 1U << random() % 14 : MIB);
		uint64_t offset = DATA_AT + random() % (POOL_BYTES - DATA_AT - len);

		for (size_t at = 0; at < len; at++)
			model[offset + at] = i + at / 3;
		media_copy(rig->media, rig->media->base + offset, model + offset, len);
		media_fence(rig->media);
		if (i % 10 == 0)
			assert_int_equal(rig_commit(rig), 0);
		if (i % 500)
			continue;
		assert_memory_equal(rig->media->base + DATA_AT, model + DATA_AT,
				    POOL_BYTES - DATA_AT);
		rig_reload(rig);
		assert_memory_equal(rig->media->base + DATA_AT, model + DATA_AT,
				    POOL_BYTES - DATA_AT);
	}
	free(model);
}

/* More often than a process has descriptors, or keys for thread-specific data. */
static void reloading_uses_nothing_up(void **state)
{
	struct rig *rig = with_pool(state);

	for (int i = 0; i < 2 * PTHREAD_KEYS_MAX; i++)
		assert_int_equal(rig_load(rig, POOL), 0);
}

static void grows_in_place(void **state)
{
	struct rig *rig = with_pool(state);
	struct media *media = rig->media;
	uint8_t *base = media->base;
	uint64_t size = POOL_BYTES + 3 * MIB;

	assert_int_equal(media->ops->extend(media, size, &rig->err), 0);
	assert_int_equal(media->ops->extend(media, MIB, &rig->err), 0);
	assert_refused(rig, media->ops->extend(media, PMKV_POOL_MAX, &rig->err), -E2BIG,
		       "65536 MiB");
	assert_ptr_equal(media->base, base);
	assert_int_equal(media->size, size);
	rig_expect(rig, DATA_AT, 0, size - DATA_AT);
	rig_put(rig, POOL_BYTES - KIB, 7, 2 * KIB);
	rig_put(rig, size - 1, 8, 1);
	assert_int_equal(rig_commit(rig), 0);

	rig_reload(rig);
	assert_int_equal(rig->media->size, size);
	rig_expect(rig, POOL_BYTES - KIB, 7, 2 * KIB);
	rig_expect(rig, size - 1, 8, 1);
}

static void no_space_changes_nothing(void **state)
{
	struct rig *rig = with_pool(state);
	size_t files = rig_files(rig);
	struct rlimit old;
	int created;
	int grown;

	getrlimit(RLIMIT_FSIZE, &old);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 2 * POOL_BYTES, old.rlim_max });
	grown = rig->media->ops->extend(rig->media, 3 * POOL_BYTES, &rig->err);
	created = rig_create(rig, "other", 3 * POOL_BYTES);
	setrlimit(RLIMIT_FSIZE, &old);

	assert_int_equal(grown, -ENOSPC);
	assert_refused(rig, created, -ENOSPC, "ulimit -f");
	assert_int_equal(rig_files(rig), files);
	assert_int_equal(rig_count(rig), 1);
	rig_reload(rig);
	assert_int_equal(rig->media->size, POOL_BYTES);
}

static void refuses_more_than_memory(void **state)
{
	struct rig *rig = *state;

	assert_refused(rig, rig_create(rig, POOL, PMKV_POOL_MAX), -ENOMEM, "smaller pool");
	assert_int_equal(rig_files(rig), 0);
	assert_int_equal(rig_count(rig), 0);
}

/* Checkpoints neither write an unflushed store to the image, nor drop it from memory. */
static void unflushed_stores_stay_in_memory(void **state)
{
	struct rig *rig = with_pool(state);

	rig_put(rig, DATA_AT, 1, 8);
	memset(rig->media->base + DATA_AT, 2, 16);
	rig_put(rig, MIB, 3, MIB);
	assert_int_equal(rig_commit(rig), 0);
	rig_expect(rig, DATA_AT, 2, 16);
	rig_expect(rig, MIB, 3, MIB);

	rig_reload(rig);
	rig_expect(rig, DATA_AT, 1, 8);
	rig_expect(rig, DATA_AT + 8, 0, 8);
}

static void tickets_rise_only_with_writes(void **state)
{
	struct rig *rig = with_pool(state);
	struct media *media = rig->media;
	uint64_t first = media->ops->commit(media);
	uint64_t second;

	assert_int_equal(media->ops->reached(media, first, &rig->err), 0);
	rig_put(rig, DATA_AT, 1, 1);
	second = media->ops->commit(media);
	assert_true(second > first);
	assert_int_equal(media->ops->commit(media), second);
	rig_reload(rig); /* without waiting */
	rig_expect(rig, DATA_AT, 1, 1);
}

static void reading_writes_nothing(void **state)
{
	struct rig *rig = with_pool(state);
	uint64_t before;

	rig_close(rig);
	before = rig_fingerprint(rig);
	rig_reload(rig);
	assert_int_equal(rig_commit(rig), 0);
	rig_close(rig);
	assert_int_equal(rig_fingerprint(rig), before);
}

/* The kernel refuses a write past the limit on file size, which the journal is within. */
static void a_failed_checkpoint_is_sticky(void **state)
{
	struct rig *rig = with_pool(state);
	struct media *media = rig->media;
	struct rlimit old;
	uint64_t ticket;
	int commits = 0;

	rig_put(rig, MIB, 1, 1);
	assert_int_equal(rig_commit(rig), 0);
	ticket = media->ops->commit(media);
	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &old);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB, old.rlim_max });
	do {
		rig_put(rig, MIB + ++commits, 1, 1);
	} while (!rig_commit(rig) && commits < 100);
	setrlimit(RLIMIT_FSIZE, &old);

	assert_refused(rig, rig_commit(rig), -EIO, "cannot update its image");
	rig_put(rig, 2 * MIB, 2, MIB);
	assert_int_equal(rig_commit(rig), -EIO);
	assert_false(media->ops->congested(media));
	assert_int_equal(media->ops->extend(media, 2 * POOL_BYTES, &rig->err), -EIO);
	assert_int_equal(media->ops->reached(media, ticket, &rig->err), 0);

	rig_reload(rig);
	rig_expect(rig, MIB, 1, commits);
	rig_expect(rig, 2 * MIB, 0, MIB);
}

static void *grow_by_steps(void *arg)
{
	struct media *media = arg;
	struct error err;

	for (uint64_t size = POOL_BYTES; size <= 4 * POOL_BYTES; size += MIB) {
		if (media->ops->extend(media, size, &err))
			return NULL;
	}
	return media;
}

static void writes_go_on_through_growth_and_congestion(void **state)
{
	struct rig *rig = with_pool(state);
	struct media *media = rig->media;
	pthread_t grower;
	void *grown;

	assert_int_equal(pthread_create(&grower, NULL, grow_by_steps, media), 0);
	for (int byte = 1; byte <= 4; byte++) {
		rig_put(rig, MIB, byte, MIB);
		while (media->ops->congested(media))
			sem_wait(&rig->woken);
	}
	assert_int_equal(rig_commit(rig), 0);
	pthread_join(grower, &grown);
	assert_non_null(grown);

	rig_reload(rig);
	assert_int_equal(rig->media->size, 4 * POOL_BYTES);
	rig_expect(rig, MIB, 4, MIB);
}

#define ROUND_BYTES (24 * KIB)

static uint64_t round_offset(uint64_t round)
{
	return MIB + round % 2 * ROUND_BYTES;
}

/* Each round fills one of two areas, and then publishes its number. */
static void write_rounds(struct rig *rig, atomic_ulong *acked)
{
	if (rig_load(rig, POOL))
		_exit(1);
	for (uint64_t round = *acked + 1;; round++) {
		rig_put(rig, round_offset(round), (uint8_t)round, ROUND_BYTES);
		atomic_store((atomic_ulong *)(rig->media->base + DATA_AT), round);
		media_flush(rig->media, rig->media->base + DATA_AT, sizeof(round));
		media_fence(rig->media);
		if (rig_commit(rig))
			_exit(1);
		*acked = round;
	}
}

static void survives_being_killed(void **state)
{
	atomic_ulong *acked = mmap(NULL, sizeof(*acked), PROT_READ | PROT_WRITE,
				   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct rig *rig = with_pool(state);

	for (uint64_t kills = 1; kills <= 12; kills++) {
		uint64_t goal = *acked + kills;
		uint64_t round;
		pid_t child;

		rig_close(rig);
		child = fork();
		if (!child)
			write_rounds(rig, acked);
		while (*acked < goal) {
			assert_int_equal(waitpid(child, NULL, WNOHANG), 0);
			usleep(500);
		}
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);

		rig_reload(rig);
		memcpy(&round, rig->media->base + DATA_AT, sizeof(round));
		assert_in_range(round, *acked, *acked + 1);
		rig_expect(rig, round_offset(round), (uint8_t)round, ROUND_BYTES);
		*acked = round;
	}
	munmap(acked, sizeof(*acked));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_ALL(reports_what_is_true),
		ON_ALL(random_writes_match_a_model),
		RIG_TEST(reloading_uses_nothing_up, FLUSHED),
		ON_ALL(grows_in_place),
		ON_ALL(no_space_changes_nothing),
		RIG_TEST(refuses_more_than_memory, SERVED),
		RIG_TEST(refuses_more_than_memory, TMPFS),
		RIG_TEST(refuses_more_than_memory, ANONYMOUS),
		ON_DISK(unflushed_stores_stay_in_memory),
		ON_DISK(tickets_rise_only_with_writes),
		ON_DISK(reading_writes_nothing),
		ON_DISK(a_failed_checkpoint_is_sticky),
		RIG_TEST(writes_go_on_through_growth_and_congestion, SERVED),
		ON_DISK(survives_being_killed),
		RIG_TEST(survives_being_killed, TMPFS),
		RIG_TEST(survives_being_killed, FLUSHED),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
