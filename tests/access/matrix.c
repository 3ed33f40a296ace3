/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every request against every set of rights. The requests are made by hand,
 * so it is the shard that refuses them, and not the library.
 */
#include "access.h"
#include "wire/piece.h"

#define SECRET_KEY   "private-key"
#define SECRET_VALUE "private-value"
#define SPARE_POOL   POOL_NAME "-spare"
#define NEW_POOL     POOL_NAME "-new"
#define FOREIGN_POOL "foreign"
#define NO_SUCH	     "absent"

/* What a row can need, beside the five rights. */
enum {
	ANY = 32,   /* one right on the pool, which is what gives a handle */
	WATCH = 64, /* read or administer on "*" */
	MAP = 128,
	NEVER = 256, /* a right on a pool that no rule of the principal's covers */
};

struct row {
	const char *name;
	unsigned needs;
	struct wire_request request;
	const char *key;
	const void *data;
	int status; /* if it is allowed */
	bool handle;
};

static const struct wire_query everything;
static const struct wire_invoke no_request;
static const struct wire_shared no_memory;

/* The opcode, then any flags and other fields. */
#define ON_SHARD(...) .request = { .opcode = __VA_ARGS__ }
#define ON_POOL(...)  .handle = true, ON_SHARD(__VA_ARGS__)

