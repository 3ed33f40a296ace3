// SPDX-License-Identifier: BSD-3-Clause
/*
 * The daemon's access file, and a client's credentials. A refusal has a message, which never
 * quotes the secret. What is accepted is accepted with a byte-order mark too.
 */
#include <stdlib.h>
#include <string.h>

#include "../../daemon/security.h"
#include "client/internal.h"
#include "fuzz.h"

#define BOM    "\xef\xbb\xbf"
#define SECRET "00112233445566778899aabbccddeeff0f1e2d3c4b5a69788796a5b4c3d2e1f0"

static bool read_as_access(struct error *err)
{
	struct access_file file = { .path = scratch("file") };

	if (access_file_read(&file, err))
		return false;
	for (size_t i = 0; i < file.rules->count; i++) {
		const struct principal *principal = &file.rules->principals[i];

		require(principal_name_valid(principal->name));
		require(access_secret_holder(file.rules, principal->name) ==
			(principal->has_secret ? principal : NULL));
		for (size_t j = 0; j < principal->rule_count; j++) {
			const struct rule *rule = &principal->rules[j];

			require(!(rule->rights &
				  ~principal_rights(principal, rule->name, strlen(rule->name))));
		}
	}
	access_put(file.rules);
	return true;
}

static bool read_as_credentials(struct error *err)
{
	static struct pmkv_conn conn;
	int rc;

	require(conn.cq || !pv_cq_create(&conn.cq, err));
	rc = credentials_load(&conn, scratch("file"));
	credentials_free(conn.credentials);
	*err = conn.err;
	return !rc;
}

static void try(bool (*read)(struct error *err), struct input input)
{
	struct error err = { "" };
	char *marked;

	file_store(scratch("file"), input.at, input.left);
	if (!read(&err)) {
		/* A key's name may be quoted, and the input can put anything there. */
		bool in_place = memmem(input.at, input.left, "\"secret\":\"" SECRET "\"",
				       sizeof("\"secret\":\"" SECRET "\"") - 1);
		const uint8_t *first = memmem(input.at, input.left, SECRET, sizeof(SECRET) - 1);

		require(is_message(err.text, strlen(err.text)));
		require(!in_place || !strstr(err.text, SECRET) ||
			memmem(first + 1, input.at + input.left - first - 1, SECRET,
			       sizeof(SECRET) - 1));
	} else if (input.at[0] != (uint8_t)BOM[0]) {
		marked = malloc(sizeof(BOM) + input.left);
		memcpy(stpcpy(marked, BOM), input.at, input.left);
		file_store(scratch("file"), marked, strlen(BOM) + input.left);
		free(marked);
		require(read(&err));
	}
}

void fuzz_one(struct input input)
{
	try(read_as_access, input);
	try(read_as_credentials, input);
}

static void add_seed(bool (*read)(struct error *err), const char *text)
{
	struct error err;

	file_store(scratch("file"), text, strlen(text));
	require(read(&err));
	seed_save(text, strlen(text));
}

void fuzz_setup(void)
{
	add_seed(read_as_access,
		 "{\"principals\":{\"ann\":{\"secret\":\"" SECRET
		 "\",\"quota_mib\":9,\"map\":false,"
		 "\"pools\":{\"p*\":[\"read\",\"create\"],\"q\":[\"write\",\"invoke\"]}},"
		 "\"bob\":{\"user\":\"0\",\"certificate\":\"b\",\"connections\":2,"
		 "\"pools\":{\"*\":[\"administer\"]}}}}");
	add_seed(read_as_credentials, "{\"principal\":\"ann\",\"secret\":\"" SECRET "\"}");
	add_seed(
		read_as_credentials,
		"{\"ca_path\":\"ca\",\"server_name\":\"s\",\"cert_path\":\"/c\",\"key_path\":\"k\"}");
}
