// SPDX-License-Identifier: BSD-3-Clause
/* Each piece in the tier has a summary and the records after it, so it answers queries alone. */
#include "tier.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#define TIER_PARAM	  "cdp.tier="
#define POOL_PARAM	  "cdp.tier_pool="
#define CREDENTIALS_PARAM "cdp.tier_credentials="
#define DIRECTORY	  "directory"
#define PARTIAL		  "cdp.partial"

#define LABEL_MAX  160U	 /* of a name, the part that spells the key */
#define TIMEOUT_MS 2000U /* well within the time limit of a call */

int tier_configure(struct tier *tier, struct pmkv_call *call)
{
	for (const char *const *param = call->params; *param; param++) {
		if (!strncmp(*param, TIER_PARAM, strlen(TIER_PARAM)))
			tier->uri = *param + strlen(TIER_PARAM);
		else if (!strncmp(*param, POOL_PARAM, strlen(POOL_PARAM)))
			tier->pool = *param + strlen(POOL_PARAM);
		else if (!strncmp(*param, CREDENTIALS_PARAM, strlen(CREDENTIALS_PARAM)))
			tier->credentials = *param + strlen(CREDENTIALS_PARAM);
		else if (!strncmp(*param, "cdp.", strlen("cdp.")))
			return call->ops->fail(
				call, -EINVAL,
				"%s: the parameters are cdp.tier, cdp.tier_pool and cdp.tier_credentials",
				*param);
	}
	if (!tier->pool && !tier->credentials && (!tier->uri || !strcmp(tier->uri, DIRECTORY)))
		return 0;
	if (tier->pool && tier->uri && strstr(tier->uri, "://"))
		return 0;
	return call->ops->fail(call, -EINVAL,
			       "set cdp.tier to \"" DIRECTORY
			       "\"; or to a tcp:// or verbs:// address, and cdp.tier_pool too");
}

/* Any key gives a name that is safe in a path, and that no other key gives. */
static void piece_name(char name[NAME_MAX], const uint8_t *key, size_t key_len, uint64_t from_ns,
		       uint64_t until_ns)
{
	size_t i, len = 0;

	for (i = 0; i < key_len && len < LABEL_MAX; i++) {
		if (isalnum(key[i]) || key[i] == '_')
			name[len++] = (char)key[i];
		else
			len += (size_t)snprintf(name + len, NAME_MAX - len, "%%%02X", key[i]);
	}
	if (i < key_len)
		len += (size_t)snprintf(name + len, NAME_MAX - len, "~%016" PRIx64,
					XXH3_64bits(key, key_len));
	snprintf(name + len, NAME_MAX - len, "@%019" PRIu64 "-%019" PRIu64 ".cdp", from_ns,
		 until_ns);
}

static int write_synced(int folder, const uint8_t *data, size_t len)
{
	int fd = openat(folder, PARTIAL, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int rc = fd < 0 ? -errno : 0;

	while (!rc && len) {
		ssize_t done = write(fd, data, len);

		if (done < 0) {
			rc = -errno;
			break;
		}
		data += done;
		len -= (size_t)done;
	}
	if (!rc && fsync(fd))
		rc = -errno;
	if (fd >= 0)
		close(fd);
	return rc;
}

/* Both the log and the call get the words, since it may be the thread's call or a client's. */
static int tier_fail(const struct index *index, int rc, const char *why, const char *cure)
{
	char text[512];

	snprintf(text, sizeof(text), "aged quanta are kept, since the tier fails: %s; %s", why,
		 cure);
	index->call->ops->log(index->call, LOG_WARNING, "cdp: %s", text);
	return refuse(index, rc, "%s", text);
}

/* The host's working directory is the pool's folder, if it has one. */
static int put_file(const struct index *index, const char *name, const void *data, size_t len)
{
	int folder = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int rc = folder < 0 ? -errno : write_synced(folder, data, len);

	if (!rc && (renameat(folder, PARTIAL, folder, name) || fsync(folder)))
		rc = -errno;
	if (folder >= 0)
		close(folder);
	return rc ? tier_fail(index, -EIO, strerror(-rc), "it needs ado_directory, and room there")
		  : 0;
}

static int put_value(const struct tier *tier, const struct index *index, const char *name,
		     const void *data, size_t len)
{
	struct pmkv_connect_opts opts = { .size = sizeof(opts),
					  .timeout_ms = TIMEOUT_MS,
					  .credentials = tier->credentials };
	char key[PMKV_NAME_MAX + 1 + NAME_MAX];
	struct pmkv_conn *conn = NULL;
	struct pmkv_pool *pool = NULL;
	int rc =
		pmkv_connect(tier->uri, &opts, &conn) ?: pmkv_pool_open(conn, tier->pool, 0, &pool);

	snprintf(key, sizeof(key), "%s/%s", index->call->pool_name, name);
	rc = rc ?: pmkv_put(pool, key, strlen(key), data, len, 0);
	if (rc)
		rc = tier_fail(
			index, -EIO, pmkv_errmsg(conn),
			"it needs ado_network, a pool with room, and cdp.tier_credentials if its daemon has access control");
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return rc;
}

/* Returns the piece, for free(), with only as many records as lead to the first restore. */
static int piece_make(struct index *index, const struct summary *summary, uint64_t end,
		      struct piece **out, struct record **last)
{
	struct piece head = { PIECE_MAGIC, summary_bytes(summary), 0, 0 };
	struct runs none = { 0 };
	uint64_t position = summary->position;
	struct summary *copy;
	int rc = log_read(index, &position, end, (struct window){ 0 }, &none);

	if (rc)
		return rc;
	end = MIN(end, position + 1);
	head.records = end - summary->position;
	head.sum = sum_of(&head, 0);
	*out = malloc(sizeof(head) + head.summary_bytes + head.records * sizeof(struct record));
	if (!*out)
		return -ENOMEM;
	**out = head;
	copy = memcpy(*out + 1, summary, head.summary_bytes);
	if (!copy->position) {
		copy->time_ns = index->root->created_ns;
		copy->sum = summary_sum(copy);
	}
	*last = (struct record *)((uint8_t *)copy + head.summary_bytes) + head.records - 1;
	return log_copy(index, summary->position, end, *last + 1 - head.records);
}

int tier_copy(const struct tier *tier, struct index *index, const void *key, size_t key_len,
	      const struct summary *summary, uint64_t end)
{
	int rc = tier->uri ? 0 : tier_fail(index, -EIO, "there is none", "set cdp.tier");

	while (!rc) {
		uint64_t from_ns = summary->position ? summary->time_ns : index->root->created_ns;
		uint64_t position = summary->position;
		struct piece *piece = NULL;
		struct record *last = NULL;
		char name[NAME_MAX];

		rc = piece_make(index, summary, end, &piece, &last);
		/* One update can fill a piece, which then has no instant of its own. */
		if (!rc && last->time_ns > from_ns) {
			size_t len = (size_t)((uint8_t *)(last + 1) - (uint8_t *)piece);

			piece_name(name, key, key_len, from_ns, last->time_ns);
			rc = tier->pool ? put_value(tier, index, name, piece, len)
					: put_file(index, name, piece, len);
		}
		position += rc ? 0 : piece->records;
		free(piece);
		if (rc || position == end)
			break;
		rc = summary_restored(index, position, &summary) ? -EUCLEAN : 0;
	}
	return rc;
}