/* clang-format off */
static const struct row rows[] = {
	{ "hello", 0, ON_SHARD(WIRE_HELLO, .expected = WIRE_MAGIC, .arg = WIRE_VERSION) },
	{ "prove", 0, ON_SHARD(WIRE_PROVE), .status = -EINVAL },
	{ "share", 0, ON_SHARD(WIRE_SHARE) },
	{ "list", 0, ON_SHARD(WIRE_POOL_LIST) },
	{ "stats", WATCH, ON_SHARD(WIRE_STATS) },
	{ "metrics", WATCH, ON_SHARD(WIRE_METRICS) },
	{ "open", ANY, ON_SHARD(WIRE_POOL_OPEN), POOL_NAME },
	{ "open by create", ANY, ON_SHARD(WIRE_POOL_CREATE, .arg = MIB), POOL_NAME },
	{ "create", CREATE, ON_SHARD(WIRE_POOL_CREATE, .arg = MIB), NEW_POOL },
	{ "delete", ADMINISTER, ON_SHARD(WIRE_POOL_DELETE), SPARE_POOL },
	{ "open another's", NEVER, ON_SHARD(WIRE_POOL_OPEN), FOREIGN_POOL },
	{ "create another's", NEVER, ON_SHARD(WIRE_POOL_CREATE, PMKV_EXCL, .arg = MIB), FOREIGN_POOL },
	{ "delete another's", NEVER, ON_SHARD(WIRE_POOL_DELETE), FOREIGN_POOL },

	{ "info", ANY, ON_POOL(WIRE_POOL_INFO) },
	{ "grow", ADMINISTER, ON_POOL(WIRE_POOL_GROW, .arg = 2 * POOL_BYTES) },
	{ "configure", ADMINISTER,
	  ON_POOL(WIRE_POOL_CONFIGURE, .expected = PMKV_SET_ORDERED, .arg = 1) },
	{ "map", READ | MAP, ON_POOL(WIRE_POOL_MAP) },

	{ "get", READ, ON_POOL(PMKV_OP_GET, .arg = MIB), SECRET_KEY },
	{ "get by remote key", READ, ON_POOL(PMKV_OP_GET, WIRE_DIRECT, .arg = MIB), SECRET_KEY },
	{ "get if", READ, ON_POOL(PMKV_OP_GET, PMKV_IF_VERSION, .expected = 1), SECRET_KEY,
	  .status = -ECANCELED },
	{ "read", READ, ON_POOL(PMKV_OP_READ, .arg32 = 4), SECRET_KEY },
	{ "stat", READ, ON_POOL(PMKV_OP_STAT), SECRET_KEY },
	{ "atomic stat", READ, ON_POOL(PMKV_OP_STAT, WIRE_ATOMIC), SECRET_KEY },
	{ "find", READ, ON_POOL(WIRE_FIND, .data_len = sizeof(everything)), .data = &everything },
	{ "iterate", READ, ON_POOL(WIRE_ITERATE, .data_len = sizeof(everything)),
	  .data = &everything },
	{ "begin a snapshot", READ, ON_POOL(WIRE_SNAPSHOT, .arg = WIRE_SNAPSHOT_BEGIN) },
	{ "read a snapshot", READ, ON_POOL(WIRE_SNAPSHOT, .arg = WIRE_SNAPSHOT_NEXT) },
	{ "end a snapshot", READ, ON_POOL(WIRE_SNAPSHOT, .arg = WIRE_SNAPSHOT_END) },

	{ "write", WRITE, ON_POOL(PMKV_OP_WRITE, .data_len = 1), SECRET_KEY, "x" },
	{ "swap", WRITE, ON_POOL(PMKV_OP_SWAP, .data_len = 1), SECRET_KEY, "k" },
	{ "put if absent", WRITE, ON_POOL(PMKV_OP_PUT, PMKV_EXCL), SECRET_KEY, .status = -EEXIST },
	{ "erase", WRITE, ON_POOL(PMKV_OP_ERASE), SECRET_KEY },
	{ "put", WRITE, ON_POOL(PMKV_OP_PUT, .data_len = 1), SECRET_KEY, "x" },
	{ "atomic put", WRITE, ON_POOL(PMKV_OP_PUT, WIRE_ATOMIC, .data_len = 1), SECRET_KEY, "x" },
	{ "put from a grant", WRITE, ON_POOL(PMKV_OP_PUT, WIRE_DIRECT), SECRET_KEY,
	  .status = -EINVAL },
	{ "put from shared memory", WRITE,
	  ON_POOL(PMKV_OP_PUT, WIRE_SHARED, .data_len = sizeof(no_memory)), SECRET_KEY, &no_memory,
	  .status = -EINVAL },
	{ "reserve", WRITE, ON_POOL(WIRE_RESERVE, .arg = LARGE_BYTES) },
	{ "release", ANY, ON_POOL(WIRE_RELEASE), .status = -EINVAL },

	{ "invoke to read", INVOKE,
	  ON_POOL(PMKV_OP_INVOKE, PMKV_SHARED, .data_len = sizeof(no_request), .offset = MIB),
	  SECRET_KEY, &no_request },
	{ "invoke", INVOKE | WRITE,
	  ON_POOL(PMKV_OP_INVOKE, .data_len = sizeof(no_request), .offset = MIB),
	  SECRET_KEY, &no_request },
	{ "invoke with no key", INVOKE | WRITE,
	  ON_POOL(PMKV_OP_INVOKE, .data_len = sizeof(no_request), .offset = MIB),
	  .data = &no_request },
	{ "invoke and put", INVOKE | WRITE,
	  ON_POOL(PMKV_OP_INVOKE_PUT, .data_len = sizeof(no_request), .offset = MIB),
	  SECRET_KEY, &no_request },
	{ "restore", INVOKE | WRITE,
	  ON_POOL(WIRE_RESTORE, PMKV_PIECE_LAST, .data_len = 1, .arg32 = 1), SECRET_KEY, "x" },

	/* For these, expected is the action. With no epoch in force, none changes the pool. */
	{ "replica state", READ, ON_POOL(WIRE_REPLICA, .expected = REPLICA_STATE) },
	{ "replica read", READ, ON_POOL(WIRE_REPLICA, .expected = REPLICA_READ), .status = -EFENCED },
#define MOVE(action) { #action, READ | WRITE | ADMINISTER, \
		       ON_POOL(WIRE_REPLICA, .expected = (action)), .status = -EFENCED }
	MOVE(REPLICA_WRITE), MOVE(REPLICA_CLAIM), MOVE(REPLICA_STAMP),
	MOVE(REPLICA_VOID), MOVE(REPLICA_INSTALL), MOVE(REPLICA_RETIRE),

	{ "close", ANY, ON_POOL(WIRE_POOL_CLOSE) },
};
/* clang-format on */

static int send_row(struct raw *raw, const struct row *row, const char *key)
{
	struct replica_request replica = { .action = (uint32_t)row->request.expected };

	return row->request.opcode == WIRE_REPLICA ? raw_replica(raw, &replica)
						   : raw_call(raw, row->request, key, row->data);
}

static void expect_status(const struct row *row, unsigned rights, int status, int want)
{
	if (status != want)
		fail_msg("\"%s\" with rights %#x gave %d, not %d", row->name, rights, status, want);
}

static bool reply_holds(const struct raw *raw, const char *text)
{
	return memmem(raw->reply + 1, raw->reply->data_len, text, strlen(text));
}

