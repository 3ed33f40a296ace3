/* SPDX-License-Identifier: BSD-3-Clause */
/* The life of one run: open what the command needs, run it, and close. */
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adm.h"

#define EMBEDDED_SCHEME "file:"

enum status adm_failed(const struct adm *adm, int rc)
{
	complain("%s", adm->backend ? adm->backend->errmsg(adm) : pmkv_errmsg(adm->conn));
	return rc == -EINVAL ? WRONG_USAGE : FAILED;
}

enum status adm_no_pool(const struct adm *adm)
{
	complain(
		"no pool is named '%s'; 'pmkvadm pool list' shows the pools, and 'pmkvadm pool create' makes one",
		adm->args[0]);
	return NOT_FOUND;
}

/* The XDG specification has a relative or empty XDG_DATA_HOME ignored. */
static char *default_uri(void)
{
	const char *base = getenv("XDG_DATA_HOME");
	const char *below = "";
	char *uri;

	if (!base || base[0] != '/') {
		base = getenv("HOME");
		below = "/.local/share";
	}
	if (!base || !*base)
		return NULL;
	return must(asprintf(&uri, EMBEDDED_SCHEME "%s%s/pmkv", base, below) < 0 ? NULL : uri);
}

bool is_cluster_uri(const char *uri)
{
	return !strncasecmp(uri, "etcd:", strlen("etcd:")) ||
	       !strncasecmp(uri, "etcds:", strlen("etcds:"));
}

static enum status connect_to(struct adm *adm, const char *uri)
{
	struct pmkv_plugin_opts plugins = {
		.size = sizeof(plugins),
		.names = adm->plugins.items,
		.params = adm->params.items,
		.timeout_ms = (uint32_t)adm->number[OPT_TIMEOUT],
	};
	struct pmkv_connect_opts opts = {
		.size = sizeof(opts),
		.timeout_ms = (uint32_t)adm->number[OPT_TIMEOUT],
		.plugins = adm->plugins.count ? &plugins : NULL,
		.credentials = adm->text[OPT_CREDENTIALS],
	};
	int rc;

	if (is_cluster_uri(uri)) {
		complain("%s cannot work on a whole cluster; give one shard's URI with -u",
			 adm->command->name);
		return WRONG_USAGE;
	}
	rc = pmkv_connect(uri, &opts, &adm->conn);
	adm->embedded = !strncmp(uri, EMBEDDED_SCHEME, strlen(EMBEDDED_SCHEME));
	return rc ? adm_failed(adm, rc) : DONE;
}

enum status adm_connect(struct adm *adm)
{
	const char *from_environment = getenv("PMKV_URI");
	enum status status;
	char *uri;

	if (adm->text[OPT_URI])
		return connect_to(adm, adm->text[OPT_URI]);
	if (from_environment && *from_environment)
		return connect_to(adm, from_environment);

	uri = default_uri();
	if (!uri)
		return complain(
			"HOME is not set, so there is no default store; name one with -u or PMKV_URI");
	status = connect_to(adm, uri);
	free(uri);
	return status;
}

enum status adm_open(struct adm *adm, unsigned flags)
{
	enum status status = adm->backend ? adm->backend->open(adm, flags) : adm_connect(adm);
	int rc;

	if (status || adm->backend)
		return status;
	rc = pmkv_pool_open(adm->conn, adm->args[0], flags, &adm->pool);
	if (rc == -ENOENT)
		return adm_no_pool(adm);
	return rc ? adm_failed(adm, rc) : DONE;
}

int adm_run(struct adm *adm, struct pmkv_op *op)
{
	return adm->backend ? adm->backend->run(adm, op) : pmkv_run(adm->conn, op, 1, 0);
}

enum status adm_disconnect(struct adm *adm)
{
	int rc = pmkv_pool_close(adm->pool);
	/* A handle goes stale when the connection is lost, which the command has reported. */
	enum status status = rc && rc != -ESTALE ? adm_failed(adm, rc) : DONE;

	pmkv_disconnect(adm->conn);
	adm->pool = NULL;
	adm->conn = NULL;
	return status;
}

static enum status run_command(struct adm *adm)
{
	enum access access = adm->command->access;
	enum status status = DONE;
	enum status closed;

#ifdef HAVE_CLUSTER
	if (cluster_takes(adm, &status))
		return status;
#endif
	if (access == ACCESS_STORE)
		status = adm_connect(adm);
	else if (access != ACCESS_NOTHING)
		status = adm_open(adm, access == ACCESS_READ ? PMKV_RDONLY : 0);
	if (!status)
		status = adm->command->run(adm);
	progress_clear();
	closed = adm_disconnect(adm);
	return status ? status : closed;
}

/*
 * A pool's file must not take the number of a closed standard stream, or output would land in
 * it. The stand-in is opened the wrong way round, so that using the stream still fails.
 */
static bool occupy_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 &&
		    open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) != fd)
			return false;
	return true;
}

int main(int argc, char **argv)
{
	struct adm adm = { 0 };
	enum status status;
	enum status written;

	if (!occupy_standard_streams())
		return FAILED;
	/* JSON is UTF-8 in any locale, so that is what counts as text. */
	setlocale(LC_CTYPE, "C.UTF-8");
	/* A write that cannot proceed is an error like any other, and the store is closed. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	status = parse_command_line(&adm, argc, argv);
	if (!status && adm.command)
		status = run_command(&adm);
	written = finish_output();
	return (int)(status ? status : written);
}
