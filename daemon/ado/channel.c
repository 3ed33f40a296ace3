// SPDX-License-Identifier: BSD-3-Clause
/*
 * The connection to the shard, shared by all threads. Whichever thread waits first
 * drives the queue for all of them, and the others sleep until it has news.
 */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "ado.h"
#include "base/bits.h"

#define RECEIVES      4U
#define POLL_EVENTS   32U
#define JOIN_LIMIT_MS 10000U

static struct {
	pthread_mutex_t lock;
	pthread_cond_t news;
	bool driven; /* a thread waits in the queue, without the lock */
	uint32_t sleepers;
	uint32_t unposted; /* a bit for each slot */
	struct pv_cq *cq;
	struct pv_ep *ep;
	STAILQ_HEAD(, order) orders;
	struct pv_wr receives[RECEIVES];
} channel = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.news = PTHREAD_COND_INITIALIZER,
	.orders = STAILQ_HEAD_INITIALIZER(channel.orders),
};

static _Alignas(LINE_BYTES) uint8_t messages[RECEIVES][WIRE_MESSAGE_MAX];

int channel_open(struct error *err)
{
	int rc = pv_cq_create(&channel.cq, err)
			 ?: pv_join(channel.cq, ADO_SOCKET, JOIN_LIMIT_MS, &channel.ep, err);

	for (uint32_t i = 0; !rc && i < RECEIVES; i++) {
		channel.receives[i] = (struct pv_wr){
			.opcode = PV_RECV,
			.addr = messages[i],
			.len = WIRE_MESSAGE_MAX,
		};
		pv_post(channel.ep, &channel.receives[i]);
	}
	return rc;
}

static void take_order(const struct wire_reply *reply)
{
	struct order *order = malloc(sizeof(*order) + reply->data_len);

	if (!order)
		_exit(ADO_EXIT_MEMORY);
	order->type = reply->flags;
	order->len = reply->data_len;
	memcpy(order->data, reply + 1, reply->data_len);
	STAILQ_INSERT_TAIL(&channel.orders, order, link);
}

static void take_answer(const struct wire_reply *reply)
{
	struct slot *slot = &slots[reply->tag - 1];
	struct order *order;

	memcpy(slot->answer, reply, wire_reply_size(reply));
	slot->answered = true;
	if (!(reply->flags & ADO_MOVED))
		return;
	STAILQ_FOREACH(order, &channel.orders, link) {
		if (order->type == ADO_WORK)
			((struct ado_work *)order->data)->value.flags |= ADO_STALE;
	}
}

static void take_message(const struct pv_wr *message)
{
	const uint8_t *at = message->addr;
	const uint8_t *end = at + message->received;

	while (at < end) {
		const struct wire_reply *reply = (const void *)at;

		if (reply->tag)
			take_answer(reply);
		else if (reply->flags == ADO_LAYOUT)
			mapping_update((const void *)(reply + 1), channel.ep);
		else
			take_order(reply);
		at += wire_reply_size(reply);
	}
}

/* With the lock, while no one drives. Returns whether anything happened. */
static bool pump(void)
{
	struct pv_wc events[POLL_EVENTS];
	size_t count;

	for_each_bit(index, channel.unposted)
		pv_post(channel.ep, &slots[index].wr);
	channel.unposted = 0;

	count = pv_cq_poll(channel.cq, events, POLL_EVENTS);
	for (size_t i = 0; i < count; i++) {
		struct pv_wr *wr = events[i].wr;

		if (events[i].event != PV_COMPLETED)
			_exit(EXIT_FAILURE);
		if (wr->opcode == PV_SEND) {
			container_of(wr, struct slot, wr)->sent = true;
		} else {
			take_message(wr);
			pv_post(channel.ep, wr);
		}
	}
	return count;
}

/* With the lock. It may return before there is any news. */
static void await_news(uint64_t *idle_since_ns)
{
	if (channel.driven) {
		channel.sleepers++;
		pthread_cond_wait(&channel.news, &channel.lock);
		channel.sleepers--;
	} else if (pump()) {
		*idle_since_ns = 0;
		if (channel.sleepers)
			pthread_cond_broadcast(&channel.news);
	} else {
		*idle_since_ns = *idle_since_ns ?: monotonic_ns();
		channel.driven = true;
		pthread_mutex_unlock(&channel.lock);
		pv_cq_wait(channel.cq, *idle_since_ns, 0);
		pthread_mutex_lock(&channel.lock);
		channel.driven = false;
	}
}

/* A sleeper may have to drive in this thread's place. */
static void leave(void)
{
	if (channel.sleepers && !channel.driven)
		pthread_cond_signal(&channel.news);
	pthread_mutex_unlock(&channel.lock);
}

struct order *channel_next_order(void)
{
	uint64_t idle_since_ns = 0;
	struct order *order;

	pthread_mutex_lock(&channel.lock);
	while (!(order = STAILQ_FIRST(&channel.orders)))
		await_news(&idle_since_ns);
	STAILQ_REMOVE_HEAD(&channel.orders, link);
	leave();
	return order;
}

/* Returns once the slot's message is in the ring, where the host's death cannot lose it. */
void channel_send(struct slot *slot, bool answered)
{
	uint64_t idle_since_ns = 0;

	slot->wr = (struct pv_wr){ .opcode = PV_SEND, .addr = slot->out, .len = slot->out_bytes };
	pthread_mutex_lock(&channel.lock);
	slot->sent = false;
	slot->answered = !answered;
	channel.unposted |= 1U << (slot - slots);
	if (channel.driven)
		pv_cq_wake(channel.cq);
	while (!slot->sent || !slot->answered)
		await_news(&idle_since_ns);
	leave();
	slot->out_bytes = 0;
	slot->last = NULL;
}
