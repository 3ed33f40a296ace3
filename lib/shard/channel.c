// SPDX-License-Identifier: BSD-3-Clause
/* The messages between a shard and a host: requests in; answers and orders out. */
#include <stdlib.h>
#include <unistd.h>

#include "base/vm.h"
#include "shard/host.h"

#define ERRNO_MAX	4095U
#define LOG_LINES_PER_S 100U

/* Twice what all the slots can flush before they must wait for the disk. */
#define UNPACED_BYTES_MAX (2 * ADO_SLOTS * (ADO_PACE_BYTES + WIRE_MESSAGE_MAX))

/* The host has been sent its pool's descriptor. */
void channel_open(struct host *host)
{
	/*
	 * With few, replies leave in small batches, so that the client, the shard and
	 * the host work at once. A journal does better with many flushes to a commit.
	 */
	uint32_t receives = host->pool->media->ops->record ? HOST_RECEIVES : HOST_RECEIVES / 4;

	for (uint32_t i = 0; i < receives; i++) {
		host->receives[i] = (struct pv_wr){
			.opcode = PV_RECV,
			.addr = host->messages[i],
			.len = WIRE_MESSAGE_MAX,
		};
		pv_post(host->ep, &host->receives[i]);
	}
	for (struct slot *slot = host->slots; slot < host->slots + ADO_SLOTS; slot++)
		slot->answering = false;
	host->layout = store_layout(host->pool->store);
	host->layout.changes = UINT64_MAX;
	host->order_due = true;
	host->sending = host->sending_layout = false;
	host->answered_slots = 0;
	host->responses_len = 0;
	host->unpaced_bytes = 0;
}

static bool take_flush(struct host *host, const struct wire_request *request)
{
	struct media *media = host->pool->media;
	uint64_t end = store_layout(host->pool->store).pool_bytes;

	if (!media->ops->record || request->key_len || (request->arg | request->data_len) % 8 ||
	    request->arg < MEDIA_LABEL_BYTES || request->arg > end ||
	    request->data_len > end - request->arg)
		return false;
	media->ops->record(media, request->arg, wire_data(request), request->data_len);
	host->pool->wrote = true;
	host->unpaced_bytes =
		media->ops->congested(media) ? host->unpaced_bytes + wire_request_size(request) : 0;
	return host->unpaced_bytes <= UNPACED_BYTES_MAX;
}

static bool take_responses(struct host *host, const struct wire_request *request)
{
	uint32_t len = host->responses_len + request->data_len;

	if (request->tag != 1 || len > PMKV_RESPONSES_MAX)
		return false;
	if (unlikely(len >= host->responses_room)) {
		uint32_t room = MAX(WIRE_MESSAGE_MAX, 2 * len);

		if (vm_grow(&host->responses, room))
			return false;
		host->responses_room = room;
	}
	memcpy(host->responses + host->responses_len, wire_data(request), request->data_len);
	host->responses_len = len;
	return true;
}

/* Returns false if the request must wait. */
static bool answer(struct host *host, struct slot *slot, const struct wire_request *request)
{
	struct shard *shard = host->shard;
	struct call call = {
		.shard = shard,
		.request = request,
		.pool = host->pool,
		.reply = (void *)slot->answer,
	};
	int rc;

	*call.reply = (struct wire_reply){ .tag = request->tag };
	shard->err.text[0] = '\0';
	pool_touch(shard, host->pool);
	rc = callback_serve(&call, host, slot);
	if (rc == -EAGAIN)
		return false;
	store_draft_cancel(host->pool->store, &slot->draft);
	turn_pass(host, &slot->turn);
	if (rc) {
		call.reply->status = rc;
		call.reply->data_len = (uint32_t)strlen(shard->err.text);
		memcpy(reply_data(&call), shard->err.text, call.reply->data_len);
	}
	slot->wr = (struct pv_wr){ .opcode = PV_SEND,
				   .addr = slot->answer,
				   .len = (uint32_t)wire_reply_size(call.reply) };
	host->answered_slots |= 1U << (slot - host->slots);
	shard->progress = true;
	return true;
}

static bool take_question(struct host *host, struct slot *slot, const struct wire_request *request)
{
	slot->answering = true;
	if (answer(host, slot, request))
		return true;
	slot->parked = malloc(wire_request_size(request));
	if (!slot->parked)
		return false;
	memcpy(slot->parked, request, wire_request_size(request));
	host->parked_slots |= 1U << (slot - host->slots);
	return true;
}

void channel_retry(struct host *host)
{
	for (uint32_t i = 0; i < ADO_SLOTS; i++) {
		struct slot *slot = &host->slots[i];

		if (slot->parked && answer(host, slot, slot->parked)) {
			free(slot->parked);
			slot->parked = NULL;
			host->parked_slots &= ~(1U << i);
		}
	}
}

/* A flood into a slow log would stall every pool. */
static void take_log(struct host *host, uint64_t level, const char *text, uint32_t len)
{
	uint64_t second = monotonic_ns() / NS_PER_S;
	struct error line;

	if (host->log_second != second)
		host->log_lines = 0;
	host->log_second = second;
	if (++host->log_lines > LOG_LINES_PER_S)
		return;
	error_set(&line, "%.*s", (int)len, text);
	shard_log(host->shard, (int)MIN(MAX(level, LOG_ERR), LOG_DEBUG), "pool \"%s\": %s%s",
		  host->pool->name, line.text,
		  host->log_lines == LOG_LINES_PER_S ? " (more in this second are dropped)" : "");
}

