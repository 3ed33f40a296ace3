// SPDX-License-Identifier: BSD-3-Clause
/*
 * Requests to a shard, from two clients. The seeds are what libpmkv sends. A request's key and
 * data may be given in part, so that its lengths can change and the message still be whole.
 *
 * A client is dropped only for a malformed message. Otherwise each request gets one sound reply,
 * in order, and each grant can be used. Afterwards every pool passes the audit, with no leak.
 *
 * A guarded shard has one principal, with rights on one pool. It serves nothing but the
 * handshake until it has that principal's proof, and never makes another pool.
 */
#include <stdlib.h>

#include "converse.h"
#include "fuzz.h"
#include "shard/internal.h"
#include "store/audit.h"

#define CLIENTS	     2U
#define REQUESTS_MAX 64U
#define PATIENCE     10000U /* rounds of the shard */

enum how {
	SECOND_CLIENT = 1,
	JOINED = 2,   /* the next request goes in the same message */
	NO_WAIT = 4,  /* the next message races with this one */
	HANG_UP = 8,  /* after a few rounds */
	UNFRAMED = 16 /* only the given bytes are sent, whatever the lengths say */
};

/* Followed by that many bytes of its key, and then of its data. */
struct piece {
	uint8_t how;
	uint8_t key_given;
	uint8_t data_given;
	uint8_t guarded; /* if odd in the first piece, the shard is */
	uint8_t honest;	 /* if odd, a PROVE has the right proof */
	uint8_t unused[3];
	struct wire_request request;
};

static struct client {
	struct pv_ep *ep;
	bool malformed, greeted;
	bool proved; /* it has sent the right proof */
	struct wire_challenge challenge;
	struct pv_wr send, receive, transfer;
	uint32_t asked, answered;
	uint16_t tags[REQUESTS_MAX * 8 + 1];
	uint16_t opcodes[REQUESTS_MAX * 8 + 1];
	uint32_t lens[REQUESTS_MAX * 8 + 1];
	_Alignas(8) uint8_t outbox[WIRE_MESSAGE_MAX], inbox[WIRE_MESSAGE_MAX];
} clients[CLIENTS];

static struct shard *shard;
static struct pv_cq *cq;
static struct access *rules;
static bool guarded;

/* Reads or fills the whole of a grant at once, which a pair of endpoints does as it is posted. */
static void use_grant(struct client *client, const struct wire_reply *reply, uint32_t asked)
{
	static uint8_t bytes[4 * MIB];
	const struct wire_grant *grant = (const void *)(reply + 1);
	uint16_t opcode = client->opcodes[asked];

	require(reply->data_len >= sizeof(*grant));
	/* A later request may have ended it already. */
	if (client->answered != client->asked || client->transfer.len)
		return;
	client->transfer = (struct pv_wr){
		.opcode = opcode == WIRE_RESERVE ? PV_WRITE : PV_READ,
		.len = opcode == PMKV_OP_GET ? reply->result : client->lens[asked],
		.addr = bytes,
		.remote_key = grant->remote_key,
		.remote_addr = grant->remote_addr,
	};
	require(client->transfer.len && client->transfer.len <= sizeof(bytes));
	pv_post(client->ep, &client->transfer);
}

static void follow_handshake(struct client *client, const struct wire_reply *reply, uint16_t opcode)
{
	if (reply->status || client->greeted)
		return;
	if (!guarded || opcode != WIRE_HELLO) {
		require(guarded ? opcode == WIRE_PROVE && client->proved : opcode == WIRE_HELLO);
		client->greeted = true;
		return;
	}
	require(reply->data_len == WIRE_NONCE_BYTES);
	memcpy(client->challenge.shard_nonce, reply + 1, WIRE_NONCE_BYTES);
}

static void play_handshake(struct client *client, struct wire_request *request, bool honest)
{
	struct wire_challenge *challenge = &client->challenge;

	if (request->opcode == WIRE_HELLO && request->key_len <= PRINCIPAL_NAME_MAX &&
	    request->data_len == WIRE_NONCE_BYTES) {
		*challenge = (struct wire_challenge){ 0 };
		memcpy(challenge->name, wire_key(request), request->key_len);
		memcpy(challenge->client_nonce, wire_data(request), WIRE_NONCE_BYTES);
	}
	if (request->opcode == WIRE_PROVE && honest && request->data_len == WIRE_PROOF_BYTES)
		client->proved = wire_prove(rules->principals->secret, challenge, WIRE_CLIENT,
					    (uint8_t *)wire_data(request));
}

