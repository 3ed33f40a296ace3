// SPDX-License-Identifier: BSD-3-Clause
/* The caller's structs start with their size, and may be newer than the library. */
#include "client/internal.h"

/* No struct will grow to this; a size past it was never set. */
#define STRUCT_BYTES_MAX 4096U

static int size_check(const void *theirs, size_t our_size, const char *name, struct error *err)
{
	const uint32_t *size = theirs;

	if (!size)
		return failure(err, -EINVAL, "the struct %s is NULL", name);
	if (*size < our_size || *size > STRUCT_BYTES_MAX)
		return failure(err, -EINVAL,
			       "the struct %s has size %u; zero it, then set its size to sizeof",
			       name, *size);
	return 0;
}

int sized_check(const void *theirs, size_t our_size, const char *name, struct error *err)
{
	const uint8_t *bytes = theirs;
	int rc = size_check(theirs, our_size, name, err);

	for (size_t i = our_size; !rc && i < *(const uint32_t *)theirs; i++) {
		if (bytes[i])
			return failure(
				err, -E2BIG,
				"the struct %s sets a field that libpmkv %s does not know; upgrade it",
				name, PMKV_VERSION);
	}
	return rc;
}

/* Fills @theirs from the shard. Fields that the shard or the library lacks become zero. */
int sized_ask(struct pmkv_conn *conn, struct pmkv_pool *pool, uint16_t opcode, void *theirs,
	      size_t our_size, const char *name)
{
	struct waiter waiter = { .data = theirs, .data_max = our_size };
	uint32_t *size = theirs;
	uint32_t their_size;
	int rc = size_check(theirs, our_size, name, &conn->err);

	if (rc)
		return rc;
	their_size = *size;
	memset(theirs, 0, their_size);
	rc = conn_ask(conn, pool, &(struct wire_request){ .opcode = opcode }, NULL, NULL, &waiter);
	*size = their_size;
	return rc;
}
