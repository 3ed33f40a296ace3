// SPDX-License-Identifier: BSD-3-Clause
/* Reaching etcd: its addresses, TLS, the password, and one request with its reply. */
#include "cluster/gateway.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_GROUP	"pmkv"
#define DEFAULT_PORT	"2379"
#define REQUEST_MS	5000L
#define REPLY_BYTES_MAX (64 * MIB)
#define PASSWORD_MAX	1024U
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define URI_FORM	"write etcd://HOST[:PORT][,HOST[:PORT]]...[/GROUP], or etcds:// for TLS"

/* gRPC's status codes, which the gateway passes on. */
#define CODE_INVALID	     3
#define CODE_NOT_FOUND	     5
#define CODE_DENIED	     7
#define CODE_UNAUTHENTICATED 16

int etcd_check_name(const char *what, const char *name, struct error *err)
{
	size_t len = name ? strspn(name, NAME_CHARACTERS) : 0;

	if (len && !name[len] && len <= PMKV_NODE_NAME_MAX)
		return 0;
	return failure(err, -EINVAL,
		       "\"%.80s\" cannot name a %s; give 1 to %u letters, digits, '.', '_' and '-'",
		       name ?: "", what, PMKV_NODE_NAME_MAX);
}

static int endpoint_add(struct etcd *etcd, bool tls, const char *host, size_t len)
{
	CURLU *url = libcurl.url();
	char *text = NULL, *port = NULL;
	bool valid = len && !memchr(host, '@', len) && etcd->endpoint_count < ENDPOINTS_MAX &&
		     asprintf(&text, "http%s://%.*s", tls ? "s" : "", (int)len, host) > 0 &&
		     !libcurl.url_set(url, CURLUPART_URL, text, 0);

	if (valid && libcurl.url_get(url, CURLUPART_PORT, &port, 0))
		valid = !libcurl.url_set(url, CURLUPART_PORT, DEFAULT_PORT, 0);
	valid = valid &&
		!libcurl.url_get(url, CURLUPART_URL, &etcd->endpoints[etcd->endpoint_count++], 0);
	libcurl.free(port);
	libcurl.url_cleanup(url);
	free(text);
	return valid ? 0
		     : failure(etcd->err, -EINVAL,
			       "an address of etcd is malformed, or there are more than %u; " URI_FORM,
			       ENDPOINTS_MAX);
}

static int uri_read(struct etcd *etcd, const char *uri, bool *tls)
{
	const char *at, *group;
	int rc;

	*tls = !strncasecmp(uri, "etcds://", strlen("etcds://"));
	if (!*tls && strncasecmp(uri, "etcd://", strlen("etcd://")) != 0)
		return failure(etcd->err, -EINVAL, "\"%.200s\" names no cluster; " URI_FORM, uri);
	at = strchr(uri, '/') + 1;
	do {
		size_t len = strcspn(++at, ",/");

		rc = endpoint_add(etcd, *tls, at, len);
		at += len;
	} while (!rc && *at == ',');

	group = *at && at[1] ? at + 1 : DEFAULT_GROUP;
	snprintf(etcd->prefix, sizeof(etcd->prefix), "/pmkv/%.63s/", group);
	return rc ?: etcd_check_name("group", group, etcd->err);
}

static const char *setting(const char *given, const char *variable)
{
	const char *value = given ?: secure_getenv(variable);

	return value && *value ? value : NULL;
}

