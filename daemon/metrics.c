// SPDX-License-Identifier: BSD-3-Clause
#include "metrics.h"

#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "log.h"
#include "wire/metrics.h"

#define CONNECTIONS_MAX 32U
#define IDLE_LIMIT_S	10U
#define SHARDS_LIMIT_NS (5 * NS_PER_S)

struct address {
	char uri[URI_SIZE];
	struct listen_addr parsed;
};

static int address_parse(const char *text, struct address *address, struct error *err)
{
	const struct listen_addr *parsed = &address->parsed;

	snprintf(address->uri, sizeof(address->uri), TCP_SCHEME "%s", text);
	if (listen_parse(address->uri, NULL, &address->parsed, err) ||
	    parsed->host[parsed->host_len] != ':')
		return failure(err, -EINVAL,
			       "metrics: expected HOST:PORT, such as localhost:9911, not '%.200s'",
			       text);
	return 0;
}

int exporter_check(const struct config *config, struct error *err)
{
	const char *text = json_string(config->json, "metrics");
	struct address address;

	return text ? address_parse(text, &address, err) : 0;
}

/* Returns a listening socket, or -errno. */
static int address_listen(const struct listen_addr *address, struct error *err)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	int bracket = *address->host == '[';
	char host[NI_MAXHOST], port[NI_MAXSERV];
	struct addrinfo *found;
	int on = 1;
	int fd;

	snprintf(host, sizeof(host), "%.*s", address->host_len - 2 * bracket,
		 address->host + bracket);
	snprintf(port, sizeof(port), "%d", address->port);
	fd = getaddrinfo(host, port, &hints, &found);
	if (fd)
		return failure(err, -EHOSTUNREACH, "metrics: cannot resolve %.200s: %s", host,
			       gai_strerror(fd));
	fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(fd, found->ai_addr, found->ai_addrlen) || listen(fd, CONNECTIONS_MAX)) {
		int rc = failure(err, -errno,
				 "metrics: cannot listen on %.200s: %m; choose another address",
				 address->host);

		if (fd >= 0)
			close(fd);
		fd = rc;
	}
	freeaddrinfo(found);
	return fd;
}

/* NULL if a shard does not answer in time, or memory runs out. */
static char *scrape(const struct exporter *exporter)
{
	struct metrics *all = calloc(exporter->count, sizeof(*all));
	uint64_t deadline_ns = monotonic_ns() + SHARDS_LIMIT_NS;
	char *text = NULL;
	size_t done = 0;

	while (all && done < exporter->count &&
	       !shard_metrics(exporter->shards[done], &all[done], deadline_ns))
		done++;
	if (done == exporter->count)
		text = metrics_text(all, done, true);
	while (done--)
		free(all[done].pools);
	free(all);
	return text;
}

/* Takes @text, which may be NULL. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, char *text)
{
	struct MHD_Response *response =
		text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE)
		     : NULL;
	enum MHD_Result result;

	if (!response) {
		free(text);
		return MHD_NO;
	}
	result = MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
					 "text/plain; version=0.0.4; charset=utf-8");
	if (result && status == MHD_HTTP_METHOD_NOT_ALLOWED)
		result = MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	if (result)
		result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result answer(void *exporter, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_len, void **state)
{
	char *text;

	if (strcmp(url, "/metrics") != 0)
		return respond(connection, MHD_HTTP_NOT_FOUND, strdup("Ask for /metrics.\n"));
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, strdup("Use GET.\n"));
	text = scrape(exporter);
	if (!text)
		return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE,
			       strdup("A shard is stalled, or memory has run out.\n"));
	return respond(connection, MHD_HTTP_OK, text);
}

int exporter_start(struct exporter *exporter, const struct config *config, bool remote,
		   struct error *err)
{
	const char *text = json_string(config->json, "metrics");
	struct address address;
	int fd;

	if (!text)
		return 0;
	if (address_parse(text, &address, err))
		return -EINVAL;
	if (!address.parsed.local && !remote)
		return failure(
			err, -EACCES,
			"metrics: %.200s is beyond loopback, and HTTP has no access control; use localhost, or pass --insecure",
			text);
	fd = address_listen(&address.parsed, err);
	if (fd < 0)
		return fd;
	exporter->http = MHD_start_daemon(
		MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, exporter,
		MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
		MHD_OPTION_CONNECTION_TIMEOUT, IDLE_LIMIT_S, MHD_OPTION_END);
	if (!exporter->http)
		return failure(err, -ENOMEM, "metrics: cannot start the HTTP server");
	log_line(LOG_INFO, "metrics at http://%s/metrics", text);
	return 0;
}

void exporter_stop(struct exporter *exporter)
{
	if (exporter->http)
		MHD_stop_daemon(exporter->http);
}
