/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The interface of a plugin: a shared object that computes on a pool in place,
 * inside the sandboxed pmkv-ado. pmkv-plugin(7) describes it.
 *
 * A plugin defines pmkv_plugin, and reaches its host through the table in each
 * call, so it links with nothing. Structs only ever grow at their end: check
 * its size before using a field or a callback that an older host may lack.
 */
#ifndef PMKV_PLUGIN_H
#define PMKV_PLUGIN_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_PLUGIN_VERSION 1U

#define PMKV_LOCKS_MAX	      256U /* keys that one call has open, beside its own */
#define PMKV_THREAD_CALLS_MAX 15U  /* begun and not ended, by all the plugins of a pool */

/*
 * For open(): the value is writable and stays where it is, for clients cannot
 * change the key. But gets and invocations go on, so the plugin must order its
 * own threads, and nothing can resize or erase the key (-EBUSY).
 */
#define PMKV_KEEP (1U << 8)

/* From invoke(): the call has succeeded, and later plugins are not to see it. */
#define PMKV_HANDLED 1

/*
 * A locked value. A writable one is aligned to 64 bytes and is raw from then on:
 * it has no checksum. Once unlocked it may move, so never store its address.
 */
struct pmkv_value {
	uint32_t size;
	uint32_t flags; /* PMKV_SHARED: read it only. PMKV_CREATE: the key was missing. */
	void *data;	/* NULL if there is no value */
	size_t len;
	uint64_t version;     /* when it was locked; calls queued ahead may have raised it since */
	uint64_t lock;	      /* the host's */
	uint64_t reserved[2]; /* it lies within struct pmkv_call, so it cannot grow */
};

/*
 * Pool memory that has a name instead of a key: an owner, and an id that the
 * plugin chooses. It is aligned to 64 bytes, and its offset from the pool's base
 * never changes. It is freed when its owner is erased or replaced by a put.
 */
struct pmkv_allocation {
	uint32_t size;
	uint32_t reserved;
	uint64_t id;
	void *data;
	size_t len;
};

/* An element of the vector that references() makes. */
struct pmkv_reference {
	uint32_t size; /* also the distance to the next */
	uint32_t reserved;
	const void *key;
	size_t key_len;
	const void *value;
	size_t value_len;
	uint64_t version;
};

enum pmkv_event {
	/* A client's request has succeeded, and its reply waits. The lock is shared. */
	PMKV_EVENT_PUT = 1,
	PMKV_EVENT_GET = 2,
	PMKV_EVENT_ERASE = 3,
	/* From the cluster. The key is a node's name, and the request its message. */
	PMKV_EVENT_JOIN = 4,
	PMKV_EVENT_LEAVE = 5,
	PMKV_EVENT_MESSAGE = 6,
};

/* One piece of work and the locks that it holds. One thread uses it at a time. */
struct pmkv_call {
	uint32_t size;
	uint32_t flags; /* the client's. With PMKV_SHARED, callbacks that change give -EROFS. */
	const struct pmkv_callbacks *ops;
	const char *pool_name;
	const char *const *params; /* "NAME=VALUE" each, then NULL */
	uint8_t *base;		   /* of the pool; the same until stop() */
	uint64_t pool_bytes;	   /* covers all that this call has been given */

	const void *key; /* key_len is 0 if there is none */
	size_t key_len;
	const void *request; /* aligned to 8 bytes. A plugin may replace it for later ones. */
	size_t request_len;
	struct pmkv_value value; /* the key's */
	void *detached;		 /* pool memory that is freed after the call, unless adopted */
	size_t detached_len;
};

/*
 * They return 0 or -errno. A change to keys or allocations is atomic, and is
 * ordered like a flush with a fence on each side. An @owner is a value that the
 * call has open, or NULL for the pool itself.
 */
struct pmkv_callbacks {
	uint32_t size;
	uint32_t version;

	/* Adds a copy of @data to the responses. -E2BIG past PMKV_RESPONSES_MAX. */
	int (*respond)(struct pmkv_call *call, const void *data, size_t len);
	/* Sets the words that go with the call's failure, and returns @rc. */
	int (*fail)(struct pmkv_call *call, int rc, const char *format, ...)
		__attribute__((format(printf, 3, 4)));
	/* Writes a line to the daemon's log, at a syslog level. */
	void (*log)(struct pmkv_call *call, int level, const char *format, ...)
		__attribute__((format(printf, 3, 4)));

