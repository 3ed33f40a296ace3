// SPDX-License-Identifier: BSD-3-Clause
/* Messages, pinning and memory. */
#include <ctype.h>
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "bench.h"

#define MESSAGE_BYTES 2048

atomic_int interrupted;

int complain(const char *format, ...)
{
	char text[MESSAGE_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	/* Paths and other programs' output must not drive the terminal. */
	for (char *at = text; *at; at++)
		if (iscntrl((unsigned char)*at))
			*at = '?';
	fprintf(stderr, "pmkv-bench: %s\n", text);
	return -1;
}

int pin_to_cores(int core, int other)
{
	cpu_set_t set;

	if (core == ANY_CORE)
		return 0;
	CPU_ZERO(&set);
	CPU_SET(core, &set);
	CPU_SET(other, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		return complain("cannot run on core %d: %s; choose one that is online and allowed",
				core, strerror(errno));
	return 0;
}

void *region_alloc(size_t len)
{
	void *addr = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (addr == MAP_FAILED) {
		complain("cannot allocate %zu MiB: %s; lower the sizes", len / MIB,
			 strerror(errno));
		return NULL;
	}
	madvise(addr, len, MADV_HUGEPAGE);
	/* Otherwise each start of a program would leave a fault in every page. */
	madvise(addr, len, MADV_DONTFORK);
	return memset(addr, 0, len);
}

void region_free(void *addr, size_t len)
{
	if (addr)
		munmap(addr, len);
}

int json_write(FILE *file, const cJSON *json)
{
	char *text = cJSON_Print(json);

	if (!text)
		return complain("out of memory");
	fprintf(file, "%s\n", text);
	cJSON_free(text);
	return 0;
}
