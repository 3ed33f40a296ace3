// SPDX-License-Identifier: BSD-3-Clause
/*
 * Clients connect, churn and are killed, beside one that floods and one that stalls. The time is
 * cut into spells, and after each the daemon must hold no more than it did after the first.
 */
#include "soak.h"

#include <dirent.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "../crash/rng.h"

#define SOAK_POOL_BYTES	 (128 * MIB)
#define KEYS_IN_ALL	 2048U
#define SPELL_MAX_S	 20U
#define SPELLS_MIN	 3U
#define KILL_EVERY_US	 10000U
#define MEMORY_SLACK_KIB (8 * KIB) /* malloc's arenas, and buffers that fill up to a bound */

/* What the daemon holds once the churners have gone and the pool is empty. */
struct level {
	uint64_t memory_kib;
	uint64_t shared_maps;
	uint64_t descriptors;
	uint64_t threads;
	uint64_t pool_bytes;
};

struct target target;
struct board *board;

static unsigned long seconds, kills;
static struct rng rng = { .seed = 1 };
static pid_t clients[CLIENTS];

/* The rig's daemon has one address, and this one has both kinds. */
static void start_daemon(void)
{
	static uint8_t burst[24 * MIB];

	rig_new_pool(SOAK_POOL_BYTES);
	rig_stop();
	snprintf(board->uris[0], PATH_BYTES, "%s", rig.uri);
	snprintf(board->uris[1], PATH_BYTES, "shm:%s/socket", rig.root);
	rig.daemon = fork_tethered();
	if (!rig.daemon) {
		/* Or freed memory would count as held. */
		setenv("ASAN_OPTIONS", "quarantine_size_mb=0:allocator_release_to_os_interval_ms=0",
		       1);
		execl(target.pmkvd, "pmkvd", "--data", rig.data, "--listen", board->uris[0],
		      "--listen", board->uris[1], NULL);
		_exit(1);
	}
	assert_soon(!pmkv_connect(board->uris[1], NULL, &rig.conn));
	assert_ok(pmkv_pool_open(rig.conn, POOL_NAME, 0, &rig.pool));
	/* A journal keeps its buffers, so it is given all of them now. */
	assert_ok(pmkv_put(rig.pool, "witness", 7, burst, sizeof(burst), 0));
}

static void start_client(uint32_t number)
{
	uint64_t seed = rng_next(&rng);

	clients[number] = fork_tethered();
	if (!clients[number]) {
		signal(SIGSEGV, SIG_DFL); /* CMocka's handler would go on with the tests */
		client_live(number, seed);
	}
}

static void kill_client(uint32_t number)
{
	int status;

	kill(clients[number], SIGKILL);
	assert_int_equal(waitpid(clients[number], &status, 0), clients[number]);
	assert_int_equal(status, SIGKILL);
	kills++;
}

static FILE *open_proc(const char *name)
{
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/%s", rig.daemon, name);
	file = fopen(path, "re");
	assert_non_null(file);
	return file;
}

/* Counts the lines that have @text; or adds up the numbers that follow it. */
static uint64_t scan_proc(const char *name, const char *text, bool numbers)
{
	FILE *file = open_proc(name);
	uint64_t total = 0;
	char line[PATH_MAX];

	while (fgets(line, sizeof(line), file))
		if (strstr(line, text))
			total += numbers ? strtoull(line + strlen(text), NULL, 10) : 1;
	fclose(file);
	return total;
}

static struct level level_now(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	struct level level = {
		.memory_kib = scan_proc("status", "RssAnon:", true),
		.shared_maps = scan_proc("maps", "-s ", false),
		.threads = scan_proc("status", "Threads:", true),
	};
	FILE *folder = open_proc("fd");
	DIR *descriptors = fdopendir(dup(fileno(folder)));

	assert_non_null(descriptors);
	for (const struct dirent *entry; (entry = readdir(descriptors));)
		level.descriptors += entry->d_name[0] != '.';
	closedir(descriptors);
	fclose(folder);
	assert_ok(pmkv_pool_info(rig.pool, &info));
	level.pool_bytes = info.used_bytes;
	return level;
}

static bool is_level(const struct level *first, struct level *now)
{
	*now = level_now();
	return now->memory_kib <= first->memory_kib + MEMORY_SLACK_KIB &&
	       now->shared_maps <= first->shared_maps && now->descriptors <= first->descriptors &&
	       now->threads <= first->threads && now->pool_bytes <= first->pool_bytes;
}

static bool only_two_remain(void)
{
	struct pmkv_stats stats = { .size = sizeof(stats) };

	assert_ok(pmkv_stats(rig.conn, &stats));
	return stats.clients == 2 && board->rested;
}

struct keys {
	size_t count;
	uint64_t names[KEYS_IN_ALL];
	struct pmkv_op erases[KEYS_IN_ALL];
};