	/*
	 * The model of persistent memory, on every medium: aligned 8-byte stores
	 * are atomic, any store may become durable early, and a flush and then a
	 * fence orders it before every later store. What a call has flushed is
	 * durable before its reply, or once commit() returns.
	 */
	void (*flush)(struct pmkv_call *call, const void *addr, size_t len);
	void (*fence)(struct pmkv_call *call);
	int (*commit)(struct pmkv_call *call);

	/*
	 * Locks a key until unlock() or the call's end, waiting for its turn; but a
	 * thread's call that has a key open already gets -EBUSY in place of a wait.
	 * @flags: PMKV_SHARED or PMKV_KEEP; PMKV_CREATE makes a missing key, with
	 * @create_len zeros; PMKV_EXCL. -EALREADY if this call has the key open.
	 */
	int (*open)(struct pmkv_call *call, const void *key, size_t key_len, unsigned flags,
		    size_t create_len, struct pmkv_value *value);
	int (*unlock)(struct pmkv_call *call, struct pmkv_value *value);
	/* Moves the value, with its allocations. What it gains is zeros. */
	int (*resize)(struct pmkv_call *call, struct pmkv_value *value, size_t len);
	/* The key may be one that this call has open, whose value is then gone. */
	int (*erase)(struct pmkv_call *call, const void *key, size_t key_len);

	/*
	 * Makes @len zeros. -EEXIST if the id is taken. Record the id before this,
	 * and forget it after deallocate(): then a crash can never lose track of it.
	 */
	int (*allocate)(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id,
			size_t len, void **data);
	/* As allocate(), of the call's detached value, where it lies. */
	int (*adopt)(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id);
	/* -ENOENT if there is none. */
	int (*deallocate)(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id);
	/* Finds the owner's allocation with the lowest id from @id on, or gives -ENOENT. */
	int (*allocation)(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id,
			  struct pmkv_allocation *found);

	/* As pmkv_find(), pmkv_iterate() and pmkv_pool_info(). @visit may use the call. */
	int (*find)(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		    void *arg);
	int (*iterate)(struct pmkv_call *call, const struct pmkv_query *query, pmkv_visit_fn *visit,
		       void *arg);
	int (*pool_info)(struct pmkv_call *call, struct pmkv_pool_info *info);
	/*
	 * Lists the values written within two times (inclusive; 0 for no bound), in
	 * one block for free(). They stay in place until the call ends, or a plugin
	 * changes them: meanwhile clients' writes to the pool wait.
	 */
	int (*references)(struct pmkv_call *call, uint64_t since_ns, uint64_t until_ns,
			  struct pmkv_reference **vector, size_t *count);

	/*
	 * Makes a call with no key and no time limit, for a thread of the plugin's
	 * own. It may outlive @call. -EMFILE past PMKV_THREAD_CALLS_MAX.
	 */
	int (*begin)(struct pmkv_call *call, struct pmkv_call **out);
	/* Fences, drops the locks of a call from begin(), and frees it. */
	void (*end)(struct pmkv_call *call);
};

/* The functions run one at a time, on one thread, each within the time limit. Any may be NULL. */
struct pmkv_plugin {
	uint32_t size;	  /* sizeof(struct pmkv_plugin) */
	uint32_t version; /* PMKV_PLUGIN_VERSION */

	/*
	 * Recovers from any crash: clients see no raw value until it has returned.
	 * Stores of a host that died may be visible and not durable, so flush those
	 * that recovery relies on. *@state is passed to the functions below.
	 */
	int (*start)(struct pmkv_call *call, void **state);
	/* Returns 0 to pass the call to the next plugin, PMKV_HANDLED, or -errno. */
	int (*invoke)(struct pmkv_call *call, void *state);
	/* @event is an enum pmkv_event; ignore those that are unknown. */
	void (*notify)(struct pmkv_call *call, void *state, unsigned event);
	/* The pool's last handle has closed: end the plugin's threads. A crash skips this. */
	void (*stop)(struct pmkv_call *call, void *state);
};

/* The one symbol that a plugin exports. */
PMKV_API extern const struct pmkv_plugin pmkv_plugin;

#ifdef __cplusplus
}
#endif

#endif
