// SPDX-License-Identifier: BSD-3-Clause
/* The file that says who a client is, and the greeting in which it proves that. */
#include <cjson/cJSON.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "client/internal.h"

#define FILE_BYTES_MAX (16 * KIB)

enum field {
	PRINCIPAL,
	SECRET,
	SERVER_NAME,
	CA_PATH, /* the rest are paths */
	CERT_PATH,
	KEY_PATH,
	FIELDS
};

static const char *const field_names[FIELDS] = {
	"principal", "secret", "server_name", "ca_path", "cert_path", "key_path",
};

struct credentials {
	struct pv_tls tls;
	char *fields[FIELDS];
	uint8_t secret[SECRET_BYTES];
};

void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	if (credentials->fields[SECRET])
		explicit_bzero(credentials->fields[SECRET], strlen(credentials->fields[SECRET]));
	for (size_t i = 0; i < FIELDS; i++)
		free(credentials->fields[i]);
	explicit_bzero(credentials, sizeof(*credentials));
	free(credentials);
}

/* No message quotes the file, for any part of it may be the secret. */
static int read_json(const char *path, cJSON **out, struct error *err)
{
	char text[FILE_BYTES_MAX + 1];
	FILE *file = fopen(path, "re");
	size_t len;
	int rc = 0;

	if (!file)
		return failure(err, -errno, "cannot open it: %m");
	len = fread(text, 1, sizeof(text), file);
	if (ferror(file))
		rc = failure(err, -errno, "cannot read it: %m");
	fclose(file);
	if (!rc && len > FILE_BYTES_MAX)
		rc = failure(err, -E2BIG, "it is larger than the limit of 16 KiB");
	if (!rc) {
		text[len] = '\0';
		*out = cJSON_ParseWithOpts(text, NULL, true);
		if (!cJSON_IsObject(*out))
			rc = failure(err, -EINVAL,
				     "expected a JSON object, as pmkvadm access add writes one");
	}
	explicit_bzero(text, len);
	return rc;
}

/* A relative path starts at @folder, which is the file's own. */
static int take_fields(struct credentials *credentials, const cJSON *json, const char *folder,
		       struct error *err)
{
	int taken = 0;

	for (size_t i = 0; i < FIELDS; i++) {
		const cJSON *item = cJSON_GetObjectItemCaseSensitive(json, field_names[i]);
		const char *text = cJSON_GetStringValue(item);
		bool relative = text && i >= CA_PATH && *text != '/';
		char *copy;

		if (!item)
			continue;
		if (!text || !*text)
			return failure(err, -EINVAL, "%s: expected a string that is not empty",
				       field_names[i]);
		if (asprintf(&copy, "%s%s%s", relative ? folder : "", relative ? "/" : "", text) <
		    0)
			return failure(err, -ENOMEM, "out of memory");
		credentials->fields[i] = copy;
		taken++;
	}
	if (taken == cJSON_GetArraySize(json))
		return 0;
	return failure(
		err, -EINVAL,
		"a key is unknown or repeated; expected principal, secret, ca_path, server_name, cert_path or key_path");
}

static int check_fields(struct credentials *credentials, const char *path, struct error *err)
{
	char *const *fields = credentials->fields;

	if (!fields[CERT_PATH] != !fields[KEY_PATH] ||
	    ((fields[CERT_PATH] || fields[SERVER_NAME]) && !fields[CA_PATH]))
		return failure(
			err, -EINVAL,
			"expected cert_path and key_path together, and ca_path with them or with server_name");
	if (!fields[PRINCIPAL] && !fields[SECRET] && fields[CA_PATH])
		return 0;
	if (!principal_name_valid(fields[PRINCIPAL]))
		return failure(err, -EINVAL,
			       "principal: expected a name of 1 to %u letters, digits and ._@-",
			       PRINCIPAL_NAME_MAX);
	if (!secret_read(fields[SECRET], credentials->secret))
		return failure(err, -EINVAL, "secret: expected %u hexadecimal digits",
			       2 * SECRET_BYTES);
	return secret_check_file(path, err);
}

