// SPDX-License-Identifier: BSD-3-Clause
/*
 * Counts how often it has been given each word, in a table that lives in a file.
 *
 *   cc tally.c $(pkg-config --cflags --libs pmkv-pds) && ./a.out words red green red
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pmkv/pds.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORD_BYTES 32

static void flush(void *arg, const void *addr, size_t len)
{
	size_t before = (uintptr_t)addr % (size_t)sysconf(_SC_PAGESIZE);

	if (msync((char *)addr - before, before + len, MS_SYNC))
		err(1, "msync");
}

static void count(struct pmkv_table *table, const char *word)
{
	char key[WORD_BYTES] = { 0 };
	uint64_t times = 0;
	int rc;

	if (snprintf(key, sizeof(key), "%s", word) >= WORD_BYTES)
		errx(2, "a word has at most %d bytes", WORD_BYTES - 1);
	rc = pmkv_table_get(table, key, &times);
	times++;
	rc = rc ? pmkv_table_insert(table, key, &times) : pmkv_table_update(table, key, &times);
	if (rc)
		errx(1, "%s: %s", word, strerror(-rc));
	printf("%s %" PRIu64 "\n", word, times);
}

int main(int argc, char **argv)
{
	struct pmkv_table_opts opts = { .size = sizeof(opts),
					.key_bytes = WORD_BYTES,
					.value_bytes = sizeof(uint64_t) };
	struct pmkv_region region = { .size = sizeof(region), .flush = flush };
	struct pmkv_table *table;
	int fd, rc;

	if (argc < 3)
		errx(2, "give a file, and some words");
	region.len = pmkv_table_bytes(&opts, 1000);
	fd = open(argv[1], O_RDWR | O_CREAT, 0666);
	if (fd < 0 || flock(fd, LOCK_EX) ||
	    (!lseek(fd, 0, SEEK_END) && (errno = posix_fallocate(fd, 0, (off_t)region.len))))
		err(1, "%s", argv[1]);
	region.len = (size_t)lseek(fd, 0, SEEK_END);
	region.data = mmap(NULL, region.len, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (region.data == MAP_FAILED)
		err(1, "%s", argv[1]);
	rc = pmkv_table_open(&region, &opts, &table);
	if (rc)
		errx(1, "%s holds no table of words: %s", argv[1], strerror(-rc));

	for (int i = 2; i < argc; i++)
		count(table, argv[i]);
	pmkv_table_close(table);
	return 0;
}
