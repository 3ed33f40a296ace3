// SPDX-License-Identifier: BSD-3-Clause
/* etcd's requests. The gateway writes bytes in base64, 64-bit numbers as text, and omits zeros. */
#include <inttypes.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>

#include "cluster/gateway.h"

char *base64_encode(const void *bytes, size_t len)
{
	size_t size = len / 3 * 4 + 5;
	char *text = malloc(size);

	if (text)
		b64_ntop(bytes, len, text, size);
	return text;
}

char *base64_decode(const char *text, size_t *len)
{
	size_t size = strlen(text) + 1;
	char *bytes = malloc(size);
	int count = bytes ? b64_pton(text, (uint8_t *)bytes, size) : -1;

	if (count < 0) {
		free(bytes);
		return NULL;
	}
	*len = (size_t)count;
	bytes[count] = '\0';
	return bytes;
}

static uint64_t number_of(const cJSON *object, const char *name)
{
	return strtoull(text_of(object, name) ?: "0", NULL, 10);
}

uint64_t etcd_revision(const struct etcd *etcd)
{
	return etcd->revision;
}

/* A request as it is written. All that goes into it is base64 or a number, so needs no escapes. */
struct request {
	struct etcd *etcd;
	FILE *out;
	char *text;
	size_t len;
	bool failed;
};

static int request_begin(struct request *request, struct etcd *etcd)
{
	*request = (struct request){ .etcd = etcd };
	request->out = open_memstream(&request->text, &request->len);
	return request->out ? 0 : failure(etcd->err, -ENOMEM, "out of memory");
}

static void write_bytes(struct request *request, const char *name, const char *bytes)
{
	char *text = base64_encode(bytes, strlen(bytes));

	request->failed |= !text;
	fprintf(request->out, "\"%s\":\"%s\"", name, text ?: "");
	free(text);
}

/* Returns whether it is a folder. */
static bool write_key(struct request *request, const char *key)
{
	char full[sizeof(request->etcd->prefix) + ETCD_KEY_SIZE];
	char *last = full + snprintf(full, sizeof(full), "%s%s", request->etcd->prefix, key) - 1;

	write_bytes(request, "key", full);
	if (*last != '/')
		return false;
	++*last;
	fputc(',', request->out);
	write_bytes(request, "range_end", full);
	return true;
}

static int ask(struct etcd *etcd, const char *path, const char *text, cJSON **reply)
{
	int rc = gateway_post(etcd, path, text, reply);

	if (!rc)
		etcd->revision = number_of(
			member_of(member_of(*reply, "result") ?: *reply, "header"), "revision");
	return rc;
}

static int request_send(struct request *request, const char *path, cJSON **reply)
{
	int rc;

	request->failed |= ferror(request->out);
	if (fclose(request->out) || request->failed)
		rc = failure(request->etcd->err, -ENOMEM, "out of memory");
	else
		rc = ask(request->etcd, path, request->text, reply);
	free(request->text);
	return rc;
}

static int visit_pair(struct etcd *etcd, const cJSON *pair, etcd_visit_fn *visit, void *arg)
{
	size_t prefix_len = strlen(etcd->prefix), key_len = 0, len = 0;
	char *key = base64_decode(text_of(pair, "key") ?: "", &key_len);
	char *text = base64_decode(text_of(pair, "value") ?: "", &len);
	cJSON *value = text ? cJSON_ParseWithLength(text, len) : NULL;
	int rc;

	if (key && text && key_len > prefix_len)
		rc = visit(&(struct etcd_entry){ key + prefix_len, value,
						 number_of(pair, "create_revision"),
						 number_of(pair, "mod_revision") },
			   arg);
	else
		rc = failure(etcd->err, -EPROTO,
			     "etcd's reply is malformed; check that it is etcd");
	cJSON_Delete(value);
	free(text);
	free(key);
	return rc;
}

