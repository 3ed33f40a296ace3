// SPDX-License-Identifier: BSD-3-Clause
/* Making, losing and ending a connection. */
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

#include "base/vm.h"
#include "client/internal.h"
#include "shard/shard.h"

#define DEFAULT_TIMEOUT_MS 30000U
#define EMBEDDED_SCHEME	   "file:"

static _Thread_local struct error connect_error;

/* Counting forks costs a call nothing, where asking for the process's id is a system call. */
static uint64_t forks;

static void count_fork(void)
{
	forks++;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}

const char *pmkv_version(void)
{
	return PMKV_VERSION;
}

struct error *thread_error(void)
{
	return &connect_error;
}

const char *pmkv_errmsg(const struct pmkv_conn *conn)
{
	const char *text = conn ? conn->err.text : connect_error.text;

	return *text ? text : "no error";
}

int conn_check(struct pmkv_conn *conn)
{
	if (unlikely(!conn))
		return failure(&connect_error, -EINVAL, "the connection is NULL");
	if (unlikely(conn->forks != forks))
		return failure(
			&conn->err, -ESTALE,
			"the connection belongs to the parent process; connect again after a fork");
	return 0;
}

int pool_check(struct pmkv_pool *pool)
{
	if (unlikely(!pool || !pool->conn))
		return pool ? -ESTALE : -EINVAL;
	if (unlikely(pool->epoch != pool->conn->epoch))
		return failure(
			&pool->conn->err, -ESTALE,
			"pool \"%s\" was opened before the connection was lost; close it and open it again",
			pool->name);
	return conn_check(pool->conn);
}

/* Ends every call with @rc, whose words are in the connection's err. */
void conn_lose(struct pmkv_conn *conn, int rc)
{
	/* First, so that nothing touches the callers' buffers again. */
	if (conn->ep)
		pv_close(conn->ep);
	conn->ep = NULL;
	memories_disown(conn);
	conn->epoch++;
	conn->silent_since_ns = 0;
	conn->sends_completed = conn->sends_posted;

	STAILQ_INIT(&conn->unsent);
	STAILQ_INIT(&conn->releases);
	STAILQ_INIT(&conn->copies);
	for (uint32_t i = 0; i < conn->calls_touched; i++) {
		struct call *call = &conn->calls[i];

		if (call->state == CALL_FREE)
			continue;
		/* Its earlier failure's words are gone, and this one matters more. */
		if (call->waiter)
			call->waiter->rc = rc;
		call_end(conn, call, rc);
	}
}

static int conn_dial(struct pmkv_conn *conn)
{
	int rc;

	if (conn->shard)
		rc = pv_pair(conn->cq, shard_cq(conn->shard), conn, &conn->ep, &conn->err);
	else
		rc = pv_connect(conn->cq, conn->uri, (uint32_t)(conn->timeout_ns / NS_PER_MS), conn,
				&conn->ep, &conn->err);
	if (rc)
		return rc;

	for (uint32_t i = 0; i < WIRE_RECEIVES; i++) {
		conn->receives[i] = (struct pv_wr){
			.opcode = PV_RECV,
			.addr = conn->receive_bytes[i],
			.len = WIRE_MESSAGE_MAX,
		};
		pv_post(conn->ep, &conn->receives[i]);
	}
	rc = conn_greet(conn) ?: memories_attach(conn);
	if (rc && conn->ep)
		conn_lose(conn, rc);
	return rc;
}

/* For a call that names no open pool: connects again if the connection was lost. */
int conn_ready(struct pmkv_conn *conn)
{
	return conn_check(conn) ?: conn->ep ? 0 : conn_dial(conn);
}

