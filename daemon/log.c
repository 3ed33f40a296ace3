// SPDX-License-Identifier: BSD-3-Clause
#include "log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

static int last_level = LOG_INFO;

void log_enable_debug(void)
{
	last_level = LOG_DEBUG;
}

void log_line(int level, const char *format, ...)
{
	const char *label = level <= LOG_ERR ? "error: " : level == LOG_WARNING ? "warning: " : "";
	struct error line;
	va_list args;

	if (level > last_level)
		return;
	va_start(args, format);
	vsnprintf(line.text, sizeof(line.text), format, args);
	va_end(args);
	error_set(&line, "%s", line.text); /* makes it safe to show */
	fprintf(stderr, "pmkvd: %s%s\n", label, line.text);
}

void *or_exit(void *allocated)
{
	if (!allocated) {
		log_line(LOG_ERR, "out of memory");
		exit(EXIT_FAILURE);
	}
	return allocated;
}