int etcd_get(struct etcd *etcd, const char *key, uint64_t since, etcd_visit_fn *visit, void *arg)
{
	struct request request;
	const cJSON *pair;
	cJSON *reply;
	int rc = request_begin(&request, etcd);

	if (rc)
		return rc;
	fputc('{', request.out);
	write_key(&request, key);
	if (since)
		fprintf(request.out,
			",\"min_mod_revision\":\"%" PRIu64
			"\",\"sort_target\":\"MOD\",\"sort_order\":\"ASCEND\"",
			since);
	fputc('}', request.out);
	rc = request_send(&request, "kv/range", &reply);
	if (rc)
		return rc;
	cJSON_ArrayForEach(pair, member_of(reply, "kvs"))
		rc = rc ?: visit_pair(etcd, pair, visit, arg);
	cJSON_Delete(reply);
	return rc;
}

static void write_txn(struct request *request, const struct etcd_txn *txn)
{
	FILE *out = request->out;

	fputs("{\"compare\":[", out);
	for (uint32_t i = 0; i < ETCD_TXN_MAX && txn->conditions[i].key; i++) {
		bool folder;

		fputs(i ? ",{" : "{", out);
		folder = write_key(request, txn->conditions[i].key);
		fprintf(out, ",\"result\":\"%s\",\"target\":\"%s_revision\":\"%" PRIu64 "\"}",
			folder ? "LESS" : "EQUAL",
			txn->conditions[i].created ? "CREATE\",\"create" : "MOD\",\"mod",
			txn->conditions[i].revision + folder);
	}
	fputs("],\"success\":[", out);
	for (uint32_t i = 0; i < ETCD_TXN_MAX && txn->changes[i].key; i++) {
		fprintf(out, "%s{\"request_%s\":{", i ? "," : "",
			txn->changes[i].value ? "put" : "delete_range");
		write_key(request, txn->changes[i].key);
		if (txn->changes[i].value) {
			fprintf(out, ",\"lease\":\"%" PRIu64 "\",", txn->changes[i].lease);
			write_bytes(request, "value", txn->changes[i].value);
		}
		fputs("}}", out);
	}
	fputs("]}", out);
}

int etcd_commit(struct etcd *etcd, const struct etcd_txn *txn)
{
	struct request request;
	cJSON *reply;
	int rc = request_begin(&request, etcd);

	if (rc)
		return rc;
	write_txn(&request, txn);
	rc = request_send(&request, "kv/txn", &reply);
	if (rc)
		return rc;
	if (!cJSON_IsTrue(member_of(reply, "succeeded")))
		rc = failure(etcd->err, -EAGAIN, "someone else changed %s%s meanwhile; try again",
			     etcd->prefix, txn->changes[0].key);
	cJSON_Delete(reply);
	return rc;
}

/* Sends one number, and takes one from the reply. */
static int lease_ask(struct etcd *etcd, const char *path, const char *name, uint64_t number,
		     const char *wanted, uint64_t *result)
{
	char request[64];
	cJSON *reply;
	int rc;

	snprintf(request, sizeof(request), "{\"%s\":\"%" PRIu64 "\"}", name, number);
	rc = ask(etcd, path, request, &reply);
	if (rc)
		return rc;
	*result = number_of(member_of(reply, "result") ?: reply, wanted);
	cJSON_Delete(reply);
	return 0;
}

int etcd_lease_grant(struct etcd *etcd, uint32_t seconds, uint64_t *lease)
{
	return lease_ask(etcd, "lease/grant", "TTL", seconds, "ID", lease);
}

int etcd_lease_renew(struct etcd *etcd, uint64_t lease)
{
	uint64_t seconds;
	int rc = lease_ask(etcd, "lease/keepalive", "ID", lease, "TTL", &seconds);

	return rc ?: seconds ? 0 : failure(etcd->err, -ENOENT, "the lease has run out");
}

int etcd_lease_revoke(struct etcd *etcd, uint64_t lease)
{
	uint64_t ignored;

	return lease_ask(etcd, "lease/revoke", "ID", lease, "ID", &ignored);
}
