/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * pmkv: a key-value store whose writes are durable when they return.
 *
 * Calls return 0 or -errno, and pmkv_errmsg() gives the last failure in words.
 * A connection, with its pools, is used by one thread at a time. A call for which
 * the client lacks the right gives -EACCES; see pmkv-security(7).
 *
 * Every struct starts with its own size: zero it, then set size to sizeof. A
 * struct that sets a field newer than the library is refused with -E2BIG.
 */
#ifndef PMKV_PMKV_H
#define PMKV_PMKV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_API __attribute__((visibility("default")))

/* The release that these headers belong to; pmkv_version() gives the loaded library's. */
#define PMKV_VERSION_MAJOR 0
#define PMKV_VERSION_MINOR 1
#define PMKV_VERSION_PATCH 0

/* Limits, in bytes unless the name says otherwise. Past one, calls give -E2BIG. */
#define PMKV_KEY_MAX	      65536U
#define PMKV_VALUE_MAX	      2147483648U
#define PMKV_NAME_MAX	      255U
#define PMKV_PATTERN_MAX      65536U
#define PMKV_POOL_MAX	      (UINT64_C(1) << 41)
#define PMKV_ATOMIC_OPS_MAX   256U
#define PMKV_ATOMIC_KEYS_MAX  98304U	/* all the keys of one atomic batch */
#define PMKV_INFLIGHT_OPS_MAX 1024U	/* submitted and not yet polled; past it, -EAGAIN */
#define PMKV_MEMORIES_MAX     64U	/* registered or allocated on one connection */
#define PMKV_REQUEST_MAX      65536U	/* to plugins; send more as a detached value */
#define PMKV_RESPONSES_MAX    16777216U /* of one invocation, each padded to 8, plus 8 */

/* Flags. Each call says which it takes, and refuses the others with -EINVAL. */
#define PMKV_EXCL	(1U << 0) /* fail with -EEXIST if the pool or key exists */
#define PMKV_RDONLY	(1U << 1) /* writes through this handle fail with -EROFS */
#define PMKV_IF_VERSION (1U << 2) /* fail with -ECANCELED unless the key is at expected */
#define PMKV_ATOMIC	(1U << 3) /* all the operations take effect, or none */
#define PMKV_NO_MAP	(1U << 4) /* never read a local pool's memory: ask the shard each time */
#define PMKV_CREATE	(1U << 5) /* an invocation makes its key if that is missing */
#define PMKV_SHARED	(1U << 6) /* it only reads, so gets of its key go on meanwhile */
#define PMKV_DETACHED	(1U << 7) /* its value goes beside the key's, for a plugin to adopt */

struct pmkv_conn;
struct pmkv_pool;

/* What a write that has returned survives. */
enum pmkv_durability {
	PMKV_DURABILITY_NONE = 0,    /* nothing: the data ends with the daemon */
	PMKV_DURABILITY_PROCESS = 1, /* the death of any process, but not a reboot */
	PMKV_DURABILITY_POWER = 2,   /* a power cut */
};

enum pmkv_medium {
	PMKV_MEDIUM_MEMORY = 0,
	PMKV_MEDIUM_FILE = 1,
	PMKV_MEDIUM_PMEM = 2,
};

/* Connections */

#define PMKV_PLUGINS_NETWORK	(1U << 0) /* they may connect to other nodes */
#define PMKV_PLUGINS_UNCONFINED (1U << 1) /* run them even if the kernel has no sandbox */
#define PMKV_PLUGINS_POST_PUT	(1U << 2) /* tell them of each put, get or erase */
#define PMKV_PLUGINS_POST_GET	(1U << 3)
#define PMKV_PLUGINS_POST_ERASE (1U << 4)

/* The plugins of an embedded store; a daemon has its own configuration. */
struct pmkv_plugin_opts {
	uint32_t size;
	uint32_t flags;		   /* PMKV_PLUGINS_* */
	const char *const *names;  /* short names or paths, in order, then NULL */
	const char *const *params; /* "NAME=VALUE" each, then NULL; or NULL */
	const char *directory;	   /* in which each pool's get a folder for files, or NULL */
	const char *host;	   /* the path of pmkv-ado; NULL to find it */
	uint64_t memory_bytes;	   /* for each pool's host; 0 for 1 GiB */
	uint32_t timeout_ms;	   /* for one call; 0 for 10 s */
	uint32_t reserved;	   /* zero */
};

