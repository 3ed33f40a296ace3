/* SPDX-License-Identifier: BSD-3-Clause */
/* Instants and durations, as people write them. Both are held in nanoseconds. */
#ifndef VOLUME_TIMES_H
#define VOLUME_TIMES_H

#include <stdbool.h>
#include <stdint.h>

/* What the two parsers take, in words. */
#define A_TIME \
	"an RFC 3339 time with its zone, such as 2026-01-31T09:30:00Z or 2026-01-31T10:30:00.5+01:00"
#define A_DURATION "whole numbers with the units s, m, h, d or w, such as 7d or 1h30m, up to 5200w"

struct time_text {
	char text[48];
};

/* A time beyond what 64 bits hold becomes 1 or UINT64_MAX; never 0. */
bool parse_time(const char *text, uint64_t *ns);
bool parse_duration(const char *text, uint64_t *ns);

/* In UTC, to the nanosecond. */
struct time_text time_text(uint64_t ns);
struct time_text duration_text(uint64_t ns);

#endif
