// SPDX-License-Identifier: BSD-3-Clause
/*
 * ledger write|check URI FILE
 *
 * "write" overwrites a few keys in turn for ever, and adds a byte to FILE for
 * each write that is acknowledged. "check" verifies the pool against FILE.
 */
#include <fcntl.h>
#include <pmkv/pmkv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEYS	   16U
#define POOL_BYTES (16 << 20)
#define WORDS_MAX  40000U

static uint64_t value[WORDS_MAX], found[WORDS_MAX];

/* Makes the value of write number @n, and returns its length. Every key sees every size. */
static size_t make_value(uint64_t n)
{
	static const size_t words[] = { 2, 40, WORDS_MAX, 1000, 9000 };
	size_t count = words[n % 5];

	for (size_t i = 0; i < count; i++)
		value[i] = n << 32 | i;
	return count * sizeof(*value);
}

static bool keep_writing(struct pmkv_pool *pool, int ledger)
{
	for (uint64_t n = 0;; n++) {
		uint64_t key = n % KEYS;

		if (pmkv_put(pool, &key, sizeof(key), value, make_value(n), 0) ||
		    write(ledger, ".", 1) != 1)
			return false;
	}
}

static bool is_value(uint64_t n, size_t len)
{
	return len == make_value(n) && !memcmp(found, value, len);
}

static bool check(struct pmkv_pool *pool, int ledger)
{
	off_t acknowledged = lseek(ledger, 0, SEEK_END);

	if (acknowledged < KEYS)
		return false;
	for (uint64_t n = acknowledged - KEYS; n < (uint64_t)acknowledged; n++) {
		/* The write that was cut short may have happened. */
		bool replaceable = n + KEYS == (uint64_t)acknowledged;
		uint64_t key = n % KEYS;
		size_t len;

		if (pmkv_get_into(pool, &key, sizeof(key), found, sizeof(found), &len) ||
		    !(is_value(n, len) || (replaceable && is_value(n + KEYS, len)))) {
			fprintf(stderr, "ledger: write %llu is lost\n", (unsigned long long)n);
			return false;
		}
	}
	printf("after %lld acknowledged writes, every key has its last\n", (long long)acknowledged);
	return true;
}

int main(int argc, char **argv)
{
	int ledger = argc == 4 ? open(argv[3], O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
	struct pmkv_conn *conn = NULL;
	struct pmkv_pool *pool = NULL;
	bool ok = ledger >= 0 && !pmkv_connect(argv[2], NULL, &conn) &&
		  !pmkv_pool_create(conn, "ledger", POOL_BYTES, 0, NULL, &pool) &&
		  (strcmp(argv[1], "write") ? check : keep_writing)(pool, ledger);

	if (!ok)
		fprintf(stderr, "ledger: failed; %s\n", pmkv_errmsg(conn));
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return !ok;
}