struct pmkv_connect_opts {
	uint32_t size;
	uint32_t timeout_ms; /* the longest silence of the daemon to wait out; 0 for 30 s */
	uint32_t flags;	     /* PMKV_NO_MAP */
	uint32_t reserved;   /* zero */
	const struct pmkv_plugin_opts *plugins; /* for "file:" alone, or NULL; not kept */
	const char *credentials; /* a file's path; NULL for $PMKV_CREDENTIALS, "" for none */
};

/**
 * pmkv_connect() - connect to a daemon, or open an embedded store
 * @uri:  "file:DIR", "shm:SOCKET", "tcp://HOST:PORT" or "verbs://HOST:PORT"
 * @opts: NULL for defaults
 * @out:  receives the connection; untouched on failure
 *
 * If the connection is lost, calls in progress fail with -ECONNRESET or
 * -ETIMEDOUT and its pool handles give -ESTALE. The next call that takes the
 * connection and no pool connects again.
 *
 * Return: 0 or -errno, notably -EBUSY (another process holds the store), and
 * -EACCES, -ENOKEY or -EKEYREJECTED (one side does not accept the other).
 */
PMKV_API int pmkv_connect(const char *uri, const struct pmkv_connect_opts *opts,
			  struct pmkv_conn **out);

/**
 * pmkv_disconnect() - end a connection and free it
 *
 * Operations in flight are abandoned. Pool handles that are still open give
 * -ESTALE until pmkv_pool_close() frees them. @conn may be NULL.
 */
PMKV_API void pmkv_disconnect(struct pmkv_conn *conn);

/**
 * pmkv_errmsg() - the last failure, in words
 * @conn: NULL for this thread's last failed pmkv_connect(), pmkv_device_*() or pmkv_salvage()
 *
 * Return: text that is valid until the next call on @conn; never NULL.
 */
PMKV_API const char *pmkv_errmsg(const struct pmkv_conn *conn);

/** pmkv_version() - the library's version, as "MAJOR.MINOR.PATCH" */
PMKV_API const char *pmkv_version(void);

/* The counters of one shard since it started. */
struct pmkv_stats {
	uint32_t size;
	uint32_t durability; /* enum pmkv_durability */
	uint64_t uptime_ns;
	uint64_t clients; /* connected now */
	uint64_t pools;	  /* loaded now */
	uint64_t requests;
	uint64_t failures; /* requests that gave an error, -ENOENT included */
	uint64_t puts;
	uint64_t gets;
	uint64_t erases;
	uint64_t direct_puts; /* the puts and gets whose value moved outside a message */
	uint64_t direct_gets;
	uint64_t bytes_in; /* of values */
	uint64_t bytes_out;
	uint64_t commits;	  /* batches of writes made durable together */
	uint64_t zero_copy_bytes; /* of bytes_in and bytes_out, those that an RDMA device moved
				     alone */
};

/** pmkv_stats() - read the shard's counters into @stats, whose size is set */
PMKV_API int pmkv_stats(struct pmkv_conn *conn, struct pmkv_stats *stats);

/**
 * pmkv_metrics() - read all that pmkv-metrics(7) lists, in the text format of Prometheus
 * @text: receives a string, which the caller frees with pmkv_free()
 */
PMKV_API int pmkv_metrics(struct pmkv_conn *conn, char **text);

/* Pools */

struct pmkv_pool_opts {
	uint32_t size;
	uint32_t reserved;	 /* zero */
	uint64_t expected_count; /* size the index for this many keys; a hint, not a limit */
};

/**
 * pmkv_pool_create() - create a pool, or open it as it is if it exists
 * @name:  1 to 255 bytes of UTF-8, with no '/' and no control character
 * @size:  bytes, all reserved now; rounded up to whole MiB
 * @flags: PMKV_EXCL, PMKV_RDONLY
 * @opts:  NULL for defaults
 * @out:   receives the handle, which the caller owns; untouched on failure
 *
 * Return: 0 or -errno, notably -EEXIST, -ENOSPC (the disk is full), -EDQUOT
 * (past a quota) and -ENOMEM (a served pool does not fit in memory).
 */
PMKV_API int pmkv_pool_create(struct pmkv_conn *conn, const char *name, uint64_t size,
			      unsigned flags, const struct pmkv_pool_opts *opts,
			      struct pmkv_pool **out);

/**
 * pmkv_pool_open() - open an existing pool
 * @flags: PMKV_RDONLY
 *
 * Return: 0 or -errno, notably -ENOENT, -EUCLEAN (truncated, damaged or not a
 * pool) and -EPROTONOSUPPORT (written by a newer pmkv).
 */
