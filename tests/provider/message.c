// SPDX-License-Identifier: BSD-3-Clause
/* SEND and RECV, and the end of a connection, on every provider. */
#include "rig.h"

#define MESSAGE_MAX (132 * KIB)
#define BATCH	    128U

static void messages_of_any_size_arrive_whole_and_in_order(void **state)
{
	struct rig *rig = *state;
	char *sent = random_bytes(MESSAGE_MAX + BATCH);
	char *got = malloc(MESSAGE_MAX);

	for (unsigned int round = 0; round < (rig->kind == VERBS ? 4 : 20); round++) {
		struct side *from = round % 2 ? &rig->client : &rig->server;
		struct side *to = round % 2 ? &rig->server : &rig->client;
		size_t lens[BATCH];

		for (size_t i = 0; i < BATCH; i++) {
			lens[i] = 1 + random() % (random() % 8 ? 200 : MESSAGE_MAX);
			post(from, PV_SEND, sent + i, lens[i]);
		}
		for (size_t i = 0; i < BATCH; i++) {
			struct pv_wr *recv = post(to, PV_RECV, got, MESSAGE_MAX);

			POLL_UNTIL(rig, to->last[PV_RECV] == recv);
			assert_int_equal(recv->received, lens[i]);
			assert_int_equal(memcmp(got, sent + i, lens[i]), 0);
		}
		POLL_UNTIL(rig, from->completed[PV_SEND] == to->completed[PV_RECV]);
	}
	free(sent);
	free(got);
}

static void a_message_longer_than_its_receive_breaks_the_connection(void **state)
{
	struct rig *rig = *state;
	char sent[9] = "12345678", got[9] = "";

	post(&rig->server, PV_RECV, got, 8);
	post(&rig->client, PV_SEND, sent, 9);
	POLL_UNTIL(rig, rig->server.broken && rig->client.broken);
	assert_int_equal(rig->server.status, -EPROTO);
	assert_int_equal(rig->server.completed[PV_RECV], 0);
	assert_string_equal(got, "");
}

static void messages_sent_before_a_hang_up_are_delivered(void **state)
{
	struct rig *rig = *state;
	char sent[] = "abc", got[4] = "";

	for (int i = 0; i < 3; i++) {
		post(&rig->server, PV_RECV, &got[i], 1);
		post(&rig->client, PV_SEND, &sent[i], 1);
	}
	UNTIL(rig_poll_side(rig, &rig->client), rig->client.completed[PV_SEND] == 3);
	close_endpoint(&rig->client);
	POLL_UNTIL(rig, rig->server.broken);
	assert_int_equal(rig->server.status, -ECONNRESET);
	assert_int_equal(rig->server.completed[PV_RECV], 3);
	assert_string_equal(got, sent);
}

static void an_owner_that_reposts_gets_every_message_before_the_hang_up(void **state)
{
	struct rig *rig = *state;
	char byte = 'x';

	for (int i = 0; i < 20; i++)
		post(&rig->server, PV_SEND, &byte, 1);
	UNTIL(rig_poll_side(rig, &rig->server), rig->server.completed[PV_SEND] == 20);
	close_endpoint(&rig->server);
	for (unsigned int i = 0; i < 20; i++) {
		post(&rig->client, PV_RECV, &byte, 1);
		POLL_UNTIL(rig, rig->client.completed[PV_RECV] > i || rig->client.broken);
	}
	POLL_UNTIL(rig, rig->client.broken);
	assert_int_equal(rig->client.completed[PV_RECV], 20);
}

static void broken_is_the_last_event(void **state)
{
	struct rig *rig = *state;
	char byte = 'x';

	close_endpoint(&rig->server);
	POLL_UNTIL(rig, rig->client.broken);
	post(&rig->client, PV_SEND, &byte, 1);
	post(&rig->client, PV_RECV, &byte, 1);
	rig_settle(rig);
	assert_int_equal(rig->client.broken, 1);
	assert_int_equal(rig->client.completed[PV_SEND] + rig->client.completed[PV_RECV], 0);
}

static void a_closed_endpoint_is_never_named_again(void **state)
{
	struct rig *rig = *state;
	char *buffer = random_bytes(1);
	char byte;

	post(&rig->server, PV_RECV, &byte, 1);
	post(&rig->client, PV_RECV, buffer, 1);
	post(&rig->client, PV_SEND, buffer, 1);
	close_endpoint(&rig->client);
	free(buffer);
	post(&rig->server, PV_SEND, &byte, 1);
	POLL_UNTIL(rig, rig->server.broken);
	assert_int_equal(rig->client.completed[PV_SEND] + rig->client.completed[PV_RECV], 0);
	assert_int_equal(rig->client.broken, 0);
}

static void a_busy_endpoint_does_not_starve_another(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *eps[2] = { rig->client.ep };
	struct pv_wc first, second;
	char byte = 'x', got;

	for (int i = 0; i < 10; i++)
		post(&rig->server, PV_RECV, &got, 1);
	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	eps[1] = rig->client.ep;
	for (int i = 0; i < 10; i++)
		post(&rig->server, PV_RECV, &got, 1);

	for (int i = 0; i < 20; i++) {
		rig->client.ep = eps[i / 10];
		post(&rig->client, PV_SEND, &byte, 1);
	}
	assert_int_equal(pv_cq_poll(rig->client.cq, &first, 1), 1);
	assert_int_equal(pv_cq_poll(rig->client.cq, &second, 1), 1);
	assert_ptr_not_equal(first.ep, second.ep);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		ON_ALL(messages_of_any_size_arrive_whole_and_in_order),
		ON_ALL(a_message_longer_than_its_receive_breaks_the_connection),
		ON_ALL(messages_sent_before_a_hang_up_are_delivered),
		ON_LISTENERS(an_owner_that_reposts_gets_every_message_before_the_hang_up),
		ON_ALL(broken_is_the_last_event),
		ON_ALL(a_closed_endpoint_is_never_named_again),
		ON_ALL(a_busy_endpoint_does_not_starve_another),
	};

	rig_choose_tests(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
