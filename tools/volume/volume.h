/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Volumes: thin block devices in a pool, for the nbdkit plugin and pmkvadm.
 * pmkv-volume(5) describes what is stored. Calls return 0 or -errno.
 */
#ifndef VOLUME_VOLUME_H
#define VOLUME_VOLUME_H

#include <pmkv/pmkv.h>
#include <stdbool.h>

#define VOLUME_BLOCK	4096U
#define VOLUME_SIZE_MAX (UINT64_C(1) << 50)
#define VOLUME_NAME_MAX 255U

/* A call gave this, for want of a plugin. An embedded store can be opened again with them. */
#define VOLUME_NO_PLUGIN (-ENOMSG)

struct volume;

struct volume_settings {
	uint64_t size;
	uint64_t history_ns; /* 0 for none */
	bool dedup;
};

/* What a user asks for. Whatever is not given is as the volume has it. */
struct volume_wish {
	struct volume_settings settings; /* a size of 0 is not given */
	bool history_given;
	bool dedup_given;
};

/* Finding a volume. These calls are for one thread, and volume_errmsg() explains them. */

/* All three are borrowed. Returns NULL if there is no memory. */
struct volume *volume_new(struct pmkv_conn *conn, const char *pool, const char *name);

/* Stops serving, closes any views, and lets another writer in. @volume may be NULL. */
void volume_free(struct volume *volume);

const char *volume_errmsg(const struct volume *volume);

/* -ENOENT if there is no such pool or volume; -EINVAL if it is not as @wish says. */
int volume_find(struct volume *volume, const struct volume_wish *wish);

/* Finds it, or makes it if a size is given, and becomes its one writer. Or -EBUSY. */
int volume_claim(struct volume *volume, const struct volume_wish *wish);

const struct volume_settings *volume_settings(const struct volume *volume);

/* Managing a volume that has been found. Those that change it claim it first. */

int volume_list(struct pmkv_pool *pool, int (*visit)(const char *name, void *arg), void *arg);

/* Returns "idle", "served" or "deleting". */
const char *volume_state(const struct volume *volume);

struct volume_usage {
	uint64_t data_bytes;  /* of the volume as it is now, without its holes */
	uint64_t kept_bytes;  /* those, and the blocks that only history needs */
	uint64_t saved_bytes; /* of kept_bytes, those that are stored once for several */
	uint64_t used_bytes;  /* of the pool, indexes included */
};

int volume_usage(struct volume *volume, struct volume_usage *usage);

struct volume_span {
	uint64_t oldest_ns;
	uint64_t changed_ns; /* last */
	uint64_t now_ns;
};

/* The instants that the history holds. */
int volume_span(struct volume *volume, struct volume_span *span);

struct pmkv_cdp_period;

/* As pmkv_cdp_activity(). */
int volume_activity(struct volume *volume, uint64_t start_ns, uint64_t period_ns, size_t count,
		    int (*visit)(const struct pmkv_cdp_period *period, void *arg), void *arg);

/* *@undo_ns receives the last instant before the restore. */
int volume_restore(struct volume *volume, uint64_t time_ns, uint64_t *undo_ns);

/* Changes how long history is kept, and frees what is older. */
int volume_keep(struct volume *volume, uint64_t history_ns);

int volume_delete(struct volume *volume);

/* Serving a volume. */

struct volume_service {
	uint64_t patience_ns; /* for which requests wait for a daemon that has gone */
	void (*log)(const char *text);
	/* Sleeps on a requester's thread. Returns false if the program is ending. */
	bool (*pause)(uint64_t ns);
};

/* Before a fork: stops using the connection, but remains the writer. */
int volume_suspend(struct volume *volume);

/* Goes on with @conn, and starts a thread that keeps the claim and frees old history. */
int volume_serve(struct volume *volume, struct pmkv_conn *conn,
		 const struct volume_service *service);

/* The blocks at one instant. Once it is served, any thread may use these, and failures are logged.
 */
struct view;

/* The present, which only the writer has. */
struct view *view_live(struct volume *volume);

/* A past instant, which stays in the history until it is closed. -ERANGE if it is not there. */
int view_open(struct volume *volume, uint64_t time_ns, struct view **out);
void view_close(struct view *view);

/* Any range of bytes within the volume. A change is durable when it returns. */
int view_read(struct view *view, void *buf, uint64_t len, uint64_t offset);
int view_write(struct view *view, const void *buf, uint64_t len, uint64_t offset);
int view_zero(struct view *view, uint64_t len, uint64_t offset);

/* As view_zero(), but a full pool leaves alone the blocks that are covered only in part. */
int view_trim(struct view *view, uint64_t len, uint64_t offset);

/* Calls @visit, in order, for ranges that hold all but the holes, until it gives other than 0. */
int view_extents(struct view *view, uint64_t len, uint64_t offset,
		 int (*visit)(uint64_t offset, uint64_t len, void *arg), void *arg);

#endif
