// SPDX-License-Identifier: BSD-3-Clause
/* One call's side of the channel: gathering its requests, and reading their answers. */
#include <stdlib.h>

#include "ado.h"
#include "store/format.h"

struct slot slots[ADO_SLOTS];

void slot_begin(struct slot *slot)
{
	slot->call = (struct pmkv_call){
		.size = sizeof(slot->call),
		.ops = &callbacks,
		.pool_name = setup.pool_name,
		.params = setup.params,
		.base = pool_base,
		.pool_bytes = pool_bytes,
		.value = { .size = sizeof(slot->call.value), .lock = ADO_NO_LOCK },
	};
	slot->tag = (uint16_t)(slot - slots + 1);
	slot->dirty = false;
	slot->responds = false;
	slot->response_bytes = 0;
	slot->err_rc = 0;
}

void slot_finish(struct slot *slot)
{
	while (!SLIST_EMPTY(&slot->copies)) {
		struct copy *copy = SLIST_FIRST(&slot->copies);

		SLIST_REMOVE_HEAD(&slot->copies, link);
		free(copy);
	}
}

/* The request fits an empty message. */
void slot_add(struct slot *slot, const struct wire_request *request, const void *key,
	      const void *data)
{
	uint32_t size = (uint32_t)wire_request_size(request);
	struct wire_request *head;

	if (slot->out_bytes + size > WIRE_MESSAGE_MAX)
		channel_send(slot, false);
	head = (void *)(slot->out + slot->out_bytes);
	*head = *request;
	head->tag = slot->tag;
	head->flags |= slot->dirty ? ADO_DIRTY : 0;
	if (key)
		memcpy(head + 1, key, request->key_len);
	if (data)
		memcpy((uint8_t *)(head + 1) + request->key_len, data, request->data_len);
	slot->last = head;
	slot->out_bytes += size;
}

/* Continues the list of responses, and pads it. */
void slot_add_response(struct slot *slot, const void *data, size_t len)
{
	while (len) {
		uint8_t *at;
		uint32_t part;

		if (slot->out_bytes + sizeof(struct wire_request) >= WIRE_MESSAGE_MAX)
			channel_send(slot, false);
		if (!slot->last || slot->last->opcode != ADO_RESPOND)
			slot_add(slot, &(struct wire_request){ .opcode = ADO_RESPOND }, NULL, NULL);

		at = slot->out + slot->out_bytes;
		part = (uint32_t)MIN(len, WIRE_MESSAGE_MAX - slot->out_bytes);
		memset(at + align_up(part, 8) - 8, 0, 8);
		memcpy(at, data, part);
		slot->last->data_len += (uint32_t)align_up(part, 8);
		slot->out_bytes += (uint32_t)align_up(part, 8);
		data = (const uint8_t *)data + part;
		len -= part;
	}
}

/* The words of a failure are kept, in case the plugin passes it on. */
int slot_ask(struct slot *slot, const struct wire_request *request, const void *key,
	     const void *data)
{
	const struct wire_reply *answer = (const void *)slot->answer;

	callbacks_drain();
	slot_add(slot, request, key, data);
	channel_send(slot, true);
	slot->call.pool_bytes = pool_bytes;
	if (!answer->status)
		return 0;
	return slot_fail(slot, answer->status, "%.*s", (int)answer->data_len,
			 (const char *)answer_data(slot));
}

int slot_verify(struct slot *slot, const struct ado_place *place)
{
	const uint8_t *data = pool_base + place->offset;
	const uint32_t *sums = &place->sum;

	if (!(place->flags & ADO_SUMMED))
		return 0;
	if (place->len > BLOCK_BYTES)
		sums = (const void *)(data + sums_offset(place->len));
	if (!blocks_read(&(struct blocks){ data, place->len, sums }, 0, place->len, NULL))
		return 0;
	return slot_fail(slot, -EUCLEAN,
			 "the pool is damaged: the value fails its checksum; put it again");
}

/* Describes a place that the call has locked, with @flags. */
int slot_value(struct slot *slot, const struct ado_place *place, unsigned flags,
	       struct pmkv_value *value)
{
	struct copy *copy;

	value->flags = (flags & PMKV_SHARED) | (place->flags & ADO_CREATED ? PMKV_CREATE : 0);
	value->data = place->offset ? pool_base + place->offset : NULL;
	value->len = place->len;
	value->version = place->version;
	/* The shard uses a number again, which a value that has gone must not then name. */
	value->lock = ++slot->opens << 24 | (uint64_t)slot->tag << 16 | place->lock;
	slot->locks[place->lock] = value->lock;
	if (place->offset || !(place->flags & ADO_PRESENT))
		return slot_verify(slot, place);

	copy = malloc(sizeof(*copy));
	if (!copy)
		return -ENOMEM;
	copy->lock = value->lock;
	value->data = memcpy(copy->bytes, place->bytes, sizeof(copy->bytes));
	SLIST_INSERT_HEAD(&slot->copies, copy, link);
	return 0;
}

void slot_forget(struct slot *slot, uint64_t lock)
{
	struct copy *copy, *next;

	SLIST_FOREACH_SAFE(copy, &slot->copies, link, next) {
		if (copy->lock == lock) {
			SLIST_REMOVE(&slot->copies, copy, copy, link);
			free(copy);
		}
	}
}
