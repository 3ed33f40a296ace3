// SPDX-License-Identifier: BSD-3-Clause
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/base.h"

/* An input may ask for any size of pool. */
#define FILE_MAX_BYTES (4 * MIB)

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int report_fd;

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	struct rlimit limit = { FILE_MAX_BYTES, FILE_MAX_BYTES };

	/* libFuzzer is about to silence the product's own messages. */
	report_fd = dup(STDERR_FILENO);
	scratch_folder = getenv("PMKV_FUZZ_SCRATCH");
	require(scratch_folder && "start it with tests/fuzz/run");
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

void seed_save(const void *bytes, size_t len)
{
	static unsigned count;
	char name[32];

	snprintf(name, sizeof(name), "seeds/%u", count++);
	file_store(scratch(name), bytes, len);
}

bool is_message(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if ((uint8_t)text[i] < ' ' || text[i] == '\177')
			return false;
	return len;
}