/* The password is the file's first line, however an editor saved it. */
static int login_prepare(struct etcd *etcd, const char *user, const char *path)
{
	char line[PASSWORD_MAX + sizeof(BYTE_ORDER_MARK "\r\n")] = "";
	char *password = line;
	FILE *file = fopen(path, "re");
	cJSON *login;

	if (!file)
		return failure(etcd->err, -EACCES, "cannot read etcd's password from %.300s: %m",
			       path);
	if (fgets(line, sizeof(line), file) &&
	    !strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		password += strlen(BYTE_ORDER_MARK);
	fclose(file);
	password[strcspn(password, "\r\n")] = '\0';
	if (!*password || strlen(password) > PASSWORD_MAX)
		return failure(
			etcd->err, -EINVAL,
			"%.300s must have etcd's password, of 1 to %u bytes, on its first line",
			path, PASSWORD_MAX);

	login = cJSON_CreateObject();
	if (cJSON_AddStringToObject(login, "name", user) &&
	    cJSON_AddStringToObject(login, "password", password))
		etcd->login = cJSON_PrintUnformatted(login);
	cJSON_Delete(login);
	return etcd->login ? 0 : failure(etcd->err, -ENOMEM, "out of memory");
}

static size_t reply_append(char *bytes, size_t size, size_t count, void *stream)
{
	return (uint64_t)ftell(stream) > REPLY_BYTES_MAX ? 0 : fwrite(bytes, size, count, stream);
}

static int curl_prepare(struct etcd *etcd, const struct pmkv_cluster_opts *opts, bool tls)
{
	const char *ca = setting(opts->etcd_ca_path, "PMKV_ETCD_CA_PATH");
	const char *cert = setting(opts->etcd_cert_path, "PMKV_ETCD_CERT_PATH");
	const char *key = setting(opts->etcd_key_path, "PMKV_ETCD_KEY_PATH");
	const char *user = setting(opts->etcd_user, "PMKV_ETCD_USER");
	const char *password = setting(opts->etcd_password_path, "PMKV_ETCD_PASSWORD_PATH");
	CURL *curl = etcd->curl = libcurl.easy_init();

	if (!tls && (ca || cert || key))
		return failure(
			etcd->err, -EINVAL,
			"a certificate or key is set for etcd, but etcd:// has no TLS; write etcds://");
	if (!user != !password)
		return failure(etcd->err, -EINVAL,
			       "etcd's user and password file go together; set both, or neither");
	/* An empty proxy overrides the environment's. A given authority replaces the system's. */
	if (!curl || libcurl.easy_setopt(curl, CURLOPT_PROXY, "") ||
	    libcurl.easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) ||
	    libcurl.easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
	    libcurl.easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)opts->silence_ms) ||
	    libcurl.easy_setopt(curl, CURLOPT_TIMEOUT_MS,
				MIN(REQUEST_MS, (long)opts->timeout_ms)) ||
	    libcurl.easy_setopt(curl, CURLOPT_ERRORBUFFER, etcd->curl_error) ||
	    libcurl.easy_setopt(curl, CURLOPT_WRITEFUNCTION, reply_append) ||
	    libcurl.easy_setopt(curl, CURLOPT_SSLCERT, cert) ||
	    libcurl.easy_setopt(curl, CURLOPT_SSLKEY, key) ||
	    (ca && (libcurl.easy_setopt(curl, CURLOPT_CAINFO, ca) ||
		    libcurl.easy_setopt(curl, CURLOPT_CAPATH, NULL))))
		return failure(etcd->err, -ENOMEM, "cannot set up libcurl");
	return user ? login_prepare(etcd, user, password) : 0;
}

int etcd_open(const char *uri, const struct pmkv_cluster_opts *opts, struct error *err,
	      struct etcd **out)
{
	struct etcd *etcd;
	bool tls;
	int rc = libcurl_load(err);

	if (rc)
		return rc;
	etcd = calloc(1, sizeof(*etcd));
	if (!etcd)
		return failure(err, -ENOMEM, "out of memory");
	etcd->err = err;
	rc = uri_read(etcd, uri, &tls);
	rc = rc ?: curl_prepare(etcd, opts, tls);
	if (rc)
		etcd_close(etcd);
	else
		*out = etcd;
	return rc;
}

void etcd_close(struct etcd *etcd)
{
	if (!etcd)
		return;
	libcurl.easy_cleanup(etcd->curl);
	libcurl.slist_free_all(etcd->token);
	for (uint32_t i = 0; i < etcd->endpoint_count; i++)
		libcurl.free(etcd->endpoints[i]);
	free(etcd->login);
	free(etcd);
}

