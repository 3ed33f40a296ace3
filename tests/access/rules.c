/* SPDX-License-Identifier: BSD-3-Clause */
/* The daemon's configuration and access file, and connecting as its principals. */
#include <fcntl.h>
#include <signal.h>

#include "access.h"

static cJSON *draft;

static void secret_of(const char *name, uint8_t secret[SECRET_BYTES])
{
	memset(secret, 0xa5, SECRET_BYTES);
	memcpy(secret, name, strnlen(name, SECRET_BYTES));
}

static void add_secret(cJSON *object, const char *name)
{
	char digits[2 * SECRET_BYTES + 1];
	uint8_t secret[SECRET_BYTES];

	secret_of(name, secret);
	for (size_t i = 0; i < SECRET_BYTES; i++)
		snprintf(digits + 2 * i, 3, "%02x", secret[i]);
	cJSON_AddStringToObject(object, "secret", digits);
}

/* Returns the file's path, which lasts until the next call. */
static const char *write_file(const char *name, const char *text)
{
	static char path[PATH_BYTES];
	char fresh[PATH_BYTES];
	int fd;

	snprintf(fresh, sizeof(fresh), "%s/fresh", rig.root);
	snprintf(path, sizeof(path), "%s/%s", rig.root, name);
	fd = open(fresh, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	close(fd);
	assert_return_code(rename(fresh, path), errno);
	return path;
}

static const char *write_json(const char *name, const cJSON *json)
{
	char *text = cJSON_Print(json);
	const char *path = write_file(name, text);

	free(text);
	return path;
}

static const char *write_credentials(const char *file, const char *name, const char *owner)
{
	cJSON *json = cJSON_CreateObject();
	const char *path;

	cJSON_AddStringToObject(json, "principal", name);
	add_secret(json, owner);
	path = write_json(file, json);
	cJSON_Delete(json);
	return path;
}

cJSON *principal(const char *name)
{
	cJSON *one = cJSON_GetObjectItem(draft->child, name);

	if (!one) {
		one = cJSON_AddObjectToObject(draft->child, name);
		add_secret(one, name);
		cJSON_AddObjectToObject(one, "pools");
	}
	return one;
}

cJSON *allow(const char *name, const char *pool, unsigned rights)
{
	static const char *const names[] = { "read", "write", "invoke", "administer", "create" };
	cJSON *pools = cJSON_GetObjectItem(principal(name), "pools"), *array;

	cJSON_DeleteItemFromObject(pools, pool);
	array = cJSON_AddArrayToObject(pools, pool);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (rights & 1U << i)
			cJSON_AddItemToArray(array, cJSON_CreateString(names[i]));
	}
	return principal(name);
}

void forget(const char *name)
{
	cJSON_DeleteItemFromObject(draft->child, name);
}

void rules_free(void)
{
	cJSON_Delete(draft);
}

const char *rules_configure(void)
{
	char config[8 * PATH_BYTES];

	rules_free();
	draft = cJSON_Parse("{\"principals\": {}}");
	cJSON_AddNumberToObject(allow("admin", "*", EVERY_RIGHT), "quota_mib", 1024);
	setenv("PMKV_CREDENTIALS", write_credentials("admin.json", "admin", "admin"), 1);
	snprintf(
		config, sizeof(config),
		"{\"security\": {\"access_path\": \"%s\"},"
		" \"limits\": {\"connections\": %u, \"pools\": %u, \"handshake_ms\": %u},"
		" \"shards\": [{\"data\": \"%s\", \"listen\": [\"%s\"], \"ado_plugins\": [\"passthru\"]}]}",
		write_json("access.json", draft), CONNECTIONS_MAX, POOLS_MAX, HANDSHAKE_MS,
		rig.data, rig.uri);
	return write_file("config.json", config);
}

int connect_with(const char *name, const char *owner, struct pmkv_conn **out)
{
	struct pmkv_connect_opts opts = {
		.size = sizeof(opts),
		.credentials = write_credentials("credentials.json", name, owner),
	};

	return pmkv_connect(rig.uri, &opts, out);
}

int try_connect(const char *name)
{
	struct pmkv_conn *conn = NULL;
	int rc = connect_with(name, name, &conn);

	pmkv_disconnect(conn);
	return rc;
}

/* Each draft has a principal that no earlier one had. */
void rules_apply(void)
{
	static unsigned count;
	char witness[32];

	snprintf(witness, sizeof(witness), "witness-%u", ++count);
	principal(witness);
	write_json("access.json", draft);
	forget(witness);
	assert_return_code(kill(rig.daemon, SIGHUP), errno);
	assert_soon(!try_connect(witness));
}

struct client client_as(const char *name)
{
	struct client client;

	assert_ok(connect_with(name, name, &client.conn));
	assert_ok(pmkv_pool_open(client.conn, POOL_NAME, 0, &client.pool));
	return client;
}

#define HELLO(...) \
	REQUEST(.opcode = WIRE_HELLO, .expected = WIRE_MAGIC, .arg = WIRE_VERSION, __VA_ARGS__)

struct wire_challenge raw_challenge(struct raw *raw, const char *name)
{
	struct wire_challenge challenge = { .client_nonce = "the same each time" };

	memcpy(challenge.name, name, strlen(name));
	assert_ok(raw_call(raw, HELLO(.data_len = WIRE_NONCE_BYTES), name, challenge.client_nonce));
	assert_int_equal(raw->reply->data_len, WIRE_NONCE_BYTES);
	memcpy(challenge.shard_nonce, raw->reply + 1, WIRE_NONCE_BYTES);
	return challenge;
}

void prove_as(const char *name, const struct wire_challenge *challenge, enum wire_prover prover,
	      uint8_t proof[WIRE_PROOF_BYTES])
{
	uint8_t secret[SECRET_BYTES];

	secret_of(name, secret);
	assert_true(wire_prove(secret, challenge, prover, proof));
}

int raw_prove(struct raw *raw, const uint8_t proof[WIRE_PROOF_BYTES])
{
	return raw_call(raw, REQUEST(.opcode = WIRE_PROVE, .data_len = WIRE_PROOF_BYTES), NULL,
			proof);
}

struct raw *raw_as(const char *name)
{
	uint8_t secret[SECRET_BYTES], proof[WIRE_PROOF_BYTES];
	struct wire_challenge challenge;
	struct raw *raw;

	secret_of(name, secret);
	raw = raw_dial(&(struct pv_tls){ .name = name, .secret = secret });
	if (over("tcp")) {
		assert_ok(raw_call(raw, HELLO(.data_len = 0), NULL, NULL));
		return raw;
	}
	challenge = raw_challenge(raw, name);
	prove_as(name, &challenge, WIRE_CLIENT, proof);
	assert_ok(raw_prove(raw, proof));
	return raw;
}

void raw_open_pool(struct raw *raw)
{
	assert_ok(raw_call(raw, REQUEST(.opcode = WIRE_POOL_OPEN), POOL_NAME, NULL));
	raw->handle = raw->reply->result;
}

int raw_replica(struct raw *raw, const struct replica_request *replica)
{
	struct wire_request request =
		REQUEST(.opcode = WIRE_REPLICA, .tag = 1, .handle = raw->handle,
			.key_len = sizeof(*replica), .arg = MIB);

	memcpy(mempcpy(raw->outbox, &request, sizeof(request)), replica, sizeof(*replica));
	assert_true(raw_send(raw, raw->outbox, wire_request_size(&request)));
	assert_non_null(raw_reply(raw));
	return raw->reply->status;
}
