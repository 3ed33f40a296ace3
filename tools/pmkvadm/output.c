/* SPDX-License-Identifier: BSD-3-Clause */
/* Messages, and users' bytes on their way to a terminal. */
#define LIBBSD_NETBSD_VIS 1 /* libbsd insists on a choice between two strnvis() */

#include <bsd/vis.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "adm.h"

#define UNICODE_MAX 0x10ffff

static int output_errno;

void *must(void *allocated)
{
	if (!allocated) {
		progress_clear();
		fputs("pmkvadm: out of memory\n", stderr);
		exit(FAILED);
	}
	return allocated;
}

/* Whether the bytes are UTF-8, with no NUL. */
bool is_text(const void *bytes, size_t len)
{
	mbstate_t state = { 0 };
	size_t step;
	wchar_t code;

	for (size_t at = 0; at < len; at += step) {
		step = mbrtowc(&code, (const char *)bytes + at, len - at, &state);
		if (!step || step > len - at || code > UNICODE_MAX)
			return false;
	}
	return true;
}

static void print_escaped(FILE *out, const void *bytes, size_t len, int flags)
{
	char *shown = must(malloc(4 * len + 1));

	flags |= VIS_CSTYLE | VIS_OCTAL | VIS_NL | VIS_TAB;
	if (!is_text(bytes, len))
		flags |= VIS_NOLOCALE;
	fputs(must(strvisx(shown, bytes, len, flags) < 0 ? NULL : shown), out);
	free(shown);
}

void print_key(FILE *out, const void *key, size_t len)
{
	static int terminal = -1;

	if (terminal < 0)
		terminal = isatty(STDOUT_FILENO);
	if (terminal)
		print_escaped(out, key, len, 0);
	else
		fwrite(key, 1, len, out);
}

/* A message is one line, and is escaped wherever it goes: logs end up on terminals too. */
PRINTF(3, 0) static void say(const void *key, size_t len, const char *fmt, va_list args)
{
	char *text;

	text = must(vasprintf(&text, fmt, args) < 0 ? NULL : text);
	progress_clear();
	fputs("pmkvadm: ", stderr);
	if (key) {
		fputc('\'', stderr);
		print_escaped(stderr, key, len, 0);
		fputs("': ", stderr);
	}
	print_escaped(stderr, text, strlen(text), VIS_NOSLASH);
	fputc('\n', stderr);
	free(text);
}

enum status complain(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	say(NULL, 0, fmt, args);
	va_end(args);
	return FAILED;
}

enum status complain_about(const void *key, size_t len, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	say(key, len, fmt, args);
	va_end(args);
	return FAILED;
}

bool output_failed(void)
{
	if (!output_errno && ferror(stdout))
		output_errno = errno ? errno : EIO;
	return output_errno;
}

enum status finish_output(void)
{
	if (!output_failed() && fclose(stdout))
		output_errno = errno;
	/* A reader that has seen enough, such as head(1), needs no message. */
	if (output_errno && output_errno != EPIPE)
		complain("cannot write to standard output: %s", strerror(output_errno));
	return output_errno ? FAILED : DONE;
}
