// SPDX-License-Identifier: BSD-3-Clause
#include "wire/wire.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

bool wire_requests_whole(const void *message, size_t len)
{
	const struct wire_request *request = message;
	bool linked = false;

	while (len >= sizeof(*request) && wire_request_size(request) <= len) {
		if (!request->tag || (linked && !(request->flags & WIRE_ATOMIC)))
			return false;
		linked = request->flags & WIRE_ATOMIC && request->flags & WIRE_LINKED;
		len -= wire_request_size(request);
		request = wire_next(request);
	}
	return !len && !linked;
}

/* Text: valid UTF-8 with no control character, so a name is safe wherever it is shown. */
static int name_is_text(const void *name, size_t len)
{
	PCRE2_SIZE where;
	int rc;
	pcre2_code *code = pcre2_compile((PCRE2_SPTR) "[\\p{Cc}/]", PCRE2_ZERO_TERMINATED,
					 PCRE2_UTF, &rc, &where, NULL);
	pcre2_match_data *match = pcre2_match_data_create(1, NULL);

	rc = -ENOMEM;
	if (code && match)
		rc = pcre2_match(code, name, len, 0, 0, match, NULL) == PCRE2_ERROR_NOMATCH;
	pcre2_match_data_free(match);
	pcre2_code_free(code);
	return rc;
}

int wire_check_name(const void *name, size_t len, struct error *err)
{
	int rc;

	if (!len)
		return failure(err, -EINVAL, "the pool's name is empty; give 1 to %u bytes",
			       PMKV_NAME_MAX);
	if (len > PMKV_NAME_MAX)
		return failure(err, -E2BIG, "the pool's name is too long; the limit is %u bytes",
			       PMKV_NAME_MAX);
	rc = name_is_text(name, len);
	if (rc < 0)
		return failure(err, rc, "out of memory");
	if (!rc)
		return failure(
			err, -EINVAL,
			"a pool's name must be UTF-8 text, with no '/' and no control character");
	return 0;
}

static int check_key(size_t len, struct error *err)
{
	if (unlikely(!len))
		return failure(err, -EINVAL, "the key is empty; give 1 to %u bytes", PMKV_KEY_MAX);
	if (unlikely(len > PMKV_KEY_MAX))
		return failure(err, -E2BIG, "the key has %zu bytes; the limit is %u", len,
			       PMKV_KEY_MAX);
	return 0;
}

int wire_check_op(uint32_t opcode, uint32_t flags, bool atomic, size_t key_len, size_t value_len,
		  struct error *err)
{
	uint32_t allowed = PMKV_IF_VERSION | (opcode == PMKV_OP_PUT ? PMKV_EXCL : 0);

	if (unlikely(opcode < PMKV_OP_GET || opcode > PMKV_OP_WRITE) && opcode != WIRE_REPLICA)
		return failure(err, -EINVAL, "opcode %u is unknown; use a PMKV_OP_ constant",
			       opcode);
	if (unlikely(flags & ~allowed))
		return failure(err, -EINVAL, "flags %#x are not valid for this operation",
			       flags & ~allowed);
	if (unlikely(flags == (PMKV_EXCL | PMKV_IF_VERSION)))
		return failure(err, -EINVAL,
			       "PMKV_EXCL and PMKV_IF_VERSION can never both hold; give one");
	if (unlikely(atomic && wire_op_reads(opcode)))
		return failure(
			err, -EINVAL,
			"an atomic batch cannot get; get first, then require that version with PMKV_OP_STAT");
	if (unlikely(atomic && opcode == PMKV_OP_WRITE))
		return failure(err, -EINVAL,
			       "an atomic batch cannot write a range; put the whole value");
	if (unlikely(opcode == PMKV_OP_WRITE && !value_len))
		return failure(err, -EINVAL, "the write has no bytes; give 1 or more");
	if (unlikely(wire_op_stores(opcode) && value_len > PMKV_VALUE_MAX))
		return failure(err, -E2BIG, "the value has %zu bytes; the limit is %u", value_len,
			       PMKV_VALUE_MAX);
	return check_key(key_len, err) ?: opcode == PMKV_OP_SWAP ? check_key(value_len, err) : 0;
}

int wire_check_invoke(uint32_t opcode, uint32_t flags, size_t key_len, size_t request_len,
		      size_t value_len, size_t create_len, struct error *err)
{
	bool puts = opcode == PMKV_OP_INVOKE_PUT;
	uint32_t allowed = puts ? PMKV_DETACHED : PMKV_SHARED;

	if (key_len)
		allowed |= PMKV_CREATE | PMKV_EXCL | PMKV_IF_VERSION;
	if (unlikely(flags & ~allowed))
		return failure(err, -EINVAL, "flags %#x are not valid for this invocation",
			       flags & ~allowed);
	if (unlikely(flags & PMKV_CREATE && flags & (PMKV_SHARED | PMKV_IF_VERSION)))
		return failure(err, -EINVAL,
			       "PMKV_CREATE does not go with PMKV_SHARED or PMKV_IF_VERSION");
	if (unlikely(flags & PMKV_EXCL && !(flags & PMKV_CREATE)))
		return failure(err, -EINVAL, "an invocation takes PMKV_EXCL only with PMKV_CREATE");
	if (unlikely(request_len > PMKV_REQUEST_MAX))
		return failure(
			err, -E2BIG,
			"the request has %zu bytes; the limit is %u, so send it as a detached value",
			request_len, PMKV_REQUEST_MAX);
	if (unlikely(MAX(value_len, create_len) > PMKV_VALUE_MAX))
		return failure(err, -E2BIG, "the value has %zu bytes; the limit is %u",
			       MAX(value_len, create_len), PMKV_VALUE_MAX);
	return key_len || (puts && !(flags & PMKV_DETACHED)) ? check_key(key_len, err) : 0;
}
