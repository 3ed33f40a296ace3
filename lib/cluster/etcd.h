/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * etcd, through its JSON gateway. Keys are relative to one group's prefix, and values
 * are JSON. -EHOSTUNREACH means that no member answered, so a change may have happened.
 */
#ifndef CLUSTER_ETCD_H
#define CLUSTER_ETCD_H

#include <cjson/cJSON.h>
#include <pmkv/cluster.h>

#include "base/base.h"
#include "base/error.h"

#define ETCD_KEY_SIZE	  320U
#define ETCD_TXN_MAX	  4U /* conditions, and changes */
#define ETCD_REVISION_MAX (INT64_MAX - 1)

struct etcd;

/* Later failures are described in @err too. It sends nothing yet. */
int etcd_open(const char *uri, const struct pmkv_cluster_opts *opts, struct error *err,
	      struct etcd **out);
void etcd_close(struct etcd *etcd);

/* Whether text may name a node or a group; if not, says why. */
int etcd_check_name(const char *what, const char *name, struct error *err);

/* Of the whole store, as of the last answer. */
uint64_t etcd_revision(const struct etcd *etcd);

struct etcd_entry {
	const char *key;
	const cJSON *value; /* NULL if it is not JSON */
	uint64_t created;   /* revisions */
	uint64_t modified;
};

typedef int etcd_visit_fn(const struct etcd_entry *entry, void *arg);

/*
 * Visits @key; or, if it ends in '/', all that start with it and were modified at revision
 * @since or later, as of one instant. They come by key; with @since, by revision.
 */
int etcd_get(struct etcd *etcd, const char *key, uint64_t since, etcd_visit_fn *visit, void *arg);

/* A condition whose key ends in '/' holds if nothing under that is newer than the revision. */
struct etcd_txn {
	struct {
		const char *key;   /* NULL after the last */
		bool created;	   /* compare the revision that made it, not the latest */
		uint64_t revision; /* 0 if it must be missing */
	} conditions[ETCD_TXN_MAX];
	struct {
		const char *key;   /* likewise; to erase, it may end in '/' */
		const char *value; /* NULL to erase */
		uint64_t lease;
	} changes[ETCD_TXN_MAX];
};

/* -EAGAIN if a condition fails. */
int etcd_commit(struct etcd *etcd, const struct etcd_txn *txn);

int etcd_lease_grant(struct etcd *etcd, uint32_t seconds, uint64_t *lease);
int etcd_lease_renew(struct etcd *etcd, uint64_t lease); /* -ENOENT if it has run out */
int etcd_lease_revoke(struct etcd *etcd, uint64_t lease);

/* Both allocate, and give NULL on failure. Decoded bytes are followed by a zero. */
char *base64_encode(const void *bytes, size_t len);
char *base64_decode(const char *text, size_t *len);

static inline const cJSON *member_of(const cJSON *object, const char *name)
{
	return cJSON_GetObjectItemCaseSensitive(object, name);
}

static inline const char *text_of(const cJSON *object, const char *name)
{
	return cJSON_GetStringValue(member_of(object, name));
}

#endif