static int refusal(struct etcd *etcd, const char *endpoint, long status, const cJSON *reply)
{
	const cJSON *number = member_of(reply, "code");
	const char *message = text_of(reply, "message");
	int code = cJSON_IsNumber(number) ? number->valueint : 0;

	if (!message)
		return failure(
			etcd->err, -EHOSTUNREACH,
			"%s gave HTTP status %ld and no answer of etcd's; check the address, and that its gRPC gateway is on",
			endpoint, status);
	/* A wrong or missing password is only "invalid". */
	if (code == CODE_DENIED || code == CODE_UNAUTHENTICATED ||
	    (code == CODE_INVALID && strstr(message, "user")))
		return failure(
			etcd->err, -EACCES,
			"%s: %.200s; check etcd's user and password, and their right to write under %s",
			endpoint, message, etcd->prefix);
	return failure(etcd->err, code == CODE_NOT_FOUND ? -ENOENT : -EHOSTUNREACH,
		       "%s: %.200s; check etcd", endpoint, message);
}

static int post(struct etcd *etcd, const char *path, const char *request, cJSON **reply)
{
	const char *endpoint = etcd->endpoints[etcd->current];
	char url[512], *text = NULL;
	size_t len = 0;
	FILE *stream = open_memstream(&text, &len);
	long status = 0;
	CURLcode code;
	int rc;

	if (!stream)
		return failure(etcd->err, -ENOMEM, "out of memory");
	snprintf(url, sizeof(url), "%sv3/%s", endpoint, path);
	etcd->curl_error[0] = '\0';
	code = libcurl.easy_setopt(etcd->curl, CURLOPT_URL, url)
		       ?: libcurl.easy_setopt(etcd->curl, CURLOPT_POSTFIELDS, request)
		       ?: libcurl.easy_setopt(etcd->curl, CURLOPT_HTTPHEADER, etcd->token)
		       ?: libcurl.easy_setopt(etcd->curl, CURLOPT_WRITEDATA, stream)
		       ?: libcurl.easy_perform(etcd->curl);
	libcurl.easy_getinfo(etcd->curl, CURLINFO_RESPONSE_CODE, &status);
	*reply = fclose(stream) || code ? NULL : cJSON_ParseWithLength(text, len);
	free(text);
	if (code)
		return failure(
			etcd->err, -EHOSTUNREACH,
			"cannot reach etcd at %s: %s; check that it runs, and its address and certificates",
			endpoint,
			*etcd->curl_error ? etcd->curl_error : libcurl.easy_strerror(code));
	/* The reply of a stream is wrapped. */
	if (status == 200 && member_of(member_of(*reply, "result") ?: *reply, "header"))
		return 0;
	rc = refusal(etcd, endpoint, status,
		     member_of(*reply, "message") ? *reply : member_of(*reply, "error"));
	cJSON_Delete(*reply);
	return rc;
}

static int log_in(struct etcd *etcd)
{
	char *header;
	cJSON *reply;
	int rc;

	libcurl.slist_free_all(etcd->token);
	etcd->token = NULL;
	rc = post(etcd, "auth/authenticate", etcd->login, &reply);
	if (rc)
		return rc;
	if (asprintf(&header, "Authorization: %s", text_of(reply, "token") ?: "") > 0) {
		etcd->token = libcurl.slist_append(NULL, header);
		free(header);
	}
	cJSON_Delete(reply);
	return etcd->token ? 0 : failure(etcd->err, -ENOMEM, "out of memory");
}

int gateway_post(struct etcd *etcd, const char *path, const char *request, cJSON **reply)
{
	int rc = -EHOSTUNREACH;

	for (uint32_t tries = 0; rc == -EHOSTUNREACH && tries < etcd->endpoint_count; tries++) {
		rc = etcd->login && !etcd->token ? -EACCES : post(etcd, path, request, reply);
		/* A token runs out, and dies with its member. */
		if (rc == -EACCES && etcd->login)
			rc = log_in(etcd) ?: post(etcd, path, request, reply);
		if (rc == -EHOSTUNREACH) {
			etcd->current = (etcd->current + 1) % etcd->endpoint_count;
			libcurl.slist_free_all(etcd->token);
			etcd->token = NULL;
		}
	}
	return rc;
}