static void take_replies(struct client *client)
{
	for (uint32_t at = 0; at < client->receive.received;) {
		const struct wire_reply *reply = (const void *)(client->inbox + at);
		uint32_t asked = client->answered;

		at += wire_reply_size(reply);
		require(at <= client->receive.received);
		if (!reply->tag)
			continue;
		require(client->answered++ < client->asked && reply->tag == client->tags[asked]);
		require(reply->status <= 0 && reply->status > -4096 && reply->status != -EAGAIN &&
			reply->status != -EUCLEAN && reply->status != -EIO);
		if (reply->status)
			require(!reply->data_len ||
				is_message((const char *)(reply + 1), reply->data_len));
		else if (reply->flags & WIRE_DIRECT)
			use_grant(client, reply, asked);
		follow_handshake(client, reply, client->opcodes[asked]);
	}
	pv_post(client->ep, &client->receive);
}

static void hang_up(struct client *client)
{
	if (client->ep)
		pv_close(client->ep);
	memset(client, 0, offsetof(struct client, tags));
}

static void step(void)
{
	struct pv_wc wc;

	shard_step(shard);
	while (pv_cq_poll(cq, &wc, 1)) {
		struct client *client = wc.context;

		if (wc.event == PV_BROKEN) {
			require(client->malformed || (guarded && !client->greeted));
			hang_up(client);
		} else if (wc.wr == &client->receive) {
			take_replies(client);
		} else {
			wc.wr->len = 0;
		}
	}
}

static void await_replies(const struct client *client)
{
	for (uint32_t rounds = 0;
	     client->answered < client->asked || client->send.len || client->malformed; rounds++) {
		require(rounds < PATIENCE);
		step();
	}
}

static void send_message(struct client *client, uint32_t len)
{
	const struct wire_request *request = (const void *)client->outbox;
	const uint8_t *end = client->outbox + len;
	struct error err;

	if (!client->ep) {
		require(!pv_pair(cq, shard_cq(shard), client, &client->ep, &err));
		client->receive = (struct pv_wr){ PV_RECV, WIRE_MESSAGE_MAX, client->inbox };
		pv_post(client->ep, &client->receive);
	}
	client->malformed = !wire_requests_whole(request, len) ||
			    (!client->greeted && !guarded &&
			     (request->opcode != WIRE_HELLO || wire_request_size(request) != len));
	for (; !client->malformed && (const uint8_t *)request < end; request = wire_next(request)) {
		require(client->asked < ARRAY_SIZE(client->tags));
		client->tags[client->asked] = request->tag;
		client->opcodes[client->asked] = request->opcode;
		client->lens[client->asked++] = request->arg32;
	}
	client->send = (struct pv_wr){ PV_SEND, len, client->outbox };
	pv_post(client->ep, &client->send);
}

/* Adds a request to the @len bytes of a message, and returns the new length. */
static uint32_t add_request(uint8_t *message, uint32_t len, struct piece *piece,
			    struct input *input)
{
	struct wire_request *request = &piece->request;
	uint32_t room = WIRE_MESSAGE_MAX - len - sizeof(*request);
	uint8_t key[UINT8_MAX], data[UINT8_MAX], *to = message + len;

	take(input, key, piece->key_given);
	take(input, data, piece->data_given);
	if (piece->how & UNFRAMED) {
		to = mempcpy(mempcpy(to, request, sizeof(*request)), key, piece->key_given);
		return to - message;
	}
	request->key_len = MIN(request->key_len, room);
	request->data_len = MIN(request->data_len, room - request->key_len);
	memset(to, 0, wire_request_size(request));
	to = mempcpy(to, request, sizeof(*request));
	memcpy(to, key, MIN(piece->key_given, request->key_len));
	memcpy(to + request->key_len, data, MIN(piece->data_given, request->data_len));
	return len + wire_request_size(request);
}

static void audit_pools(void)
{
	struct store_audit audit;
	struct pool *pool;

	for (uint32_t rounds = 0; shard_step(shard); rounds++)
		require(rounds < PATIENCE);
	require(!shard->stats.clients);
	LIST_FOREACH(pool, &shard->pools, link) {
		require(!pool->users && !pool->gates && (!guarded || !strcmp(pool->name, "p")));
		require(!store_audit(pool->store, &audit) && !audit.leaked_bytes);
	}
}

