// SPDX-License-Identifier: BSD-3-Clause
/* READ, WRITE and regions, on every provider. */
#include "rig.h"

#define BIG   (rdma_host ? 2 * MIB : 32 * MIB) /* more than a connection buffers */
#define PIECE (BIG / 8)
#define READS 100U
#define BOTH  (PV_REMOTE_READ | PV_REMOTE_WRITE)

#define ON_EVERY_PATH(test) ON_ALL(test), ON(staged_verbs, test)

static struct pv_mr expose(struct side *side, void *addr, size_t len, enum pv_access access)
{
	struct pv_mr mr;

	assert_int_equal(pv_register(side->ep, addr, len, access, &mr, &(struct error){ 0 }), 0);
	return mr;
}

static void writes_land_before_a_later_send(void **state)
{
	struct rig *rig = *state;
	char *local = random_bytes(BIG), *remote = random_bytes(BIG);
	struct pv_mr mr = expose(&rig->server, remote, BIG, PV_REMOTE_WRITE);
	char byte;

	post(&rig->server, PV_RECV, &byte, 1);
	for (size_t at = 0; at < BIG; at += PIECE)
		post_remote(&rig->client, PV_WRITE, local + at, PIECE, &mr, at);
	post(&rig->client, PV_SEND, local, 1);
	POLL_UNTIL(rig, rig->server.completed[PV_RECV]);
	assert_int_equal(memcmp(local, remote, BIG), 0);
	POLL_UNTIL(rig, rig->client.completed[PV_WRITE] == BIG / PIECE);
	free(local);
	free(remote);
}

static void many_reads_run_both_ways_at_once(void **state)
{
	const size_t len = rdma_host ? 10007 : 100003;
	struct rig *rig = *state;
	struct side *sides[] = { &rig->client, &rig->server };
	char *local[2], *remote[2];

	for (int s = 0; s < 2; s++) {
		struct pv_mr mr;

		local[s] = random_bytes(READS * len);
		remote[s] = random_bytes(READS * len);
		mr = expose(sides[!s], remote[s], READS * len, PV_REMOTE_READ);
		for (size_t i = 0; i < READS; i++)
			post_remote(sides[s], PV_READ, local[s] + i * len, len, &mr, i * len);
	}
	assert_echoes(rig);
	for (int s = 0; s < 2; s++) {
		POLL_UNTIL(rig, sides[s]->completed[PV_READ] == READS);
		assert_int_equal(memcmp(local[s], remote[s], READS * len), 0);
	}
	for (int s = 0; s < 2; s++) {
		free(local[s]);
		free(remote[s]);
	}
}

enum misuse {
	PAST_END,
	BEFORE_START,
	WRONG_ACCESS,
	ZERO_KEY,
	OLD_KEY,
	OTHERS_KEY,
	MISUSES
};

static void assert_refused(struct rig *rig, enum pv_opcode opcode, enum misuse misuse)
{
	enum pv_access other = opcode == PV_READ ? PV_REMOTE_WRITE : PV_REMOTE_READ;
	char local[] = "locally", remote[] = "distant";
	struct pv_mr others = expose(&rig->server, remote, sizeof(remote), BOTH), old, mr;
	uint64_t offset = misuse == BEFORE_START ? UINT64_MAX : misuse == PAST_END;

	assert_int_equal(rig_connect(rig, rig->uri, PATIENCE_MS), 0);
	old = expose(&rig->server, remote, sizeof(remote), BOTH);
	pv_deregister(rig->server.ep, &old);
	mr = expose(&rig->server, remote, sizeof(remote), misuse == WRONG_ACCESS ? other : BOTH);
	if (misuse == ZERO_KEY)
		mr.remote_key = 0;
	else if (misuse == OLD_KEY)
		mr = old;
	else if (misuse == OTHERS_KEY)
		mr = others;

	rig->client.broken = rig->server.broken = 0;
	post_remote(&rig->client, opcode, local, sizeof(local), &mr, offset);
	POLL_UNTIL(rig, rig->client.broken && rig->server.broken);
	assert_int_equal(rig->server.status, -EACCES);
	assert_int_equal(rig->client.status, -EACCES);
	assert_string_equal(local, "locally");
	assert_string_equal(remote, "distant");
}

static void a_bad_key_or_range_moves_nothing(void **state)
{
	for (enum misuse misuse = 0; misuse < MISUSES; misuse++) {
		assert_refused(*state, PV_READ, misuse);
		assert_refused(*state, PV_WRITE, misuse);
	}
}

static void regions_are_limited_and_their_keys_never_return(void **state)
{
	struct rig *rig = *state;
	struct pv_mr mrs[PV_REGIONS_MAX], mr;
	char bytes[PV_REGIONS_MAX] = "", byte = 'x';

	for (size_t i = 0; i < PV_REGIONS_MAX; i++)
		mrs[i] = expose(&rig->server, &bytes[i], 1, BOTH);
	assert_int_equal(pv_register(rig->server.ep, bytes, 1, BOTH, &mr, &(struct error){ 0 }),
			 -EMFILE);

	pv_deregister(rig->server.ep, &mrs[7]);
	pv_deregister(rig->server.ep, &mrs[500]);
	expose(&rig->server, &bytes[500], 1, BOTH);
	mr = expose(&rig->server, &bytes[7], 1, BOTH);
	for (size_t i = 0; i < PV_REGIONS_MAX; i++)
		assert_int_not_equal(mr.remote_key, mrs[i].remote_key);
	assert_int_equal(pv_register(rig->server.ep, bytes, 1, BOTH, &mrs[0], &(struct error){ 0 }),
			 -EMFILE);

	post_remote(&rig->client, PV_WRITE, &byte, 1, &mr, 0);
	assert_echoes(rig);
	assert_int_equal(bytes[7], 'x');
}

/* It also shows that one poll moves only a slice. */
static void assert_deregistering_ends(struct rig *rig, enum pv_opcode opcode)
{
	char *source = malloc(BIG), *target = calloc(1, BIG);
	char *local = opcode == PV_READ ? target : source;
	char *remote = opcode == PV_READ ? source : target;
	struct pv_mr mr = expose(&rig->server, remote, BIG, BOTH);

	memset(source, 'x', BIG);
	post_remote(&rig->client, opcode, local, BIG, &mr, 0);
	POLL_UNTIL(rig, target[0]);
	pv_deregister(rig->server.ep, &mr);
	memset(remote, 0, BIG);
	POLL_UNTIL(rig, rig->client.broken && rig->server.broken);
	assert_int_equal(rig->server.status, -EACCES);
	assert_int_equal(rig->client.completed[opcode], 0);
	assert_null(memchr(remote, 'x', BIG));
	free(source);
	free(target);
}

static void deregistering_ends_a_write_in_progress(void **state)
{
	assert_deregistering_ends(*state, PV_WRITE);
}

static void deregistering_ends_a_read_in_progress(void **state)
{
	assert_deregistering_ends(*state, PV_READ);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		ON_EVERY_PATH(writes_land_before_a_later_send),
		ON_EVERY_PATH(many_reads_run_both_ways_at_once),
		ON_EVERY_PATH(a_bad_key_or_range_moves_nothing),
		ON_EVERY_PATH(regions_are_limited_and_their_keys_never_return),
		ON_LISTENERS(deregistering_ends_a_write_in_progress),
		ON_LISTENERS(deregistering_ends_a_read_in_progress),
		ON(staged_verbs, deregistering_ends_a_write_in_progress),
		ON(staged_verbs, deregistering_ends_a_read_in_progress),
	};

	rig_choose_tests(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
