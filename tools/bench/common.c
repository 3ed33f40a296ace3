// SPDX-License-Identifier: BSD-3-Clause
/* Messages, pinning, and the parts that every report has. */
#include <ctype.h>
#include <errno.h>
#include <pmkv/pmkv.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "bench.h"

#define MESSAGE_BYTES 2048

volatile sig_atomic_t interrupted;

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

int pin_to_core(int core)
{
	cpu_set_t set;

	if (core == ANY_CORE)
		return 0;
	CPU_ZERO(&set);
	CPU_SET(core, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		return complain("cannot run on core %d: %s; choose one that is online and allowed",
				core, strerror(errno));
	return 0;
}

cJSON *report_create(const struct options *options)
{
	cJSON *report = cJSON_CreateObject();

	cJSON_AddStringToObject(report, "version", pmkv_version());
	cJSON_AddNumberToObject(report, "keys", (double)options->keys);
	cJSON_AddNumberToObject(report, "key_size", (double)options->key_size);
	cJSON_AddNumberToObject(report, "value_size", (double)options->value_size);
	cJSON_AddNumberToObject(report, "depth", (double)options->depth);
	return report;
}

int report_print(cJSON *report)
{
	char *text = cJSON_Print(report);

	cJSON_Delete(report);
	if (!text)
		return complain("out of memory");
	puts(text);
	cJSON_free(text);
	return 0;
}

void print_workload(const struct options *options)
{
	printf("%zu keys of %zu bytes, values of %zu bytes, %zu in flight\n", options->keys,
	       options->key_size, options->value_size, options->depth);
}
