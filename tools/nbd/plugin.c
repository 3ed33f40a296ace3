// SPDX-License-Identifier: BSD-3-Clause
/* The nbdkit plugin: its parameters, its life, and NBD's requests as calls on a view. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL	   NBDKIT_THREAD_MODEL_PARALLEL

#include <errno.h>
#include <nbdkit-plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "volume/times.h"
#include "volume/volume.h"

#define NS_PER_S    UINT64_C(1000000000)
#define PAST_EXPORT "at="

static void log_error(const char *text);
static bool pause_for(uint64_t ns);

static const char *uri, *pool, *name, *credentials;
static struct volume_wish wish;
static uint64_t at_ns;
static struct volume_service service = { 15 * NS_PER_S, log_error, pause_for };

static bool loads_plugins;
static struct pmkv_conn *conn;
static struct volume *volume;
static struct view *default_view;

static void log_error(const char *text)
{
	nbdkit_error("%s", text);
}

static bool pause_for(uint64_t ns)
{
	return !nbdkit_nanosleep((unsigned)(ns / NS_PER_S), (unsigned)(ns % NS_PER_S));
}

static int refuse(const char *text)
{
	log_error(text);
	return -1;
}

/* Parameters */

static int parsed(bool good, const char *key, const char *expected, const char *value)
{
	if (!good)
		nbdkit_error("%s= takes %s, not '%s'", key, expected, value);
	return good ? 0 : -1;
}

static int config_size(const char *value)
{
	int64_t size = nbdkit_parse_size(value);

	wish.settings.size = (uint64_t)size;
	return parsed(size > 0, "size", "a whole number above 0 and a unit, such as 512M or 1G",
		      value);
}

static int config_dedup(const char *value)
{
	int on = nbdkit_parse_bool(value);

	wish.settings.dedup = on == 1;
	wish.dedup_given = true;
	return parsed(on >= 0, "dedup", "true or false", value);
}

static int config_credentials(const char *value)
{
	char *whole = nbdkit_absolute_path(value);

	credentials = whole ? nbdkit_strdup_intern(whole) : NULL;
	free(whole);
	return credentials ? 0 : -1;
}

static int config(const char *key, const char *value)
{
	if (!strcmp(key, "credentials"))
		return config_credentials(value);
	if (!strcmp(key, "size"))
		return config_size(value);
	if (!strcmp(key, "dedup"))
		return config_dedup(value);
	if (!strcmp(key, "at"))
		return parsed(parse_time(value, &at_ns), key, A_TIME, value);
	if (!strcmp(key, "reconnect"))
		return parsed(parse_duration(value, &service.patience_ns), key, A_DURATION, value);
	if (!strcmp(key, "history")) {
		wish.history_given = true;
		return parsed(parse_duration(value, &wish.settings.history_ns), key, A_DURATION,
			      value);
	}

	if (!strcmp(key, "uri")) {
		uri = value;
	} else if (!strcmp(key, "pool")) {
		pool = value;
	} else if (!strcmp(key, "volume")) {
		name = value;
	} else {
		nbdkit_error(
			"'%s' is not a parameter; they are uri, credentials, pool, volume, size, history, at, dedup and reconnect",
			key);
		return -1;
	}
	return 0;
}

static bool uri_starts(const char *scheme)
{
	return !strncasecmp(uri, scheme, strlen(scheme));
}

static int config_complete(void)
{
	const char *path;
	char *whole;

	if (!uri || !pool || !name)
		return refuse("give uri=URI, pool=POOL and volume=NAME");
	if (!uri_starts("file:") && !uri_starts("shm:"))
		return 0;
	/* nbdkit leaves its directory when it goes into the background. */
	path = strchr(uri, ':') + 1;
	if (!*path)
		return 0;
	whole = nbdkit_absolute_path(path);
	uri = whole ? nbdkit_printf_intern("%.*s%s", (int)(path - uri), uri, whole) : NULL;
	free(whole);
	return uri ? 0 : -1;
}

/* Life */

static int connect_store(void)
{
	static const char *const names[] = { "cdp", "dedup", NULL };
	struct pmkv_plugin_opts plugins = { .size = sizeof(plugins), .names = names };
	struct pmkv_connect_opts opts = {
		.size = sizeof(opts),
		.plugins = loads_plugins ? &plugins : NULL,
		.credentials = credentials,
	};
	int rc = pmkv_connect(uri, &opts, &conn);

	if (rc)
		log_error(pmkv_errmsg(NULL));
	if (rc == -EBUSY && at_ns)
		log_error("or ask the nbdkit that has the store for its export '" PAST_EXPORT
			  "TIME'");
	return rc;
}

/* nbdkit calls no close() for a connection that ends while it is stopping. */
static void close_all(void)
{
	volume_free(volume);
	pmkv_disconnect(conn);
	default_view = NULL;
	volume = NULL;
	conn = NULL;
}

/* Returns 0, -1 once it has said why, or VOLUME_NO_PLUGIN if loading them may help. */
static int open_volume(void)
{
	int rc;

	if (connect_store())
		return -1;
	volume = volume_new(conn, pool, name);
	if (!volume)
		return refuse("out of memory");
	default_view = view_live(volume);
	rc = at_ns ? volume_find(volume, &wish) ?: view_open(volume, at_ns, &default_view)
		   : volume_claim(volume, &wish);
	if (rc == VOLUME_NO_PLUGIN && uri_starts("file:") && !loads_plugins)
		return rc;
	return rc || volume_suspend(volume) ? refuse(volume_errmsg(volume)) : 0;
}

