// SPDX-License-Identifier: BSD-3-Clause
#include "fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/base.h"
#include "base/hash.h"

#define SALTS 4096U

/* An input may ask for any size of pool. */
#define FILE_MAX_BYTES (4 * MIB)

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *folder;
static int report_fd;

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	struct rlimit limit = { FILE_MAX_BYTES, FILE_MAX_BYTES };

	/* libFuzzer is about to silence the product's own messages. */
	report_fd = dup(STDERR_FILENO);
	folder = getenv("PMKV_FUZZ_SCRATCH");
	require(folder && "start it with tests/fuzz/run");
	require(!setrlimit(RLIMIT_FSIZE, &limit));
	fuzz_setup();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz_one((struct input){ data, size });
	return 0;
}

void broken(const char *file, int line, const char *claim)
{
	dprintf(report_fd, "ERROR: %s:%d: does not hold: %s\n", file, line, claim);
	abort();
}

bool take(struct input *input, void *to, size_t len)
{
	size_t part = MIN(len, input->left);
	bool any = input->left;

	memset(mempcpy(to, input->at, part), 0, len - part);
	input->at += part;
	input->left -= part;
	return any;
}

const char *scratch(const char *name)
{
	static char paths[4][PATH_MAX];
	static unsigned next;
	char *path = paths[next++ % ARRAY_SIZE(paths)];

	snprintf(path, PATH_MAX, "%s/%s", folder, name);
	return path;
}

void file_store(const char *path, const void *bytes, size_t len)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	require(fd >= 0 && write(fd, bytes, len) == (ssize_t)len && !ftruncate(fd, (off_t)len));
	close(fd);
}

size_t file_fetch(const char *path, void *bytes, size_t room)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t len = read(fd, bytes, room);

	require(len >= 0 && lseek(fd, 0, SEEK_END) == len);
	close(fd);
	return (size_t)len;
}

void seed_save(const void *bytes, size_t len)
{
	static unsigned count;
	char name[32];

	snprintf(name, sizeof(name), "seeds/%u", count++);
	file_store(scratch(name), bytes, len);
}

const uint8_t *noise(uint32_t salt)
{
	static uint64_t words[(NOISE_BYTES + SALTS) / sizeof(uint64_t)];
	static uint64_t made;

	for (; made < ARRAY_SIZE(words); made++)
		words[made] = hash64(&made, sizeof(made), 0);
	return (const uint8_t *)words + salt % SALTS;
}

bool is_message(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if ((uint8_t)text[i] < ' ' || text[i] == '\177')
			return false;
	return len;
}
