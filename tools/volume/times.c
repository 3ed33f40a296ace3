// SPDX-License-Identifier: BSD-3-Clause
#include "times.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NS_PER_S       UINT64_C(1000000000)
#define DAY_S	       UINT64_C(86400)
#define DURATION_MAX_S (DAY_S * 7 * 5200)

static const char unit_letters[] = "wdhms";
static const uint64_t unit_seconds[] = { 7 * DAY_S, DAY_S, 3600, 60, 1 };

/* strptime() has no conversion for a fraction of a second. */
static const char *read_fraction(const char *text, uint64_t *ns)
{
	uint64_t worth = NS_PER_S;

	*ns = 0;
	if (text[0] != '.' || !isdigit((unsigned char)text[1]))
		return text;
	for (text++; isdigit((unsigned char)*text); text++) {
		worth /= 10;
		*ns += worth * (uint64_t)(*text - '0');
	}
	return text;
}

bool parse_time(const char *text, uint64_t *ns)
{
	struct tm date = { 0 };
	struct tm clock = { 0 };
	const char *rest = strptime(text, "%F", &date);
	int day = date.tm_mday;
	time_t seconds = timegm(&date);

	/* timegm() turns a day that the month lacks into one of the next month. */
	if (!rest || date.tm_mday != day || !*rest || !strchr("Tt ", *rest))
		return false;
	rest = strptime(rest + 1, "%T", &clock);
	if (!rest)
		return false;
	rest = read_fraction(rest, ns);
	rest = strptime(strcmp(rest, "z") ? rest : "Z", "%z", &clock);
	if (!rest || *rest)
		return false;
	seconds += clock.tm_hour * 3600L + clock.tm_min * 60L + clock.tm_sec - clock.tm_gmtoff;

	/* Clamp to the range of versions, in which 0 would mean no bound. */
	if (seconds < 0 || (!seconds && !*ns))
		*ns = 1;
	else if ((uint64_t)seconds >= UINT64_MAX / NS_PER_S)
		*ns = UINT64_MAX;
	else
		*ns += (uint64_t)seconds * NS_PER_S;
	return true;
}

bool parse_duration(const char *text, uint64_t *ns)
{
	uint64_t seconds = 0;

	/* Any other number needs its unit: a wrong guess would lose history. */
	if (!strcmp(text, "0"))
		text = "0s";
	do {
		const char *unit;
		uint64_t number;
		char *rest;

		if (!isdigit((unsigned char)*text))
			return false;
		number = strtoull(text, &rest, 10);
		rest += strspn(rest, " ");
		/* Nor is M taken for minutes, since it may mean months. */
		unit = *rest && *rest != 'M' ? strchr(unit_letters, tolower((unsigned char)*rest))
					     : NULL;
		if (!unit || number > DURATION_MAX_S)
			return false;
		seconds += number * unit_seconds[unit - unit_letters];
		if (seconds > DURATION_MAX_S)
			return false;
		text = rest + 1 + strspn(rest + 1, " ");
	} while (*text);
	*ns = seconds * NS_PER_S;
	return true;
}

struct time_text time_text(uint64_t ns)
{
	time_t seconds = (time_t)(ns / NS_PER_S);
	struct time_text out;
	struct tm utc;
	size_t len = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &utc));

	snprintf(out.text + len, sizeof(out.text) - len, ".%09" PRIu64 "Z", ns % NS_PER_S);
	return out;
}

struct time_text duration_text(uint64_t ns)
{
	struct time_text out = { "0" };
	uint64_t seconds = ns / NS_PER_S;
	size_t len = 0;

	/* From days down. */
	for (size_t i = 1; seconds; seconds %= unit_seconds[i++]) {
		if (seconds >= unit_seconds[i])
			len += (size_t)snprintf(out.text + len, sizeof(out.text) - len,
						"%" PRIu64 "%c", seconds / unit_seconds[i],
						unit_letters[i]);
	}
	return out;
}
