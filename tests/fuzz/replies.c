// SPDX-License-Identifier: BSD-3-Clause
/*
 * Replies to a client: a real shard's, with some bytes changed on the way. The client may fail
 * or believe them, but must neither crash nor hang, nor hand on anything outside its buffers.
 */
#include <string.h>

#include "converse.h"
#include "fuzz.h"
#include "provider.h"
#include "wire/wire.h"

#define CHANGES_MAX 32U
#define MESSAGES    32U /* more than any topic has */

/* The input is a topic, and then these. */
struct change {
	uint8_t message;
	uint8_t cut;   /* if odd, the message's last reply loses that much of its data */
	uint16_t back; /* if odd, at counts from the message's end */
	uint32_t at;
	uint8_t bytes[8]; /* to XOR in */
};

static struct change changes[CHANGES_MAX];
static uint32_t change_count, messages;
static const struct pv_ep *client; /* the first to send */

void __real_pv_post(struct pv_ep *ep, struct pv_wr *wr);
void __wrap_pv_post(struct pv_ep *ep, struct pv_wr *wr);

/* It keeps the framing and the tags, for an embedded client waits for a reply without limit. */
static void apply(const struct change *change, struct pv_wr *wr)
{
	uint32_t at = change->back % 2 ? wr->len - 1 - change->at % wr->len : change->at % wr->len;
	uint8_t *message = wr->addr;

	for (uint32_t start = 0, end; start < wr->len; start = end) {
		struct wire_reply *reply = (void *)(message + start), kept = *reply;

		end = start + wire_reply_size(reply);
		for (uint32_t i = MAX(at, start); i < MIN(at + sizeof(change->bytes), end); i++)
			message[i] ^= change->bytes[i - at];
		reply->tag = kept.tag;
		reply->data_len = kept.data_len;
		if (end == wr->len && change->cut % 2) {
			reply->data_len -= MIN(change->cut / 2U, reply->data_len);
			wr->len = start + wire_reply_size(reply);
		}
	}
}

void __wrap_pv_post(struct pv_ep *ep, struct pv_wr *wr)
{
	if (wr->opcode == PV_SEND && ep != (client = client ?: ep)) {
		for (uint32_t i = 0; i < change_count; i++) {
			if (changes[i].message % MESSAGES == messages)
				apply(&changes[i], wr);
		}
		messages++;
	}
	__real_pv_post(ep, wr);
}

void fuzz_one(struct input input)
{
	uint8_t topic;

	take(&input, &topic, sizeof(topic));
	for (change_count = 0; change_count < CHANGES_MAX; change_count++) {
		if (!take(&input, &changes[change_count], sizeof(*changes)))
			break;
	}
	client = NULL;
	messages = 0;
	require(!converse(topic % TOPICS) || change_count);
	require(change_count || messages <= MESSAGES);

	/* That one may have left its pool behind. */
	change_count = 0;
	require(!converse_tidy());
}

void fuzz_setup(void)
{
	for (unsigned topic = 0; topic < TOPICS; topic++) {
		for (uint8_t message = 0; message < 12; message++) {
			struct change change = { message, 0, 1, 8, { 1 } };
			uint8_t seed[1 + sizeof(change)] = { topic };

			memcpy(seed + 1, &change, sizeof(change));
			seed_save(seed, message ? sizeof(seed) : 1);
		}
	}
}