PMKV_API int pmkv_pool_open(struct pmkv_conn *conn, const char *name, unsigned flags,
			    struct pmkv_pool **out);

/**
 * pmkv_pool_close() - close a handle, once its operations in flight have ended
 *
 * The handle is freed whatever the result. @pool may be NULL.
 */
PMKV_API int pmkv_pool_close(struct pmkv_pool *pool);

/**
 * pmkv_pool_delete() - overwrite a pool with zeros and remove it
 *
 * Return: 0 or -errno, notably -ENOENT and -EBUSY (some client has it open).
 */
PMKV_API int pmkv_pool_delete(struct pmkv_conn *conn, const char *name);

/**
 * pmkv_pool_grow() - enlarge a pool, while it stays in use
 * @size: the new total, in bytes; rounded up to whole MiB
 *
 * Return: 0 or -errno, notably -EINVAL (smaller than it is), -ENOSPC and -EDQUOT.
 */
PMKV_API int pmkv_pool_grow(struct pmkv_pool *pool, uint64_t size);

/**
 * pmkv_pool_list() - call @visit for each pool, in byte order of names
 *
 * @visit is given the pool's name and size, and may use the connection.
 *
 * Return: 0, -errno, or the first result of @visit that is not 0.
 */
PMKV_API int pmkv_pool_list(struct pmkv_conn *conn,
			    int (*visit)(const char *name, uint64_t size, void *arg), void *arg);

#define PMKV_POOL_ORDERED	  (1U << 0) /* the ordered index is in memory */
#define PMKV_POOL_DAMAGED	  (1U << 1) /* part of the index is unreadable; count is too low */
#define PMKV_POOL_UNSAFE_SHUTDOWN (1U << 2) /* its NVDIMM once lost buffered writes */

struct pmkv_pool_info {
	uint32_t size;
	uint32_t flags;	     /* PMKV_POOL_* */
	uint32_t durability; /* enum pmkv_durability */
	uint32_t medium;     /* enum pmkv_medium */
	uint64_t total_bytes;
	uint64_t used_bytes;  /* keys, values, the index and the pool's own records */
	uint64_t index_bytes; /* the index's share of used_bytes */
	uint64_t count;	      /* of keys */
	uint64_t allocations; /* plugins', which are no keys */
};

/** pmkv_pool_info() - read a pool's attributes into @info, whose size is set */
PMKV_API int pmkv_pool_info(struct pmkv_pool *pool, struct pmkv_pool_info *info);

enum pmkv_setting {
	/* 1 builds the ordered index now, not at the first pmkv_find(); 0 frees it. */
	PMKV_SET_ORDERED = 1,
};

/** pmkv_pool_configure() - change an enum pmkv_setting, for as long as the pool is loaded */
PMKV_API int pmkv_pool_configure(struct pmkv_pool *pool, unsigned setting, uint64_t value);

/* Keys and values: the short forms */

/**
 * pmkv_put() - store a value of any size, durably
 * @flags: PMKV_EXCL
 *
 * Return: 0 or -errno, notably -EEXIST and -ENOSPC (the old value is intact).
 */
PMKV_API int pmkv_put(struct pmkv_pool *pool, const void *key, size_t key_len, const void *value,
		      size_t value_len, unsigned flags);

/**
 * pmkv_get() - fetch a value into memory that the caller frees with pmkv_free()
 *
 * On success *@value is never NULL, and a zero byte follows the value.
 *
 * Return: 0 or -errno, notably -ENOENT and -EUCLEAN (damaged).
 */
PMKV_API int pmkv_get(struct pmkv_pool *pool, const void *key, size_t key_len, void **value,
		      size_t *value_len);

/**
 * pmkv_get_into() - fetch a value into the caller's buffer
 *
 * Return: as pmkv_get(), or -ERANGE with *@value_len set if @buf is too small.
 */
PMKV_API int pmkv_get_into(struct pmkv_pool *pool, const void *key, size_t key_len, void *buf,
			   size_t buf_len, size_t *value_len);

/** pmkv_erase() - remove a key, durably; -ENOENT if there is none */
PMKV_API int pmkv_erase(struct pmkv_pool *pool, const void *key, size_t key_len);

/** pmkv_count() - the number of keys in a pool */
PMKV_API int pmkv_count(struct pmkv_pool *pool, uint64_t *count);

/** pmkv_free() - free what any pmkv library allocated for the caller; @value may be NULL */
PMKV_API void pmkv_free(void *value);