void fuzz_one(struct input input)
{
	struct client *client = NULL;
	struct piece piece;
	struct error err;
	uint32_t len = 0;

	guarded = input.left >= sizeof(piece) && input.at[offsetof(struct piece, guarded)] % 2;
	require(!shard_create(
		&(struct shard_opts){ .embedded = true, .access = guarded ? rules : NULL }, &shard,
		&err));
	for (uint32_t i = 0; i < REQUESTS_MAX && take(&input, &piece, sizeof(piece)); i++) {
		if (!len) {
			client = &clients[piece.how & SECOND_CLIENT];
			await_replies(client);
		}
		len = add_request(client->outbox, len, &piece, &input);
		if ((piece.how & (JOINED | UNFRAMED)) == JOINED && len < WIRE_MESSAGE_MAX - KIB)
			continue;
		if (wire_requests_whole((void *)client->outbox, len))
			play_handshake(client, (void *)client->outbox, piece.honest % 2);
		send_message(client, len);
		len = 0;
		if (piece.how & HANG_UP) {
			for (uint32_t rounds = piece.how >> 5; rounds; rounds--)
				step();
			hang_up(client);
		} else if (!(piece.how & NO_WAIT)) {
			await_replies(client);
		}
	}
	for (client = clients; client < clients + CLIENTS; client++) {
		await_replies(client);
		hang_up(client);
	}
	audit_pools();
	shard_destroy(shard);
}

/* The seeds: the linker shows this file each pv_post() of a real client. */

static struct recording {
	bool on;
	const struct pv_ep *ep; /* the first to send, so the client's */
	uint8_t bytes[4096];
	size_t len;
} recording;

void __real_pv_post(struct pv_ep *ep, struct pv_wr *wr);
void __wrap_pv_post(struct pv_ep *ep, struct pv_wr *wr);

static void record(const struct wire_request *request, bool joined)
{
	struct piece piece = { .how = joined ? JOINED : 0,
			       .key_given = MIN(request->key_len, 48),
			       .data_given = MIN(request->data_len, 48),
			       .request = *request };
	uint8_t *to = recording.bytes + recording.len;

	require(recording.len + sizeof(piece) + 96 <= sizeof(recording.bytes));
	to = mempcpy(mempcpy(to, &piece, sizeof(piece)), wire_key(request), piece.key_given);
	to = mempcpy(to, wire_data(request), piece.data_given);
	recording.len = to - recording.bytes;
}

void __wrap_pv_post(struct pv_ep *ep, struct pv_wr *wr)
{
	if (recording.on && wr->opcode == PV_SEND && ep == (recording.ep = recording.ep ?: ep)) {
		const struct wire_request *request = wr->addr;
		const struct wire_request *end = (void *)((uint8_t *)wr->addr + wr->len);

		for (; request < end; request = wire_next(request))
			record(request, wire_next(request) < end);
	}
	__real_pv_post(ep, wr);
}

static void record_handshake(void)
{
	struct {
		struct wire_request request;
		char rest[3 + WIRE_NONCE_BYTES];
	} hello = { { WIRE_HELLO, 0, 1, 0, 3, WIRE_NONCE_BYTES, WIRE_MAGIC, { WIRE_VERSION } },
		    "ann" },
	  prove = { { .opcode = WIRE_PROVE, .tag = 1, .data_len = WIRE_PROOF_BYTES } };
	size_t second;

	record(&hello.request, false);
	recording.bytes[offsetof(struct piece, guarded)] = true;
	second = recording.len;

	record(&prove.request, false);
	recording.bytes[second + offsetof(struct piece, honest)] = true;
}

static void save_conversation(unsigned topic, bool with_proof)
{
	recording = (struct recording){ .on = true };
	if (with_proof)
		record_handshake();
	require(!converse(topic));
	seed_save(recording.bytes, recording.len);
	/* And the same again from the other client, for the fuzzer to interleave. */
	for (size_t at = 0; at < recording.len;
	     at += sizeof(struct piece) + recording.bytes[at + 1] + recording.bytes[at + 2])
		recording.bytes[at] |= SECOND_CLIENT;
	seed_save(recording.bytes, recording.len);
	recording.on = false;
}

void fuzz_setup(void)
{
	static struct rule rule = { "p", false, MAY_USE - 1 };
	struct error err;

	for (unsigned i = 0; i < 2 * TOPICS; i++)
		save_conversation(i / 2, i % 2);
	rules = access_new(1);
	*rules->principals = (struct principal){ .name = "ann",
						 .has_secret = true,
						 .secret = { 1 },
						 .connections_max = CLIENTS,
						 .quota_bytes = 2 * MIB,
						 .rule_count = 1,
						 .rules = &rule };
	require(!pv_cq_create(&cq, &err));
}
