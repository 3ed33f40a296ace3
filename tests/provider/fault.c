// SPDX-License-Identifier: BSD-3-Clause
/* Peers that do not keep to the protocol. */
#include <pthread.h>
#include <sys/mman.h>

#include "rig.h"
#include "shm/shm.h"
#include "stream.h"

static const struct greeting greetings[] = {
	[SHM] = { .magic = "pmkv-shm", .version = 1 },
	[TCP] = { .magic = "pmkv-tcp", .version = 1 },
};

/* A client that writes the stream's bytes itself. */
struct raw {
	int fd;
	struct shm_layout *shared;
	struct ring_writer writer;
};

static struct raw raw_open(struct rig *rig)
{
	struct raw raw = { .fd = raw_connect(rig) };
	unsigned int before = rig->server.connected;
	int memfd = -1;

	POLL_UNTIL(rig, rig->server.connected > before);
	assert_int_equal(
		sock_handshake(raw.fd, &greetings[rig->kind], 0, rig->kind == SHM ? &memfd : NULL),
		0);
	rig->server.broken = 0;
	if (rig->kind != SHM)
		return raw;

	assert_int_equal(ftruncate(memfd, 0), -1);
	raw.shared = mmap(NULL, sizeof(*raw.shared), PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
	assert_ptr_not_equal(raw.shared, MAP_FAILED);
	close(memfd);
	raw.writer.data = raw.shared->rings[SHM_CLIENT];
	raw.writer.released = &raw.shared->sides[SHM_SERVER].released;
	raw.writer.limit = RING_BYTES;
	return raw;
}

static void raw_write(struct raw *raw, const void *bytes, size_t len)
{
	if (raw->shared) {
		struct iovec iov = { (void *)bytes, len };

		assert_int_equal(shm_ring_write(&raw->writer, &iov, len), len);
		send(raw->fd, "", 1, MSG_NOSIGNAL);
	} else {
		assert_int_equal(send(raw->fd, bytes, len, MSG_NOSIGNAL), len);
	}
}

static void raw_close(struct raw *raw)
{
	if (raw->shared)
		munmap(raw->shared, sizeof(*raw->shared));
	close(raw->fd);
}

/* Waits for the newest connection to break, and checks that the first still works. */
static void assert_only_it_breaks(struct rig *rig, struct pv_ep *first, int status)
{
	POLL_UNTIL(rig, rig->server.broken);
	assert_int_equal(rig->server.status, status);
	close_endpoint(&rig->server);
	rig->server.broken = 0;
	rig->server.ep = first;
	assert_echoes(rig);
}

static void a_foreign_client_is_dropped_at_once(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *first = rig->server.ep;
	struct greeting newer = greetings[rig->kind];
	const struct iovec openings[] = { { (void *)"G", 1 }, { &newer, sizeof(newer) } };

	newer.version++;
	for (size_t i = 0; i < ARRAY_SIZE(openings); i++) {
		int fd = raw_connect(rig);

		assert_int_equal(writev(fd, &openings[i], 1), openings[i].iov_len);
		assert_only_it_breaks(rig, first, -EPROTO);
		close(fd);
	}
}

static void a_bad_frame_breaks_only_its_connection(void **state)
{
	static const struct frame frames[] = {
		{ .type = 0, .len = 1 },	  { .type = 99, .len = 1 },
		{ .type = FRAME_SEND },		  { .type = FRAME_SEND, .len = UINT32_MAX },
		{ .type = FRAME_DATA, .len = 1 },
	};
	struct rig *rig = *state;
	struct pv_ep *first = rig->server.ep;
	char got[16];

	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		struct raw raw = raw_open(rig);

		post(&rig->server, PV_RECV, got, sizeof(got));
		raw_write(&raw, &frames[i], FRAME_SHORT_BYTES);
		assert_only_it_breaks(rig, first, -EPROTO);
		raw_close(&raw);
	}
}

static void too_many_reads_break_the_connection(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *first = rig->server.ep;
	struct frame frames[STREAM_READS_MAX + 1];
	struct raw raw = raw_open(rig);
	struct pv_mr mr;
	char byte = 'x';

	assert_int_equal(
		pv_register(rig->server.ep, &byte, 1, PV_REMOTE_READ, &mr, &(struct error){ 0 }),
		0);
	for (size_t i = 0; i < ARRAY_SIZE(frames); i++)
		frames[i] = (struct frame){ FRAME_READ, 1, mr.remote_key, mr.remote_addr };
	raw_write(&raw, frames, sizeof(frames));
	assert_only_it_breaks(rig, first, -EPROTO);
	raw_close(&raw);
}