static int load(struct credentials *credentials, const char *path, struct error *err)
{
	char *copy = strdup(path), *folder = NULL;
	cJSON *json = NULL;
	int rc = read_json(path, &json, err);

	if (!rc && !(folder = copy ? realpath(dirname(copy), NULL) : NULL))
		rc = failure(err, -errno, "cannot find its folder: %m");
	rc = rc ?: take_fields(credentials, json, folder, err);
	cJSON_Delete(json);
	free(folder);
	free(copy);
	return rc ?: check_fields(credentials, path, err);
}

int credentials_load(struct pmkv_conn *conn, const char *path)
{
	struct credentials *credentials;
	int rc;

	path = path ?: secure_getenv("PMKV_CREDENTIALS");
	if (!path || !*path)
		return 0;
	credentials = conn->credentials = calloc(1, sizeof(*credentials));
	if (!credentials)
		return failure(&conn->err, -ENOMEM, "out of memory");
	rc = load(credentials, path, &conn->err);
	/* -ENOENT would say that there is no such pool or key. */
	if (rc)
		return failure(&conn->err, rc == -ENOENT ? -ENOKEY : rc, "credentials %.300s: %s",
			       path, conn->err.text);

	credentials->tls = (struct pv_tls){
		.cert_path = credentials->fields[CERT_PATH],
		.key_path = credentials->fields[KEY_PATH],
		.ca_path = credentials->fields[CA_PATH],
		.server_name = credentials->fields[SERVER_NAME],
		.name = credentials->fields[PRINCIPAL],
		.secret = credentials->fields[SECRET] ? credentials->secret : NULL,
	};
	pv_cq_dial_tls(conn->cq, &credentials->tls);
	return 0;
}

static int unproven(struct pmkv_conn *conn)
{
	return failure(
		&conn->err, -EKEYREJECTED,
		"%s has not proved that it is the daemon of these credentials; start pmkvd with --access and use a principal's secret, or connect without credentials",
		conn->uri);
}

static int answer(struct pmkv_conn *conn, const struct wire_challenge *challenge)
{
	const uint8_t *secret = conn->credentials->secret;
	struct wire_request request = { .opcode = WIRE_PROVE, .data_len = WIRE_PROOF_BYTES };
	uint8_t ours[WIRE_PROOF_BYTES], theirs[WIRE_PROOF_BYTES];
	struct waiter waiter = { .data = theirs, .data_max = sizeof(theirs) };
	int rc;

	if (!wire_prove(secret, challenge, WIRE_CLIENT, ours))
		return failure(&conn->err, -ENOMEM, "OpenSSL cannot compute an HMAC");
	rc = conn_ask(conn, NULL, &request, NULL, ours, &waiter);
	if (rc || wire_proof_holds(secret, challenge, WIRE_SHARD, theirs, waiter.reply.data_len))
		return rc;
	return unproven(conn);
}

int conn_greet(struct pmkv_conn *conn)
{
	const struct pv_tls *own = conn->credentials ? &conn->credentials->tls : NULL;
	struct wire_request hello = { .opcode = WIRE_HELLO,
				      .expected = WIRE_MAGIC,
				      .arg = WIRE_VERSION };
	struct wire_challenge challenge = { 0 };
	struct waiter waiter = { .data = challenge.shard_nonce, .data_max = WIRE_NONCE_BYTES };
	struct pv_peer daemon = { 0 };
	int rc;

	if (own)
		pv_identify(conn->ep, &daemon);
	/* A pre-shared key has proved each side to the other already. */
	if (own && own->secret && daemon.proof != PV_SECRET) {
		if (getentropy(challenge.client_nonce, WIRE_NONCE_BYTES))
			return failure(&conn->err, -errno, "cannot choose a challenge: %m");
		memcpy(challenge.binding, daemon.binding, sizeof(challenge.binding));
		hello.key_len = (uint32_t)strlen(own->name);
		hello.data_len = WIRE_NONCE_BYTES;
		memcpy(challenge.name, own->name, hello.key_len);
	}
	rc = conn_ask(conn, NULL, &hello, challenge.name, challenge.client_nonce, &waiter);
	if (rc || !own)
		return rc;
	if (hello.key_len && waiter.reply.data_len == WIRE_NONCE_BYTES)
		return answer(conn, &challenge);
	/* TLS vouches for the daemon, and so does the path of a local socket; nothing else. */
	return daemon.proof ? 0 : unproven(conn);
}
