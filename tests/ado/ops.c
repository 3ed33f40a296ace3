// SPDX-License-Identifier: BSD-3-Clause
/* Short ways to run operations, and to see what came of them. */
#include <fcntl.h>

#include "suite.h"

#define TEXT_BYTES  (16 * KIB)
#define NOISE_BYTES (4 * MIB)

static char *text_buffer(void)
{
	static char texts[16][TEXT_BYTES];
	static unsigned next;

	return texts[next++ % ARRAY_SIZE(texts)];
}

const char *text(const char *format, ...)
{
	char *buffer = text_buffer();
	va_list args;

	va_start(args, format);
	vsnprintf(buffer, TEXT_BYTES, format, args);
	va_end(args);
	return buffer;
}

const char *slurp(const char *path)
{
	char *buffer = text_buffer();
	int fd = open(path, O_RDONLY);
	size_t len = 0;

	for (ssize_t got; (got = read(fd, buffer + len, TEXT_BYTES - 1 - len)) > 0;)
		len += (size_t)got;
	buffer[len] = '\0';
	if (fd >= 0)
		close(fd);
	return buffer;
}

bool rc_is(int rc, int want)
{
	if (rc != want)
		print_error("got %d (%s), expected %d (%s); last message: %s\n", rc, strerror(-rc),
			    want, strerror(-want), pmkv_errmsg(rig.conn));
	return rc == want;
}

bool keep_waiting(uint64_t since_ns)
{
	usleep(1000);
	return monotonic_ns() - since_ns < PATIENCE_MS * NS_PER_MS;
}

struct pmkv_op plain_op(enum pmkv_opcode opcode, const char *key, const char *value)
{
	return (struct pmkv_op){
		.size = sizeof(struct pmkv_op),
		.opcode = opcode,
		.pool = rig.pool,
		.key = key,
		.key_len = key ? strlen(key) : 0,
		.value = value,
		.value_len = value ? strlen(value) : 0,
	};
}

struct pmkv_op script_op(const char *key, unsigned flags, const char *script)
{
	struct pmkv_op op = plain_op(PMKV_OP_INVOKE, key, NULL);

	op.flags = flags;
	op.request = script;
	op.request_len = strlen(script);
	op.create_len = 8;
	return op;
}

struct pmkv_op value_op(const char *key, unsigned flags, const char *script, const void *value,
			size_t len)
{
	struct pmkv_op op = script_op(key, flags, script);

	op.opcode = PMKV_OP_INVOKE_PUT;
	op.value = value;
	op.value_len = len;
	return op;
}

const char *outcome(struct pmkv_op *op)
{
	struct pmkv_response response = { .size = sizeof(response) };
	char *buffer = text_buffer();
	size_t used = 0;

	if (op->result)
		return strerrorname_np(-op->result);
	snprintf(buffer, TEXT_BYTES, "%s", op->opcode == PMKV_OP_GET ? (char *)op->buf : "");
	while (!pmkv_response_next(op->buf, op->responses_len, &response)) {
		used += (size_t)snprintf(buffer + used, TEXT_BYTES - used, "%s%.*s",
					 used ? " " : "", (int)response.len,
					 (const char *)response.data);
		assert_true(used < TEXT_BYTES);
	}
	pmkv_free(op->buf);
	op->buf = NULL;
	return buffer;
}

const char *run_on(struct pmkv_conn *conn, struct pmkv_op op)
{
	pmkv_run(conn, &op, 1, 0);
	return outcome(&op);
}

static uint64_t requests(struct pmkv_conn *conn)
{
	struct pmkv_stats stats = { .size = sizeof(stats) };

	assert_ok(pmkv_stats(conn, &stats));
	return stats.requests;
}

void submit(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count)
{
	struct pmkv_op *pointers[PMKV_INFLIGHT_OPS_MAX];
	struct pmkv_conn *witness;

	for (size_t i = 0; i < count; i++)
		pointers[i] = &ops[i];
	assert_ok(pmkv_submit(conn, pointers, count, 0));
	if (target.embedded)
		return;
	/* The shard has had several rounds since, and the last served no one else. */
	assert_ok(pmkv_connect(rig.uri, NULL, &witness));
	for (uint64_t before = 0, now; (now = requests(witness)) != before + 1;)
		before = now;
	pmkv_disconnect(witness);
}

void collect(struct pmkv_conn *conn, size_t count)
{
	struct pmkv_op *done[PMKV_INFLIGHT_OPS_MAX];

	for (size_t got; count; count -= got) {
		assert_ok(pmkv_poll(conn, done, count, PATIENCE_MS, &got));
		assert_int_not_equal(got, 0);
	}
}

bool still_waits(struct pmkv_conn *conn)
{
	struct pmkv_op *done;
	size_t got;

	assert_ok(pmkv_poll(conn, &done, 1, 10, &got));
	return !got;
}

pid_t host_pid(void)
{
	long pid = strtol(run_on(rig.conn, script_op(NULL, 0, "pid")), NULL, 10);

	if (pid < 2)
		fail_msg("%s", pmkv_errmsg(rig.conn));
	return (pid_t)pid;
}

bool has_ended(pid_t pid)
{
	const char *stat = slurp(text("/proc/%d/stat", pid));

	return !*stat || strstr(stat, ") Z");
}

uint64_t heap_bytes(void)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	assert_ok(pmkv_pool_info(rig.pool, &info));
	return info.used_bytes - info.index_bytes;
}

const uint8_t *noise(void)
{
	static uint8_t bytes[NOISE_BYTES];

	for (size_t i = bytes[0] ? NOISE_BYTES : 0; i < NOISE_BYTES; i++)
		bytes[i] = (uint8_t)(1 + (i * i / 7 + i / 251) % 255);
	return bytes;
}
