/* SPDX-License-Identifier: BSD-3-Clause */
/* The options, and how their values are read. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "adm.h"
#include "volume/times.h"

#define TIMEOUT_MAX_S 1000000

/* Returns what follows the number, or NULL. Alone, strtoull() would take a minus sign. */
static const char *read_decimal(const char *text, uint64_t *out)
{
	char *rest;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*out = strtoull(text, &rest, 10);
	return errno ? NULL : rest;
}

static bool parse_number(const char *text, uint64_t *out)
{
	const char *rest = read_decimal(text, out);

	return rest && !*rest;
}

/* Not expand_number(3), which reads 010M as octal and ignores what follows the unit. */
static bool parse_size(const char *text, uint64_t *out)
{
	static const char prefixes[] = "KMGT";
	const char *unit = read_decimal(text, out);
	const char *prefix;
	unsigned shift = 0;

	if (!unit)
		return false;
	unit += strspn(unit, " ");
	prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
	if (prefix) {
		shift = 10 * (unsigned)(prefix - prefixes + 1);
		unit += strcasecmp(unit + 1, "iB") ? 1 : 2;
	}
	if ((*unit && strcasecmp(unit, "B") != 0) || !*out || *out > PMKV_POOL_MAX >> shift)
		return false;
	*out <<= shift;
	return true;
}

static bool parse_switch(const char *text, uint64_t *out)
{
	*out = !strcasecmp(text, "on");
	return *out || !strcasecmp(text, "off");
}

static bool parse_timeout(const char *text, uint64_t *ms)
{
	char *rest;
	double seconds = strtod(text, &rest);

	if (*rest || !(seconds >= 0.001 && seconds <= TIMEOUT_MAX_S))
		return false;
	*ms = (uint64_t)(seconds * 1000);
	return true;
}

/* clang-format off */
const struct option_spec option_specs[OPT_COUNT] = {
	[OPT_SIZE] = { "size", 0, "SIZE", "the pool's whole size, such as 64M or 1GiB",
		       parse_size, "a whole number and a unit, such as 64M or 1GiB, from 1 byte to 2T" },
	[OPT_EXPECTED_COUNT] = { "expected-count", 0, "N", "size the index for this many keys",
				 parse_number, "a whole number of keys" },
	[OPT_REPLICAS] = { "replicas", 0, "N", "in a cluster: keep this many copies, from 1 to 3",
			   parse_number, "1, 2 or 3" },
	[OPT_MINIMUM] = { "minimum", 0, "N", "and work on as long as this many are left",
			  parse_number, "1, 2 or 3" },
	[OPT_PARTITIONS] = { "partitions", 0, "N", "and divide the keys into this many parts",
			     parse_number, "a whole number from 1 to 4096" },
	[OPT_ORDERED] = { "ordered", 0, "on|off", "build or free the ordered index that find uses",
			  parse_switch, "on or off" },
	[OPT_EXCL] = { "excl", 0, NULL, "fail if it exists already" },
	[OPT_IF_VERSION] = { "if-version", 0, "VERSION", "fail unless the key is at this version",
			     parse_number, "a version as 'pmkvadm stat' shows it" },
	[OPT_PREFIX] = { "prefix", 0, "TEXT", "only keys that start with TEXT" },
	[OPT_REGEX] = { "regex", 0, "PATTERN", "only keys in which this PCRE2 pattern matches" },
	[OPT_EXACT] = { "exact", 0, "KEY", "only this key" },
	[OPT_SINCE] = { "since", 0, "TIME", "only what was written at or after this RFC 3339 time",
			parse_time, A_TIME },
	[OPT_UNTIL] = { "until", 0, "TIME", "only what was written at or before this RFC 3339 time",
			parse_time, A_TIME },
	[OPT_NULL] = { "null", '0', NULL, "end each item with NUL, not a newline" },
	[OPT_FORCE] = { "force", 0, NULL, "give up what a device holds, or salvage doubtful keys" },
	[OPT_KEYS_ONLY] = { "keys-only", 0, NULL, "go on without plugins' allocations" },
	[OPT_CREATE] = { "create", 0, NULL, "make the key, empty, if it is missing" },
	[OPT_CREATE_SIZE] = { "create-size", 0, "SIZE", "likewise, with this many zeros",
			      parse_size, "a whole number and a unit, such as 4K, from 1 byte to 2G" },
	[OPT_SHARED] = { "shared", 0, NULL, "only read, so that gets of the key go on" },
	[OPT_VALUE] = { "value", 0, "FILE", "put FILE first; - is standard input" },
	[OPT_DETACHED] = { "detached", 0, NULL, "hand that value to the plugins instead" },
	[OPT_LINES] = { "lines", 0, NULL, "end each response with a newline" },
	[OPT_PLUGIN] = { "plugin", 0, "NAME", "run this in a file: store; may be repeated" },
	[OPT_PARAM] = { "param", 0, "NAME=VALUE", "give them a parameter; may be repeated" },
	[OPT_URI] = { "uri", 'u', "URI", "file:DIR, shm:SOCKET, or tcp: or verbs://HOST:PORT" },
	[OPT_CREDENTIALS] = { "credentials", 0, "FILE", "connect as this principal ($PMKV_CREDENTIALS)" },
	[OPT_JSON] = { "json", 0, NULL, "report in JSON" },
	[OPT_TIMEOUT] = { "timeout", 0, "SECONDS", "give up on a silent daemon after this long (30)",
			  parse_timeout, "a number of seconds from 0.001 to 1000000" },
	[OPT_HELP] = { "help", 'h', NULL, "show help, for the command if one is given" },
	[OPT_VERSION] = { "version", 0, NULL, "show the version" },
};
/* clang-format on */
