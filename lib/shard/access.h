/* SPDX-License-Identifier: BSD-3-Clause */
/* Who may do what. Once built, a table never changes, so threads share it. */
#ifndef SHARD_ACCESS_H
#define SHARD_ACCESS_H

#include <pmkv/pmkv.h>
#include <stdatomic.h>

#include "provider.h"

enum right {
	/* On a pool, as the access file gives them. */
	MAY_READ = 1,
	MAY_WRITE = 2,
	MAY_INVOKE = 4,
	MAY_ADMINISTER = 8,
	MAY_CREATE = 16,
	/* These follow from those. */
	MAY_USE = 32,	   /* any right on the pool */
	MAY_MAP = 64,	   /* read, unless the principal is denied mappings */
	MAY_WATCH = 128,   /* read or administer on every pool, so on the shard's counters */
	MAY_CONNECT = 256, /* everyone who was let in */
	MAY_ALL = 511,
};

/* The names of the first five, in that order, and then NULL. */
extern const char *const right_names[];

struct rule {
	char name[PMKV_NAME_MAX + 1];
	bool prefix; /* it covers every pool whose name starts so */
	uint32_t rights;
};

struct principal {
	char name[PRINCIPAL_NAME_MAX + 1];
	char certificate[PRINCIPAL_NAME_MAX + 1]; /* the common name that it goes by, or "" */
	bool has_secret;
	bool has_user;
	bool may_map;
	uint8_t secret[SECRET_BYTES];
	uid_t user;
	uint32_t connections_max;
	uint64_t quota_bytes;
	size_t rule_count;
	struct rule *rules; /* from malloc() */
};

struct access {
	atomic_uint users;
	size_t count;
	struct principal principals[];
};

/* Has @count zeroed principals and one user; or is NULL. */
struct access *access_new(size_t count);

/* Add and drop a user; the last frees it. Both take NULL. */
struct access *access_get(struct access *access);
void access_put(struct access *access);

/* NULL unless a principal of that name has a secret. */
const struct principal *access_secret_holder(const struct access *access, const char *name);

/* False if @peer is not to be let in. *@out is NULL for one who may do everything. */
bool access_admits(const struct access *access, const struct pv_peer *peer,
		   const struct principal **out);

/* On the pool of that name. @principal may be NULL, as above. */
uint32_t principal_rights(const struct principal *principal, const void *name, size_t len);

#endif
