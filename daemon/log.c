// SPDX-License-Identifier: BSD-3-Clause
#include "log.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

const char *const log_levels[] = { "error", "warning", "info", "debug", NULL };

static int last_level = LOG_INFO;
static bool to_journal;

/* systemd names the stream that leads to its journal, for a child may have been given another. */
static bool stderr_is_journal(void)
{
	const char *named = getenv("JOURNAL_STREAM");
	char ours[sizeof("18446744073709551615:18446744073709551615")];
	struct stat st;

	if (!named || fstat(STDERR_FILENO, &st))
		return false;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
	return !strcmp(named, ours);
}

void log_set_level(const char *name)
{
	static const int levels[] = { LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

	for (size_t i = 0; log_levels[i]; i++) {
		if (!strcmp(name, log_levels[i]))
			last_level = levels[i];
	}
	to_journal = stderr_is_journal();
}

static const char *label_of(int level)
{
	if (level <= LOG_WARNING)
		return level == LOG_WARNING ? "warning: " : "error: ";
	return level == LOG_DEBUG ? "debug: " : "";
}

void log_line(int level, const char *format, ...)
{
	struct error line;
	va_list args;

	if (level > last_level)
		return;
	va_start(args, format);
	vsnprintf(line.text, sizeof(line.text), format, args);
	va_end(args);
	error_set(&line, "%s", line.text); /* makes it safe to show */
	if (to_journal)
		fprintf(stderr, "<%d>%s\n", level, line.text);
	else
		fprintf(stderr, "pmkvd: %s%s\n", label_of(level), line.text);
}

void *or_exit(void *allocated)
{
	if (!allocated) {
		log_line(LOG_ERR, "out of memory");
		exit(EXIT_FAILURE);
	}
	return allocated;
}