/* Returns false if no sound host would have sent it. */
static bool take_request(struct host *host, const struct wire_request *request)
{
	struct slot *slot = &host->slots[(request->tag - 1U) % ADO_SLOTS];
	const char *text = (const char *)wire_data(request);
	uint32_t text_len = MIN(request->data_len, ERROR_TEXT_MAX - 1);

	if (request->tag > ADO_SLOTS || slot->answering || request->key_len > PMKV_KEY_MAX)
		return false;
	slot->dirty |= !!(request->flags & ADO_DIRTY);

	switch (request->opcode) {
	case ADO_FLUSH:
		return take_flush(host, request);
	case ADO_RESPOND:
		return take_responses(host, request);
	case ADO_LOG:
		take_log(host, request->arg, text, text_len);
		return true;
	case ADO_DONE:
		if (request->tag != 1 || request->arg > ERRNO_MAX)
			return false;
		host_done(host, -(int)request->arg, text, text_len);
		return true;
	default:
		/* Slot 0 has a call only while it has an order. */
		return (request->tag != 1 || host->state != HOST_READY || work_running(host)) &&
		       take_question(host, slot, request);
	}
}

void channel_completed(struct host *host, struct pv_wr *wr)
{
	const uint8_t *end = (const uint8_t *)wr->addr + wr->received;

	if (wr == &host->orders_wr) {
		host->sending = false;
	} else if (wr == &host->layout_wr) {
		host->sending_layout = false;
	} else if (wr->opcode == PV_SEND) {
		container_of(wr, struct slot, wr)->answering = false;
	} else if (!wire_requests_whole(wr->addr, wr->received)) {
		host_garbled(host);
	} else {
		pool_touch(host->shard, host->pool);
		for (const struct wire_request *request = wr->addr;
		     (const uint8_t *)request < end && !host->garbled;
		     request = wire_next(request)) {
			if (!take_request(host, request))
				host_garbled(host);
		}
		pv_post(host->ep, wr);
	}
}

static int send_descriptor(struct host *host)
{
	struct media *media = host->pool->media;
	struct error err;
	int fd = media->ops->share(media, true, &err);
	int rc = fd < 0 ? fd : pv_send_fd(host->ep, fd);

	if (fd >= 0)
		close(fd);
	if (rc)
		host_kill(host, -EOWNERDEAD, "the host could not follow the pool's growth: %s",
			  strerror(-rc));
	return rc;
}

/* Returns whether the host is up to date. Only then may it be given a place in the pool. */
static bool send_layout(struct host *host)
{
	struct store_layout now = store_layout(host->pool->store);
	bool grown = now.pool_bytes != host->layout.pool_bytes;

	if (!grown && now.changes == host->layout.changes)
		return true;
	if (host->sending_layout || (grown && send_descriptor(host)))
		return false;
	host->layout = now;
	host->layout_order.head =
		(struct wire_reply){ .flags = ADO_LAYOUT, .data_len = sizeof(struct ado_layout) };
	host->layout_order.body = (struct ado_layout){ now.pool_bytes, now.index_end };
	host->layout_wr = (struct pv_wr){ .opcode = PV_SEND,
					  .addr = &host->layout_order,
					  .len = sizeof(host->layout_order) };
	host->sending_layout = true;
	pv_post(host->ep, &host->layout_wr);
	return true;
}

static uint32_t pack_start(struct host *host)
{
	const struct plugins *plugins = host->shard->plugins;
	struct wire_reply *head = (void *)host->orders;
	struct ado_setup *setup = (void *)(head + 1);
	char *at = stpcpy((char *)(setup + 1), host->pool->name) + 1;

	*setup = plugins->setup;
	if (host->pool->media->ops->record)
		setup->flushing = ADO_FLUSH_RECORDS;
	else if (shard_info(host->shard).flushes)
		setup->flushing = ADO_FLUSH_LINES;
	at = mempcpy(at, plugins->strings, plugins->strings_len);
	*head = (struct wire_reply){ .flags = ADO_START,
				     .data_len = (uint32_t)(at - (char *)setup) };
	return (uint32_t)wire_reply_size(head);
}

static uint32_t pack_orders(struct host *host)
{
	uint32_t len = 0;

	if (unlikely(host->order_due)) {
		host->order_due = false;
		if (host->state == HOST_STARTING)
			return pack_start(host);
		*(struct wire_reply *)host->orders = (struct wire_reply){ .flags = ADO_STOP };
		return sizeof(struct wire_reply);
	}
	while (host->state == HOST_READY && host->sent < host->end) {
		const struct work *work = work_at(host, host->sent);
		uint32_t size = (uint32_t)wire_reply_size(&work->head);

		if (len + size > WIRE_MESSAGE_MAX)
			break;
		memcpy(host->orders + len, (const uint8_t *)work + offsetof(struct work, head),
		       size);
		len += size;
		host->sent += work->size;
	}
	return len;
}

/* Answers go first: ADO_MOVED speaks of the work that was sent before them. */
void channel_send(struct host *host)
{
	bool orders = !host->sending &&
		      (host->order_due || (host->state == HOST_READY && host->sent < host->end));

	if (host->fault_rc || !send_layout(host))
		return;
	for (; host->answered_slots; host->answered_slots &= host->answered_slots - 1) {
		pv_post(host->ep, &host->slots[__builtin_ctz(host->answered_slots)].wr);
		host->shard->progress = true;
	}
	if (!orders)
		return;
	host->orders_wr =
		(struct pv_wr){ .opcode = PV_SEND, .addr = host->orders, .len = pack_orders(host) };
	host->sending = true;
	host->shard->progress = true;
	pv_post(host->ep, &host->orders_wr);
}