/* Operations: the general form */

enum pmkv_opcode {
	PMKV_OP_GET = 1,	/* into buf; if buf is NULL, into memory for pmkv_free() */
	PMKV_OP_PUT = 2,	/* takes PMKV_EXCL */
	PMKV_OP_ERASE = 3,	/* the key must exist */
	PMKV_OP_STAT = 4,	/* value_len and version alone */
	PMKV_OP_SWAP = 5,	/* exchange the values of key and of the key in value */
	PMKV_OP_READ = 6,	/* buf_len bytes of the value, from offset, into buf */
	PMKV_OP_WRITE = 7,	/* value_len bytes into the value, at offset; atomic, like a put */
	PMKV_OP_INVOKE = 8,	/* give request to the pool's plugins; their responses go to buf */
	PMKV_OP_INVOKE_PUT = 9, /* put value first; with PMKV_CREATE, only if the key is missing */
};

/*
 * A version is the time of the write, in nanoseconds since 1970. Within a pool
 * it only rises and never repeats. Every opcode takes PMKV_IF_VERSION; a key
 * that is missing gives -ENOENT, and a range that passes the value's end -ERANGE.
 */
struct pmkv_op {
	uint32_t size;
	uint32_t opcode; /* enum pmkv_opcode */
	uint32_t flags;
	int32_t result; /* out: 0 or -errno */
	struct pmkv_pool *pool;
	const void *key;
	size_t key_len;
	const void *value; /* PUT and WRITE: the bytes; SWAP: the other key */
	size_t value_len;  /* in with value; out for GET, READ and STAT: the whole length */
	void *buf;	   /* GET and READ: in, or out if it was NULL */
	size_t buf_len;
	uint64_t offset;     /* READ and WRITE */
	uint64_t expected;   /* with PMKV_IF_VERSION */
	uint64_t version;    /* out: the key's version after the operation, 0 if there is none */
	uint64_t tag;	     /* the caller's; never read or changed */
	const void *request; /* the rest is for INVOKE and INVOKE_PUT */
	size_t request_len;
	size_t create_len;    /* the zeros that PMKV_CREATE gives a missing key */
	size_t responses_len; /* out: of the list in buf, which is as for GET */
};

/**
 * pmkv_run() - run an array of operations, in order, and wait for them all
 * @flags: PMKV_ATOMIC
 *
 * An atomic batch holds PUT, ERASE, STAT and SWAP on one pool handle. When one
 * of them fails it has its own result, and the others have -ECANCELED.
 *
 * Return: 0 if every result is 0, else the first failure (in an atomic batch,
 * the one that stopped it). If any operation is malformed, none is run.
 */
PMKV_API int pmkv_run(struct pmkv_conn *conn, struct pmkv_op *ops, size_t count, unsigned flags);

/**
 * pmkv_submit() - start operations, in order, without waiting
 * @flags: PMKV_ATOMIC
 *
 * Each operation, and the memory that it points to, belongs to the library
 * until pmkv_poll() returns it. The array of pointers is not kept.
 *
 * Return: 0 if all were started, or -errno if none was.
 */
PMKV_API int pmkv_submit(struct pmkv_conn *conn, struct pmkv_op *const *ops, size_t count,
			 unsigned flags);

/**
 * pmkv_poll() - collect up to @max submitted operations that have ended
 * @timeout_ms: how long to wait for the first; 0 not at all, -1 until one ends
 * @count:      receives how many are in @done; 0 at once if none is in flight
 *
 * Return: 0 or -errno. A lost connection shows in each operation's result.
 */
PMKV_API int pmkv_poll(struct pmkv_conn *conn, struct pmkv_op **done, size_t max, int timeout_ms,
		       size_t *count);

/**
 * pmkv_fd() - a descriptor for the caller's event loop
 *
 * It is readable whenever pmkv_poll() has work to do, and stays the same for
 * the life of @conn. Do not read or close it.
 */
PMKV_API int pmkv_fd(struct pmkv_conn *conn, int *fd);

/*
 * Memory for direct transfers. Any memory works in any call; a large value moves
 * faster if it lies within one of these, which the library finds by its address.
 */

/**
 * pmkv_memory_alloc() - allocate zeroed, page-aligned memory for values
 *
 * It is registered with an RDMA device, or shared with a local shard, so that a
 * value is copied once at most. It lasts until pmkv_memory_release() or pmkv_disconnect().
 *
 * Return: 0 or -errno, notably -ENOMEM (the memlock limit too) and -EMFILE (too many).
 */