/* Failures show only before the fork, and no connection outlives that. So it connects twice. */
static int get_ready(void)
{
	int rc = open_volume();

	/* Not sooner: with plugins, an embedded store's pools must fit in memory. */
	if (rc == VOLUME_NO_PLUGIN) {
		close_all();
		loads_plugins = true;
		rc = open_volume();
	}
	if (rc)
		close_all();
	pmkv_disconnect(conn);
	conn = NULL;
	return rc;
}

static int after_fork(void)
{
	if (connect_store())
		return -1;
	return volume_serve(volume, conn, &service) ? refuse(volume_errmsg(volume)) : 0;
}

/* Connections. A handle is a view. */

static void *open_export(int readonly)
{
	const char *export = nbdkit_export_name();
	struct view *view = default_view;
	uint64_t time_ns;

	if (!export || strncmp(export, PAST_EXPORT, strlen(PAST_EXPORT)) != 0)
		return view;
	export += strlen(PAST_EXPORT);
	if (parsed(parse_time(export, &time_ns), "at", A_TIME, export))
		return NULL;
	/* Whoever is given one instant does not get the others. */
	if (at_ns) {
		log_error("this server has one instant; connect without an export's name");
		return NULL;
	}
	return view_open(volume, time_ns, &view) ? NULL : view;
}

static void close_export(void *view)
{
	if (view != default_view)
		view_close(view);
}

static int64_t get_size(void *view)
{
	return (int64_t)volume_settings(volume)->size;
}

static int block_size(void *view, uint32_t *minimum, uint32_t *preferred, uint32_t *maximum)
{
	*minimum = 1;
	*preferred = VOLUME_BLOCK;
	*maximum = 32U << 20;
	return 0;
}

static int is_live(void *view)
{
	return view == view_live(volume);
}

static int always(void *view)
{
	return 1;
}

static int can_fua(void *view)
{
	return NBDKIT_FUA_NATIVE;
}

/* Requests */

static int answer(int rc)
{
	if (rc)
		nbdkit_set_error(rc == -ENOSPC || rc == -EROFS ? -rc : EIO);
	return rc ? -1 : 0;
}

static int serve_read(void *view, void *buf, uint32_t count, uint64_t offset, uint32_t flags)
{
	return answer(view_read(view, buf, count, offset));
}

static int serve_write(void *view, const void *buf, uint32_t count, uint64_t offset, uint32_t flags)
{
	return answer(view_write(view, buf, count, offset));
}

/* Every change was durable before it was answered, which is all that FLUSH and FUA ask. */
static int serve_flush(void *view, uint32_t flags)
{
	return 0;
}

static int serve_trim(void *view, uint32_t count, uint64_t offset, uint32_t flags)
{
	return answer(view_trim(view, count, offset));
}

static int serve_zero(void *view, uint32_t count, uint64_t offset, uint32_t flags)
{
	return answer(view_zero(view, count, offset));
}

struct report {
	struct nbdkit_extents *extents;
	uint64_t next; /* the first byte that has not been reported */
	uint64_t end;
	bool wants_one;
	bool has_data;
	int rc;
};

static int report_to(struct report *report, uint64_t end, uint32_t type)
{
	end = MIN(end, report->end);
	if (!report->rc && end > report->next) {
		report->rc =
			nbdkit_add_extent(report->extents, report->next, end - report->next, type);
		report->next = end;
	}
	return report->rc;
}

static int report_data(uint64_t offset, uint64_t len, void *arg)
{
	struct report *report = arg;

	/* If one extent is wanted, it ends at the first hole's start or end. */
	if (report->wants_one && offset > report->next)
		report->end = report->has_data ? report->next : offset;
	report->has_data = true;
	report_to(report, offset, NBDKIT_EXTENT_HOLE | NBDKIT_EXTENT_ZERO);
	return report_to(report, offset + len, 0) || report->next == report->end;
}

static int serve_extents(void *view, uint32_t count, uint64_t offset, uint32_t flags,
			 struct nbdkit_extents *extents)
{
	struct report report = { extents, offset, offset + count,
				 .wants_one = flags & NBDKIT_FLAG_REQ_ONE };

	return answer(view_extents(view, count, offset, report_data, &report))
		       ?: report_to(&report, report.end, NBDKIT_EXTENT_HOLE | NBDKIT_EXTENT_ZERO);
}

static struct nbdkit_plugin plugin = {
	.name = "pmkv",
	.longname = "pmkv volumes",
	.version = PMKV_VERSION,
	.description = "Thin volumes in a pmkv pool, which can be rewound to any instant",
	.config_help =
		"uri=URI         (required) file:DIR, shm:SOCKET, tcp:// or verbs://HOST:PORT\n"
		"pool=POOL       (required) An existing pool\n"
		"volume=NAME     (required) The volume\n"
		"credentials=FILE Connect as this principal\n"
		"size=SIZE       Make it, of this size, if it is missing\n"
		"history=LENGTH  Keep every write for this long, such as 7d\n"
		"dedup=true      Store equal blocks once\n"
		"at=TIME         Serve this RFC 3339 instant, read-only\n"
		"reconnect=15s   How long requests wait for a daemon that has gone",
	.config = config,
	.config_complete = config_complete,
	.get_ready = get_ready,
	.after_fork = after_fork,
	.cleanup = close_all,
	.open = open_export,
	.close = close_export,
	.get_size = get_size,
	.block_size = block_size,
	.can_write = is_live,
	.can_multi_conn = always,
	.can_fast_zero = always,
	.can_fua = can_fua,
	.pread = serve_read,
	.pwrite = serve_write,
	.flush = serve_flush,
	.trim = serve_trim,
	.zero = serve_zero,
	.extents = serve_extents,
};

struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
