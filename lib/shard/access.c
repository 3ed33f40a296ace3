// SPDX-License-Identifier: BSD-3-Clause
#include "shard/access.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *const right_names[] = { "read", "write", "invoke", "administer", "create", NULL };

struct access *access_new(size_t count)
{
	struct access *access = calloc(1, sizeof(*access) + count * sizeof(*access->principals));

	if (access) {
		access->users = 1;
		access->count = count;
	}
	return access;
}

struct access *access_get(struct access *access)
{
	if (access)
		access->users++;
	return access;
}

void access_put(struct access *access)
{
	if (!access || --access->users)
		return;
	for (size_t i = 0; i < access->count; i++)
		free(access->principals[i].rules);
	explicit_bzero(access->principals, access->count * sizeof(*access->principals));
	free(access);
}

const struct principal *access_secret_holder(const struct access *access, const char *name)
{
	for (size_t i = 0; i < access->count; i++) {
		const struct principal *principal = &access->principals[i];

		if (principal->has_secret && !strcmp(principal->name, name))
			return principal;
	}
	return NULL;
}

static bool is_peer(const struct principal *principal, const struct pv_peer *peer)
{
	switch (peer->proof) {
	case PV_USER:
		return principal->has_user && principal->user == peer->user;
	case PV_SECRET:
		return principal->has_secret && !strcmp(principal->name, peer->name) &&
		       !CRYPTO_memcmp(principal->secret, peer->secret, SECRET_BYTES);
	case PV_CERTIFICATE:
		return *principal->certificate && !strcmp(principal->certificate, peer->name);
	default:
		return false;
	}
}

bool access_admits(const struct access *access, const struct pv_peer *peer,
		   const struct principal **out)
{
	for (size_t i = 0; i < access->count; i++) {
		if (is_peer(&access->principals[i], peer)) {
			*out = &access->principals[i];
			return true;
		}
	}
	/* These two could read the pools' files, and change the rules. */
	if (peer->proof != PV_USER || (peer->user && peer->user != geteuid()))
		return false;
	*out = NULL;
	return true;
}

uint32_t principal_rights(const struct principal *principal, const void *name, size_t len)
{
	uint32_t rights = MAY_CONNECT;

	if (!principal)
		return MAY_ALL;
	for (size_t i = 0; i < principal->rule_count; i++) {
		const struct rule *rule = &principal->rules[i];
		size_t rule_len = strlen(rule->name);

		if (!rule->rights || (rule->prefix ? len < rule_len : len != rule_len) ||
		    memcmp(name, rule->name, rule_len) != 0)
			continue;
		rights |= rule->rights | MAY_USE;
		if (rule->prefix && !rule_len && rule->rights & (MAY_READ | MAY_ADMINISTER))
			rights |= MAY_WATCH;
	}
	return rights & MAY_READ && principal->may_map ? rights | MAY_MAP : rights;
}
