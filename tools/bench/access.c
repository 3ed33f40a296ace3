// SPDX-License-Identifier: BSD-3-Clause
/* What access control and TLS cost: a daemon with --access against one without. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rows.h"

#define PIECES_SCALE (64 / 1e6)

#define SECRET_DIGITS 64

static int write_secret(const char *path, const char *before, const char *secret, const char *after)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int rc = 0;

	if (fd < 0 || dprintf(fd, "%s\"secret\": \"%s\"%s\n", before, secret, after) < 0)
		rc = complain("cannot write %s: %s", path, strerror(errno));
	if (fd >= 0)
		close(fd);
	return rc;
}

int access_prepare(const char *dir, char rules[PATH_MAX], char credentials[PATH_MAX])
{
	char secret[SECRET_DIGITS + 1] = "";

	for (size_t i = 0; i < SECRET_DIGITS; i++)
		secret[i] = "0123456789abcdef"[arc4random_uniform(16)];
	snprintf(rules, PATH_MAX, "%s/access.json", dir);
	snprintf(credentials, PATH_MAX, "%s/credentials.json", dir);
	return write_secret(credentials, "{\"principal\": \"bench\", ", secret, "}")
		       ?: write_secret(rules, "{\"principals\": {\"bench\": {", secret,
				       ", \"quota_mib\": 2097152, \"pools\": {\"pmkv-bench-*\": "
				       "[\"read\", \"write\", \"create\"]}}}}");
}

/* clang-format off */

#define TWINS(name, ...) \
	name##_open = { .subject = &pmkv_subject, __VA_ARGS__ }, \
	name##_guarded = { .subject = &pmkv_subject, .guarded = true, __VA_ARGS__ }

static const struct stage
	TWINS(shm, .no_map = true),
	TWINS(tcp, TCP),
	TWINS(pieces, TCP, .scale = PIECES_SCALE, .value_size = MIB);

#define COST(kind, name, ...) \
	kind(PMKV(name##_guarded, __VA_ARGS__), PMKV(name##_open, __VA_ARGS__)), .against = "open"

static const struct row rows[] = {
	{ "access-put-32", "Local puts as a principal, 32 in flight, against no access control",
	  COST(RATES, shm, PUT(32)), AT_LEAST(0.97) },
	{ "access-get-32", "Gets by message, likewise", COST(RATES, shm, GET(32)), AT_LEAST(0.97) },

	{ "tls-put-1", "Puts over TLS, one at a time, against plain TCP", COST(RATES, tcp, PUT(1)) },
	{ "tls-put-32", "The same, 32 in flight", COST(RATES, tcp, PUT(32)) },
	{ "tls-get-32", "Gets, likewise", COST(RATES, tcp, GET(32)) },
	{ "tls-get-large", "Gets of 1 MiB over TLS, against plain TCP",
	  COST(BANDWIDTHS, pieces, GET(1)) },
};

/* clang-format on */

const struct topic access_topic = { rows, ARRAY_SIZE(rows) };