static void frames_may_come_a_byte_at_a_time_and_end_halfway(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *first = rig->server.ep;
	struct raw raw = raw_open(rig);
	char region[8] = "", got[8] = "";
	struct pv_mr mr;
	struct {
		struct frame write;
		char written[8];
		struct {
			uint32_t type, len;
			char text[8];
		} sends[2];
	} bytes = { { FRAME_WRITE, 8, 0, 0 },
		    "written",
		    { { FRAME_SEND, 8, "message" }, { FRAME_SEND, 8, "message" } } };

	assert_int_equal(
		pv_register(rig->server.ep, region, 8, PV_REMOTE_WRITE, &mr, &(struct error){ 0 }),
		0);
	bytes.write.key = mr.remote_key;
	bytes.write.addr = mr.remote_addr;
	post(&rig->server, PV_RECV, got, sizeof(got));
	post(&rig->server, PV_RECV, got, sizeof(got));
	for (size_t i = 0; i < sizeof(bytes) - 1; i++) {
		raw_write(&raw, (char *)&bytes + i, 1);
		rig_settle(rig);
	}
	raw_close(&raw);
	POLL_UNTIL(rig, rig->server.broken);
	assert_int_equal(rig->server.completed[PV_RECV], 1);
	assert_string_equal(region, "written");
	assert_string_equal(got, "message");
	assert_only_it_breaks(rig, first, -ECONNRESET);
}

static void scribbled_rings_break_only_their_connection(void **state)
{
	struct rig *rig = *state;
	struct pv_ep *first = rig->server.ep;

	for (int round = 0; round < 20; round++) {
		struct raw raw = raw_open(rig);
		char *noise = random_bytes(sizeof(*raw.shared));

		memcpy(raw.shared, noise, sizeof(*raw.shared));
		if (round % 2)
			raw_write(&raw, noise, 1000);
		else
			post(&rig->server, PV_SEND, noise, sizeof(*raw.shared));
		assert_only_it_breaks(rig, first, -EPROTO);
		raw_close(&raw);
		free(noise);
	}
}

struct impostor {
	int listener;
	int fd;
	struct greeting greeting;
	int passed;
};

static void *answer(void *arg)
{
	struct impostor *impostor = arg;

	impostor->fd = accept(impostor->listener, NULL, NULL);
	sock_greet(impostor->fd, &impostor->greeting, impostor->passed);
	return NULL;
}

static int connect_to_impostor(struct rig *rig, struct greeting greeting, int passed)
{
	char uri[80];
	struct impostor impostor = { raw_listen(rig, uri, sizeof(uri)), -1, greeting, passed };
	pthread_t thread;
	int rc;

	assert_int_equal(pthread_create(&thread, NULL, answer, &impostor), 0);
	rc = rig_connect(rig, uri, PATIENCE_MS);
	assert_int_equal(pthread_join(thread, NULL), 0);
	close(impostor.fd);
	close(impostor.listener);
	return rc;
}

static void a_foreign_or_newer_server_is_named(void **state)
{
	struct rig *rig = *state;
	struct greeting greeting = greetings[rig->kind];

	greeting.version++;
	assert_int_equal(connect_to_impostor(rig, greeting, -1), -EPROTONOSUPPORT);
	assert_non_null(strstr(rig->err.text, "version"));
	greeting.magic[0] = 'H';
	assert_int_equal(connect_to_impostor(rig, greeting, -1), -EPROTO);
	assert_non_null(strstr(rig->err.text, "not pmkvd"));
}

static void missing_or_unsealed_rings_are_refused(void **state)
{
	int memfd = memfd_create("unsealed", MFD_ALLOW_SEALING);

	assert_return_code(ftruncate(memfd, sizeof(struct shm_layout)), errno);
	assert_int_equal(connect_to_impostor(*state, greetings[SHM], -1), -EPROTO);
	assert_int_equal(connect_to_impostor(*state, greetings[SHM], memfd), -EPROTO);
	close(memfd);
}

static void a_silent_server_times_out(void **state)
{
	struct rig *rig = *state;
	char uri[80];
	int listener = raw_listen(rig, uri, sizeof(uri));

	/* The later attempts find the backlog full. */
	for (int i = 0; i < 4; i++)
		assert_int_equal(rig_connect(rig, uri, 20), -ETIMEDOUT);
	close(listener);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_SOCKETS(a_foreign_client_is_dropped_at_once),
		ON_SOCKETS(a_bad_frame_breaks_only_its_connection),
		ON_SOCKETS(too_many_reads_break_the_connection),
		ON_SOCKETS(frames_may_come_a_byte_at_a_time_and_end_halfway),
		ON(shm, scribbled_rings_break_only_their_connection),
		ON_SOCKETS(a_foreign_or_newer_server_is_named),
		ON(shm, missing_or_unsealed_rings_are_refused),
		ON_SOCKETS(a_silent_server_times_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
