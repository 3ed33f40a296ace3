// SPDX-License-Identifier: BSD-3-Clause
/* Files and bytes to work with; it needs no libFuzzer. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/base.h"
#include "base/hash.h"
#include "fuzz.h"

#define SALTS 4096U

const char *scratch_folder;

const char *scratch(const char *name)
{
	static char paths[4][PATH_MAX];
	static unsigned next;
	char *path = paths[next++ % ARRAY_SIZE(paths)];

	snprintf(path, PATH_MAX, "%s/%s", scratch_folder, name);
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

const uint8_t *noise(uint32_t salt)
{
	static uint64_t words[(NOISE_BYTES + SALTS) / sizeof(uint64_t)];
	static uint64_t made;

	for (; made < ARRAY_SIZE(words); made++)
		words[made] = hash64(&made, sizeof(made), 0);
	return (const uint8_t *)words + salt % SALTS;
}