static int note_key(const struct pmkv_entry *entry, void *arg)
{
	struct keys *keys = arg;
	size_t i = keys->count++;

	assert_true(i < KEYS_IN_ALL && entry->key_len <= sizeof(*keys->names));
	keys->erases[i] =
		(struct pmkv_op){ .size = sizeof(struct pmkv_op),
				  .opcode = PMKV_OP_ERASE,
				  .pool = rig.pool,
				  .key = memcpy(&keys->names[i], entry->key, entry->key_len),
				  .key_len = entry->key_len };
	return 0;
}

/* Leaves the daemon with two idle clients, and one pool, which is empty. */
static void clear_up(void)
{
	static struct keys keys;

	board->resting = true;
	for (uint32_t i = 0; i < CLIENTS; i++)
		if (i != FLOODER)
			kill_client(i);
	assert_soon(only_two_remain());
	/* A killed client's pool may still be in the making. */
	for (uint32_t i = 0; i < CHURNERS; i++) {
		char name[16];
		int rc;

		snprintf(name, sizeof(name), "own-%u", i);
		rc = pmkv_pool_delete(rig.conn, name);
		assert_true(!rc || rc_is(rc, -ENOENT));
	}
	keys.count = 0;
	assert_ok(pmkv_iterate(rig.pool, NULL, note_key, &keys));
	assert_ok(pmkv_run(rig.conn, keys.erases, keys.count, 0));
	assert_ok(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 0));
}

static bool all_were_served(const unsigned long *before)
{
	for (uint32_t i = 0; i < CLIENTS; i++)
		if (board->done[i] == before[i])
			return false;
	return true;
}

/* Returns the longest that one put of its own took. No client may time out, or go unserved. */
static uint64_t spell(uint64_t length_ns)
{
	uint64_t end_ns, worst_ns = 0;
	unsigned long before[CLIENTS];

	board->resting = board->rested = false;
	for (uint32_t i = 0; i < CLIENTS; i++)
		if (i != FLOODER)
			start_client(i);
	end_ns = monotonic_ns() + length_ns;
	do {
		uint32_t victim = rng_below(&rng, CHURNERS);
		uint64_t start_ns = monotonic_ns();

		assert_ok(pmkv_put(rig.pool, "witness", 7, "", 1, 0));
		worst_ns = MAX(worst_ns, monotonic_ns() - start_ns);
		kill_client(victim);
		start_client(victim);
		usleep(KILL_EVERY_US);
	} while (monotonic_ns() < end_ns);

	for (uint32_t i = 0; i < CLIENTS; i++)
		before[i] = i == STALLER ? 0 : board->done[i];
	assert_soon(all_were_served(before));
	return worst_ns;
}

static void the_daemon_stays_level_and_serves_everyone(void **state)
{
	unsigned long spells = MAX(SPELLS_MIN, seconds / SPELL_MAX_S), churned = 0;
	struct level first, now;

	alarm(seconds + 300);
	start_daemon();
	start_client(FLOODER);
	print_message(
		"spell  memory KiB  shared maps  descriptors  threads  pool bytes  slowest put\n");
	for (unsigned long i = 0; i < spells; i++) {
		uint64_t worst_ns = spell(seconds * NS_PER_S / spells), since_ns;
		bool level;

		clear_up();
		board->done[STALLER] = 0;
		if (!i)
			first = level_now();
		/* Other threads unmap what the clients had shared. */
		for (since_ns = monotonic_ns();
		     !(level = is_level(&first, &now)) && keep_waiting(since_ns);)
			continue;
		print_message("%5lu %11" PRIu64 " %12" PRIu64 " %12" PRIu64 " %8" PRIu64
			      " %11" PRIu64 " %9" PRIu64 " ms\n",
			      i + 1, now.memory_kib, now.shared_maps, now.descriptors, now.threads,
			      now.pool_bytes, worst_ns / NS_PER_MS);
		assert_true(level);
	}
	kill_client(FLOODER);
	for (uint32_t i = 0; i < CHURNERS; i++)
		churned += board->done[i];
	print_message("%lu connections, %lu kills, %lu operations beside the flood's %lu\n",
		      board->connections, kills, churned, board->done[FLOODER]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { TEST(the_daemon_stays_level_and_serves_everyone) };

	if (argc != 4) {
		fprintf(stderr, "usage: %s PMKVD FOLDER SECONDS\n", argv[0]);
		return 2;
	}
	target = (struct target){ .pmkvd = argv[1],
				  .shim = "",
				  .scheme = "tcp",
				  .host = "127.0.0.1",
				  .folder = argv[2] };
	seconds = strtoul(argv[3], NULL, 10);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	setlinebuf(stdout);
	return board == MAP_FAILED || cmocka_run_group_tests(tests, NULL, NULL);
}
