// SPDX-License-Identifier: BSD-3-Clause
/* What plugins call. Most of it is a question for the shard, which checks it again. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "ado.h"
#include "media/direct.h"

#define FLUSH_PIECE_BYTES (64 * KIB)
#define STRUCT_BYTES_MAX  4096U

static const struct lines *lines; /* if this process is to flush */

static pthread_mutex_t flush_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool threaded; /* since the first begin() */

int callbacks_prepare(struct error *err)
{
	if (setup.fixed.flushing != ADO_FLUSH_LINES)
		return 0;
	lines = direct_lines();
	return lines ? 0 : failure(err, -ENOMEM, "cannot set up libpmem2");
}

/* Orders this thread's flushes before whatever the shard does next. */
void callbacks_drain(void)
{
	if (lines)
		lines->drain();
}

int check_size(struct slot *slot, const void *theirs, size_t our_size, const char *name)
{
	const uint32_t *size = theirs;

	if (!size || *size < our_size || *size > STRUCT_BYTES_MAX)
		return slot_fail(slot, -EINVAL, "zero the struct %s, then set its size to sizeof",
				 name);
	for (size_t i = our_size; i < *size; i++) {
		if (((const uint8_t *)theirs)[i])
			return slot_fail(slot, -E2BIG,
					 "the struct %s sets a field that this pmkv does not know",
					 name);
	}
	return 0;
}

static int respond(struct pmkv_call *call, const void *data, size_t len)
{
	struct slot *slot = slot_of(call);
	struct wire_response head = { (uint32_t)len, slot->layer };

	if (!slot->responds)
		return slot_fail(slot, -EINVAL, "only an invocation can have responses");
	if (len > PMKV_RESPONSES_MAX ||
	    slot->response_bytes + wire_response_size(head.len) > PMKV_RESPONSES_MAX)
		return slot_fail(slot, -E2BIG, "the responses pass their limit of %u bytes",
				 PMKV_RESPONSES_MAX);
	slot->response_bytes += (uint32_t)wire_response_size(head.len);
	slot_add_response(slot, &head, sizeof(head));
	slot_add_response(slot, data, len);
	return 0;
}