/* Returns how many the daemon has sent. */
static unsigned take_descriptors(struct raw *raw)
{
	unsigned count = 0;

	for (int fd; over("shm") && (fd = pv_take_fd(raw->ep)) >= 0; count++)
		close(fd);
	return count;
}

/* A refusal holds only words, and they do not tell whether the key or the pool exists. */
static void check_refused(struct raw *raw, const struct row *row, unsigned rights)
{
	int want = row->handle && !(rights & ANY) ? -EBADF : -EACCES;
	struct wire_reply first;
	char words[ERROR_TEXT_MAX];

	expect_status(row, rights, send_row(raw, row, row->key), want);
	first = *raw->reply;
	assert_int_equal(first.flags | first.result | first.version, 0);
	assert_in_range(first.data_len, 1, sizeof(words));
	assert_false(reply_holds(raw, "private"));
	assert_int_equal(take_descriptors(raw), 0);
	if (!row->key || (!row->handle && row->needs != NEVER))
		return;

	memcpy(words, raw->reply + 1, first.data_len);
	expect_status(row, rights, send_row(raw, row, row->handle ? NO_SUCH : "foreig_"), want);
	assert_memory_equal(raw->reply, &first, sizeof(first));
	if (!row->handle)
		((char *)memmem(words, first.data_len, FOREIGN_POOL, 7))[6] = '_';
	assert_memory_equal(raw->reply + 1, words, first.data_len);
}

static void check_allowed(struct raw *raw, const struct row *row, unsigned rights)
{
	bool maps = row->request.opcode == WIRE_POOL_MAP;

	expect_status(row, rights, send_row(raw, row, row->key),
		      maps && !over("shm") ? -EOPNOTSUPP : row->status);
	assert_int_equal(take_descriptors(raw), maps && over("shm") ? 3 : 0);
	if (row->request.opcode == WIRE_POOL_LIST) {
		assert_int_equal(reply_holds(raw, POOL_NAME), !!(rights & ANY));
		assert_false(reply_holds(raw, FOREIGN_POOL));
	}
	/* The control for check_refused(): a reply can show the value. */
	if (!strcmp(row->name, "get"))
		assert_true(reply_holds(raw, SECRET_VALUE));
}

/* All that a refused request might have changed, or been given. */
struct world {
	struct pmkv_pool_info info;
	uint64_t pools, keys; /* hashes */
	uint64_t puts, gets, erases, bytes_in, bytes_out;
};

static int hash_pool(const char *name, uint64_t size, void *arg)
{
	*(uint64_t *)arg += block_sum(name, strlen(name)) * size;
	return 0;
}

static int hash_entry(const struct pmkv_entry *entry, void *arg)
{
	*(uint64_t *)arg += block_sum(entry->key, entry->key_len) * entry->version;
	return 0;
}

static struct world look(void)
{
	struct pmkv_stats stats = shard_stats();
	struct world world = {
		.info = pool_info(),
		.puts = stats.puts,
		.gets = stats.gets,
		.erases = stats.erases,
		.bytes_in = stats.bytes_in,
		.bytes_out = stats.bytes_out,
	};

	assert_ok(pmkv_pool_list(rig.conn, hash_pool, &world.pools));
	assert_ok(pmkv_iterate(rig.pool, NULL, hash_entry, &world.keys));
	return world;
}

static void ensure_pool(const char *name)
{
	struct pmkv_pool *pool;

	assert_ok(pmkv_pool_create(rig.conn, name, MIB, 0, NULL, &pool));
	assert_ok(pmkv_pool_close(pool));
}

static void set_scene(void)
{
	int rc = pmkv_pool_delete(rig.conn, NEW_POOL);

	assert_true(!rc || rc == -ENOENT);
	ensure_pool(SPARE_POOL);
	assert_ok(pmkv_put(rig.pool, SECRET_KEY, strlen(SECRET_KEY), SECRET_VALUE,
			   strlen(SECRET_VALUE), 0));
	assert_ok(put(rig.pool, "k", 1, 1));
	assert_ok(pmkv_pool_configure(rig.pool, PMKV_SET_ORDERED, 0));
}

static void run_rows(const char *name, unsigned rights)
{
	struct raw *raw = raw_as(name);
	struct world before, after;

	set_scene();
	if (rights & ANY)
		raw_open_pool(raw);
	before = look();
	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		if (row->needs & ~rights)
			check_refused(raw, row, rights);
	}
	after = look();
	assert_memory_equal(&before, &after, sizeof(before));

	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		if (!(row->needs & ~rights))
			check_allowed(raw, row, rights);
	}
	raw_close(raw);
	assert_soon(shard_stats().clients == 1);
}

