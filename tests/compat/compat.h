/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef COMPAT_H
#define COMPAT_H

#include <err.h>
#include <inttypes.h>
#include <pmkv/pmkv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* For the words of a failure; may be NULL. */
static struct pmkv_conn *conn;

static inline void demand(int rc, int wanted, const char *call)
{
	if (rc != wanted)
		errx(1, "%s gave %d (%s): %s", call, rc, strerror(-rc), pmkv_errmsg(conn));
}

#define GIVES(wanted, call) demand(call, wanted, #call)
#define MUST(call)	    demand(call, 0, #call)

/* Bytes that compress well, and differ in each KiB and with each seed. Valid until the next call.
 */
static inline const uint8_t *pattern(unsigned seed)
{
	static uint8_t bytes[256 * 1024];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)(seed + i % 7 + i / 1024);
	return bytes;
}

#endif