PMKV_API int pmkv_memory_alloc(struct pmkv_conn *conn, size_t len, void **addr);

/**
 * pmkv_memory_register() - prepare the caller's own writable memory for RDMA, once
 *
 * Return: as pmkv_memory_alloc(), or -EEXIST if it overlaps other such memory.
 */
PMKV_API int pmkv_memory_register(struct pmkv_conn *conn, void *addr, size_t len);

/**
 * pmkv_memory_import() - register a GPU's memory, by its dma-buf
 * @addr:   the device's pointer, by which operations name it; the CPU never touches it
 * @fd:     not kept after the call
 * @offset: of @addr within the dma-buf
 *
 * Return: as pmkv_memory_register(), or -EOPNOTSUPP without an RDMA device that can.
 */
PMKV_API int pmkv_memory_import(struct pmkv_conn *conn, void *addr, size_t len, int fd,
				uint64_t offset);

/**
 * pmkv_memory_release() - undo one of the three calls above, named by its @addr
 *
 * Return: 0, -ENOENT, or -EBUSY while an operation in flight uses it.
 */
PMKV_API int pmkv_memory_release(struct pmkv_conn *conn, void *addr);

/* Plugins */

/**
 * pmkv_invoke() - call the pool's plugins, with a key locked
 * @key_len:   0 for a call with no key
 * @flags:     PMKV_SHARED; or PMKV_CREATE (an empty value) and PMKV_EXCL
 * @responses: receives a list, for pmkv_response_next() and then pmkv_free()
 *
 * Return: 0, a plugin's -errno, or notably -ENOENT, -EOPNOTSUPP (no plugin is
 * configured), -ENOEXEC (they cannot start), -EOWNERDEAD (one crashed), -ETIME
 * and -ENOMEM (one passed its limit).
 */
PMKV_API int pmkv_invoke(struct pmkv_pool *pool, const void *key, size_t key_len,
			 const void *request, size_t request_len, unsigned flags, void **responses,
			 size_t *responses_len);

struct pmkv_response {
	uint32_t size;
	uint32_t layer;	  /* the plugin's place in the configuration, from 0 */
	const void *data; /* within the list, at a multiple of 8 */
	size_t len;
};

/**
 * pmkv_response_next() - step through a list of responses
 * @response: the last one found; for the first, zero but for its size
 *
 * Return: 0, -ENOENT after the last, or -EINVAL if it is not such a list.
 */
PMKV_API int pmkv_response_next(const void *responses, size_t responses_len,
				struct pmkv_response *response);

/* Searching */

enum pmkv_match {
	PMKV_MATCH_ALL = 0,
	PMKV_MATCH_EXACT = 1,
	PMKV_MATCH_PREFIX = 2,
	PMKV_MATCH_REGEX = 3, /* PCRE2, on bytes, anywhere in the key unless anchored */
};

struct pmkv_query {
	uint32_t size;
	uint32_t match; /* enum pmkv_match */
	const void *pattern;
	size_t pattern_len;
	const void *after; /* resume after this key, which need not exist */
	size_t after_len;
	uint64_t since_ns; /* write times, both inclusive; 0 for no bound */
	uint64_t until_ns;
};

/* Valid during the visit only. */
struct pmkv_entry {
	uint32_t size;
	uint32_t reserved;
	const void *key;
	size_t key_len;
	size_t value_len;
	uint64_t version;
};

typedef int pmkv_visit_fn(const struct pmkv_entry *entry, void *arg);

/**
 * pmkv_find() - call @visit for each key that matches, in byte order
 * @query: NULL for every key
 *
 * @visit may use the connection. A key that exists throughout is visited
 * exactly once. The first search of a pool builds its ordered index. In a
 * damaged pool it visits the keys that can be read, and then gives -EUCLEAN.
 *
 * Return: 0, -errno, or the first result of @visit that is not 0.
 */
PMKV_API int pmkv_find(struct pmkv_pool *pool, const struct pmkv_query *query, pmkv_visit_fn *visit,
		       void *arg);

/**
 * pmkv_iterate() - as pmkv_find(), in the pool's own order and with no ordered index
 *
 * It verifies each part of the index that it passes.
 */
PMKV_API int pmkv_iterate(struct pmkv_pool *pool, const struct pmkv_query *query,
			  pmkv_visit_fn *visit, void *arg);

#ifdef __cplusplus
}
#endif

#endif
