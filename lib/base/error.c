// SPDX-License-Identifier: BSD-3-Clause
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, const char *format, ...)
{
	struct error next; /* an argument may be the old text */
	va_list args;

	va_start(args, format);
	vsnprintf(next.text, sizeof(next.text), format, args);
	va_end(args);

	for (char *at = next.text; *at; at++) {
		if ((unsigned char)*at < ' ' || *at == '\x7f')
			*at = '?';
	}
	memcpy(err->text, next.text, strlen(next.text) + 1);
}