static int embed(struct pmkv_conn *conn, const char *path, const struct pmkv_plugin_opts *plugins)
{
	struct shard_opts opts = { .path = path, .embedded = true, .plugins = plugins };
	int rc = plugins ? sized_check(plugins, sizeof(*plugins), "pmkv_plugin_opts", &conn->err)
			 : 0;

	if (rc)
		return rc;
	/* "file:///dir" is how a URI usually names "/dir". */
	if (!strncmp(path, "//", 2) && path[2] != '/')
		return failure(&conn->err, -EINVAL,
			       "\"%s\" names a host; write file:/absolute/dir or file:relative/dir",
			       conn->uri);
	if (!*path)
		return failure(&conn->err, -EINVAL, "\"%s\" names no directory; write file:DIR",
			       conn->uri);
	conn->hosts = plugins;
	return shard_create(&opts, &conn->shard, &conn->err);
}

static int conn_setup(struct pmkv_conn *conn, const char *uri, const struct pmkv_connect_opts *opts)
{
	size_t scheme_len = strlen(EMBEDDED_SCHEME);
	int rc = opts ? sized_check(opts, sizeof(*opts), "pmkv_connect_opts", &conn->err) : 0;

	if (rc)
		return rc;
	if (opts && (opts->flags & ~PMKV_NO_MAP || opts->reserved))
		return failure(
			&conn->err, -EINVAL,
			"the struct pmkv_connect_opts sets an unknown flag, or its reserved field; only PMKV_NO_MAP is valid");
	conn->flags = opts ? opts->flags : 0;
	conn->timeout_ns =
		(opts && opts->timeout_ms ? opts->timeout_ms : DEFAULT_TIMEOUT_MS) * NS_PER_MS;
	conn->uri = strdup(uri);
	if (!conn->uri)
		return failure(&conn->err, -ENOMEM, "out of memory");

	rc = pv_cq_create(&conn->cq, &conn->err);
	if (!rc && !strncasecmp(uri, EMBEDDED_SCHEME, scheme_len))
		rc = embed(conn, conn->uri + scheme_len, opts ? opts->plugins : NULL);
	else if (!rc && opts && opts->plugins)
		rc = failure(
			&conn->err, -EINVAL,
			"only an embedded store takes plugins here; give them to pmkvd, with --plugin");
	else if (!rc)
		rc = credentials_load(conn, opts ? opts->credentials : NULL);
	return rc ?: conn_dial(conn);
}

int pmkv_connect(const char *uri, const struct pmkv_connect_opts *opts, struct pmkv_conn **out)
{
	struct pmkv_conn *conn;
	int rc;

	if (!uri || !out)
		return failure(&connect_error, -EINVAL,
			       "pmkv_connect() needs a URI and a place for its result");
	conn = vm_alloc(sizeof(*conn));
	if (!conn)
		return failure(&connect_error, -ENOMEM, "out of memory");
	conn->forks = forks;
	STAILQ_INIT(&conn->unsent);
	STAILQ_INIT(&conn->releases);
	STAILQ_INIT(&conn->copies);
	STAILQ_INIT(&conn->spare);

	rc = conn_setup(conn, uri, opts);
	if (rc) {
		connect_error = conn->err;
		pmkv_disconnect(conn);
		return rc;
	}
	*out = conn;
	return 0;
}

/* Frees what the library allocated for operations that the caller will never collect. */
static void conn_abandon_calls(struct pmkv_conn *conn)
{
	for (uint32_t i = 0; i < conn->calls_touched; i++) {
		struct call *call = &conn->calls[i];

		if (call->state != CALL_FREE) {
			free(call->buf);
			free(call->sums);
		}
	}
}

void pmkv_disconnect(struct pmkv_conn *conn)
{
	struct pmkv_pool *pool;

	if (!conn)
		return;
	if (conn->forks != forks) {
		/* An embedded store is the parent's: it must not be written to, or unlocked. */
		pv_cq_abandon(conn->cq);
	} else {
		if (conn->cq)
			pv_cq_destroy(conn->cq);
		if (conn->shard)
			shard_destroy(conn->shard);
	}
	conn_abandon_calls(conn);
	memories_free(conn);
	LIST_FOREACH(pool, &conn->pools, link) {
		map_close(&pool->map);
		pool->conn = NULL;
	}
	credentials_free(conn->credentials);
	free(conn->uri);
	vm_free(conn);
}