__attribute__((format(printf, 3, 4))) static int fail(struct pmkv_call *call, int rc,
						      const char *format, ...)
{
	char text[ERROR_TEXT_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	return slot_fail(slot_of(call), rc, "%s", text);
}

__attribute__((format(printf, 3, 4))) static void log_line(struct pmkv_call *call, int level,
							   const char *format, ...)
{
	struct wire_request request = { .opcode = ADO_LOG, .arg = (uint64_t)level };
	char text[ERROR_TEXT_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	request.data_len = (uint32_t)strlen(text);
	slot_add(slot_of(call), &request, NULL, text);
	channel_send(slot_of(call), false);
}

/* Copies must reach the ring in the order of their making, or old bytes would come back. */
static void flush_piece(struct slot *slot, const struct wire_request *request)
{
	if (!threaded) {
		slot_add(slot, request, NULL, pool_base + request->arg);
		return;
	}
	pthread_mutex_lock(&flush_lock);
	slot_add(slot, request, NULL, pool_base + request->arg);
	channel_send(slot, false);
	pthread_mutex_unlock(&flush_lock);
}

/*
 * The bytes are copied now. Were the shard to read them later, the journal could
 * get a transaction's changes in place of its undo log, or ahead of it.
 */
static void flush_to_journal(struct slot *slot, uint64_t offset, uint64_t end)
{
	for (offset &= ~UINT64_C(7), end = align_up(end, 8); offset < end;) {
		struct wire_request request = {
			.opcode = ADO_FLUSH,
			.data_len = (uint32_t)MIN(end - offset, FLUSH_PIECE_BYTES),
			.arg = offset,
		};

		flush_piece(slot, &request);
		offset += request.data_len;
		slot->unpaced_bytes += wire_request_size(&request);
		if (slot->unpaced_bytes >= ADO_PACE_BYTES) {
			slot->unpaced_bytes = 0;
			slot_ask(slot, &(struct wire_request){ .opcode = ADO_PACE }, NULL, NULL);
		}
	}
}

/* Like the instruction, it does nothing for memory that is not the pool's. */
static void flush(struct pmkv_call *call, const void *addr, size_t len)
{
	uint64_t offset = (uintptr_t)addr - (uintptr_t)pool_base;
	uint64_t size = pool_bytes;

	if (!len || offset < MEDIA_LABEL_BYTES || offset >= size || len > size - offset)
		return;
	slot_of(call)->dirty = true;
	if (lines)
		lines->flush(addr, len);
	else if (setup.fixed.flushing == ADO_FLUSH_RECORDS)
		flush_to_journal(slot_of(call), offset, offset + len);
}

static void fence(struct pmkv_call *call)
{
	struct slot *slot = slot_of(call);

	/* The records must outlive this process, if any later store does. */
	if (setup.fixed.flushing == ADO_FLUSH_RECORDS && slot->out_bytes)
		channel_send(slot, false);
	callbacks_drain();
	/* Orders earlier stores before later ones, for whoever maps the pool next. */
	atomic_thread_fence(memory_order_release);
}

static int commit(struct pmkv_call *call)
{
	return slot_ask(slot_of(call), &(struct wire_request){ .opcode = ADO_COMMIT }, NULL, NULL);
}

static int check_len(struct slot *slot, size_t len)
{
	if (len <= PMKV_VALUE_MAX)
		return 0;
	return slot_fail(slot, -E2BIG, "%zu bytes is past the limit of %u", len, PMKV_VALUE_MAX);
}

static int ask_by_key(struct slot *slot, struct wire_request request, const void *key, size_t len)
{
	if (!len || len > PMKV_KEY_MAX)
		return slot_fail(slot, len ? -E2BIG : -EINVAL, "a key has 1 to %u bytes",
				 PMKV_KEY_MAX);
	request.key_len = (uint32_t)len;
	return slot_ask(slot, &request, key, NULL);
}

/* @value is one that the call has open, or NULL for the pool. */
static int ask_by_value(struct slot *slot, struct wire_request request,
			const struct pmkv_value *value)
{
	if (value && (!value->data || (uint16_t)value->lock > PMKV_LOCKS_MAX ||
		      slot->locks[(uint16_t)value->lock] != value->lock))
		return slot_fail(slot, -EBADF, "the value is not open");
	request.handle = value ? (uint16_t)value->lock : ADO_NO_LOCK;
	return slot_ask(slot, &request, NULL, NULL);
}

static void value_clear(struct pmkv_value *value)
{
	value->data = NULL;
	value->len = 0;
	value->lock = ADO_NO_LOCK;
}

static int unlock(struct pmkv_call *call, struct pmkv_value *value)
{
	int rc = ask_by_value(slot_of(call), (struct wire_request){ .opcode = ADO_UNLOCK }, value);

	if (!rc) {
		slot_forget(slot_of(call), value->lock);
		value_clear(value);
	}
	return rc;
}

static int open_key(struct pmkv_call *call, const void *key, size_t key_len, unsigned flags,
		    size_t create_len, struct pmkv_value *value)
{
	struct wire_request request = { .opcode = ADO_OPEN,
					.flags = (uint16_t)flags,
					.arg = create_len };
	struct slot *slot = slot_of(call);
	int rc;

	if (flags & ~ADO_OPEN_FLAGS)
		return slot_fail(slot, -EINVAL, "flags %#x are not valid for open()", flags);
	rc = check_size(slot, value, sizeof(*value), "pmkv_value") ?: check_len(slot, create_len)
								   ?: ask_by_key(slot, request, key, key_len);
	if (rc)
		return rc;
	rc = slot_value(slot, answer_data(slot), flags, value);
	if (rc)
		unlock(call, value);
	return rc;
}

static int resize(struct pmkv_call *call, struct pmkv_value *value, size_t len)
{
	struct wire_request request = { .opcode = ADO_RESIZE, .arg = len };
	struct slot *slot = slot_of(call);
	int rc = check_len(slot, len) ?: ask_by_value(slot, request, value);
	const struct ado_place *place = answer_data(slot);

	if (!rc) {
		value->data = pool_base + place->offset;
		value->len = place->len;
		value->version = place->version;
	}
	return rc;
}

static int erase(struct pmkv_call *call, const void *key, size_t key_len)
{
	int rc = ask_by_key(slot_of(call), (struct wire_request){ .opcode = ADO_ERASE }, key,
			    key_len);

	if (!rc && key_len == call->key_len && !memcmp(key, call->key, key_len))
		value_clear(&call->value);
	return rc;
}

static int allocate(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id, size_t len,
		    void **data)
{
	struct wire_request request = { .opcode = ADO_ALLOCATE, .expected = id, .arg = len };
	struct slot *slot = slot_of(call);
	int rc = check_len(slot, len) ?: ask_by_value(slot, request, owner);

	if (!rc)
		*data = pool_base + ((const struct ado_place *)answer_data(slot))->offset;
	return rc;
}

static int adopt(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id)
{
	return ask_by_value(slot_of(call),
			    (struct wire_request){ .opcode = ADO_ADOPT, .expected = id }, owner);
}

static int deallocate(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id)
{
	return ask_by_value(slot_of(call),
			    (struct wire_request){ .opcode = ADO_DEALLOCATE, .expected = id },
			    owner);
}

static int allocation(struct pmkv_call *call, const struct pmkv_value *owner, uint64_t id,
		      struct pmkv_allocation *found)
{
	struct wire_request request = { .opcode = ADO_ALLOCATION, .expected = id };
	struct slot *slot = slot_of(call);
	const struct ado_place *place = answer_data(slot);
	int rc = check_size(slot, found, sizeof(*found), "pmkv_allocation")
			 ?: ask_by_value(slot, request, owner);

	if (!rc) {
		found->id = place->version;
		found->data = pool_base + place->offset;
		found->len = place->len;
	}
	return rc;
}

static int pool_info(struct pmkv_call *call, struct pmkv_pool_info *info)
{
	struct wire_request request = { .opcode = WIRE_POOL_INFO };
	struct slot *slot = slot_of(call);
	int rc = check_size(slot, info, sizeof(*info), "pmkv_pool_info")
			 ?: slot_ask(slot, &request, NULL, NULL);

	if (!rc) {
		uint32_t size = info->size;

		memcpy(info, answer_data(slot), sizeof(*info));
		info->size = size;
	}
	return rc;
}

static int begin(struct pmkv_call *call, struct pmkv_call **out)
{
	threaded = true;
	fence(call);
	for (struct slot *slot = slots + 1; slot < slots + ADO_SLOTS; slot++) {
		if (!atomic_exchange(&slot->taken, true)) {
			slot_begin(slot);
			*out = &slot->call;
			return 0;
		}
	}
	return -EMFILE;
}

static void end(struct pmkv_call *call)
{
	struct slot *slot = slot_of(call);

	if (slot == slots)
		return;
	slot_ask(slot, &(struct wire_request){ .opcode = ADO_END }, NULL, NULL);
	slot_finish(slot);
	slot->taken = false;
}

const struct pmkv_callbacks callbacks = {
	.size = sizeof(callbacks),
	.version = PMKV_PLUGIN_VERSION,
	.respond = respond,
	.fail = fail,
	.log = log_line,
	.flush = flush,
	.fence = fence,
	.commit = commit,
	.open = open_key,
	.unlock = unlock,
	.resize = resize,
	.erase = erase,
	.allocate = allocate,
	.adopt = adopt,
	.deallocate = deallocate,
	.allocation = allocation,
	.find = search_find,
	.iterate = search_iterate,
	.pool_info = pool_info,
	.references = search_references,
	.begin = begin,
	.end = end,
};