static void each_set_of_rights_allows_its_rows_and_no_other(void **state)
{
	ensure_pool(FOREIGN_POOL);
	for (unsigned rights = 0; rights <= EVERY_RIGHT; rights++)
		cJSON_AddNumberToObject(allow(nth_key(rights), POOL_NAME "*", rights), "quota_mib",
					64);
	cJSON_AddFalseToObject(allow("unmapped", POOL_NAME, READ), "map");
	rules_apply();

	for (unsigned rights = 0; rights <= EVERY_RIGHT; rights++)
		run_rows(nth_key(rights), rights | (rights ? ANY : 0) | MAP);
	run_rows("unmapped", READ | ANY);
}

static void the_counters_need_a_right_on_every_pool(void **state)
{
	for (unsigned right = READ; right <= CREATE; right *= 2)
		allow(nth_key(100 + right), "*", right);
	rules_apply();
	for (unsigned right = READ; right <= CREATE; right *= 2) {
		struct raw *raw = raw_as(nth_key(100 + right));

		for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
			if (row->needs == WATCH)
				expect_status(row, right, send_row(raw, row, NULL),
					      right & (READ | ADMINISTER) ? 0 : -EACCES);
		}
		raw_close(raw);
	}
}

/* A new request needs a row above. */
static void no_request_lacks_a_row(void **state)
{
	struct raw *raw = raw_as("admin");
	bool has_row[UINT8_MAX + 1] = { 0 };

	raw_open_pool(raw);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		has_row[rows[i].request.opcode] = true;
	for (unsigned opcode = 0; opcode < ARRAY_SIZE(has_row); opcode++) {
		if (has_row[opcode])
			continue;
		raw_call(raw, REQUEST(.opcode = opcode), NULL, NULL);
		if (!reply_holds(raw, "does not know request"))
			fail_msg("opcode %u has no row", opcode);
	}
	raw_close(raw);
}

/* Sends two requests on SECRET_KEY as one batch, and returns the second's status. */
static int run_pair(struct raw *raw, struct wire_request first, struct wire_request second)
{
	size_t len;

	first.flags = WIRE_ATOMIC | WIRE_LINKED;
	second.flags = WIRE_ATOMIC;
	len = raw_encode(raw->outbox, first, SECRET_KEY, NULL);
	len += raw_encode((uint8_t *)raw->outbox + len, second, SECRET_KEY, NULL);
	assert_true(raw_send(raw, raw->outbox, len));
	assert_rc(raw_reply(raw)->status, -ECANCELED);
	assert_int_equal(raw->reply->version | raw->reply->result, 0);
	assert_non_null(raw_reply(raw));
	assert_int_equal(raw->reply->version | raw->reply->result, 0);
	return raw->reply->status;
}

static void one_allowed_operation_does_not_carry_a_batch(void **state)
{
	struct wire_request put = { .opcode = PMKV_OP_PUT }, stat = { .opcode = PMKV_OP_STAT };
	struct wire_request own_put = put;
	struct raw *reader, *writer;
	struct world before, after;

	set_scene();
	allow("batch-reader", POOL_NAME, READ);
	allow("batch-reader", SPARE_POOL, WRITE);
	allow("batch-writer", POOL_NAME, WRITE);
	rules_apply();
	reader = raw_as("batch-reader");
	writer = raw_as("batch-writer");
	raw_open_pool(reader);
	raw_open_pool(writer);
	assert_ok(raw_call(reader, REQUEST(.opcode = WIRE_POOL_OPEN), SPARE_POOL, NULL));
	own_put.handle = reader->reply->result;

	before = look();
	assert_rc(run_pair(reader, stat, put), -EACCES);
	assert_rc(run_pair(writer, put, stat), -EACCES);
	assert_rc(run_pair(reader, own_put, put), -EINVAL);
	after = look();
	assert_memory_equal(&before, &after, sizeof(before));
	raw_close(reader);
	raw_close(writer);
}

int test_matrix(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_set_of_rights_allows_its_rows_and_no_other),
		TEST(the_counters_need_a_right_on_every_pool),
		TEST(no_request_lacks_a_row),
		TEST(one_allowed_operation_does_not_carry_a_batch),
	};

	return cmocka_run_group_tests_name("matrix", tests, NULL, NULL);
}
