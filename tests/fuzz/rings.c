// SPDX-License-Identifier: BSD-3-Clause
/*
 * A shm endpoint's rings, frames and socket. The input is a script for its peer, who can write
 * frames well or forge any shared word, and for its owner, who posts work and withdraws memory.
 *
 * Each buffer is an allocation that is freed as soon as the endpoint may no longer touch it.
 * Read-only memory never changes, and an honest peer's bytes arrive whole and in order.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "shm/shm.h"
#include "stream.h"

#define STEPS_MAX   96U
#define BODY_BYTES  (300 * KIB) /* at most: more than a ring */
#define POLLS_MAX   64U
#define REGIONS	    2U
#define REGION_SALT 77U

enum action {
	PEER_FRAME, /* kind is its type */
	PEER_DRAIN, /* reads what the endpoint wrote */
	OWNER_POST, /* kind is the opcode */
	OWNER_POLL,
	OWNER_FORGET, /* deregisters a region */
	FORGE_BYTES,  /* in a sound record */
	FORGE_RECORD, /* its length, under the right stamp */
	FORGE_RELEASED,
	FORGE_WORD, /* any in the shared memory */
	FORGE_SOCKET,
	ACTIONS,
};

struct step {
	uint8_t action;
	uint8_t kind;
	uint8_t region;
	int8_t skew; /* of a key, or of an address */
	uint32_t len;
};

static struct pv_cq *cq;
static struct greeting greeting;

struct link {
	struct pv_ep *ep;
	int socket;
	struct shm_layout *shared;
	struct ring_writer writer;
	struct ring_reader reader;
	bool ended;
	bool forged;  /* the bytes are no longer a run of frames */
	bool suspect; /* the endpoint may have had cause to break */
	uint32_t sent, received, lens[STEPS_MAX];
	struct pv_wr wrs[STEPS_MAX];
	struct {
		struct pv_mr mr;
		uint8_t *bytes;
	} regions[REGIONS];
};

static const uint32_t region_bytes[REGIONS] = { 100, 70000 };

/* Whether each message that was sent fits the receive that it will meet. */
static bool receives_fit(const struct link *link, uint32_t *posted)
{
	bool fit = true;

	*posted = 0;
	for (const struct pv_wr *wr = link->wrs; wr < link->wrs + STEPS_MAX; wr++)
		if (wr->len && wr->opcode == PV_RECV && ++*posted <= link->sent)
			fit &= link->lens[*posted - 1] <= wr->len;
	return fit;
}

static void completed(struct link *link, struct pv_wr *wr)
{
	if (wr->opcode == PV_RECV) {
		require(wr->received && wr->received <= wr->len);
		require(link->forged || (link->received < link->sent &&
					 wr->received == link->lens[link->received] &&
					 !memcmp(wr->addr, noise(link->received), wr->received)));
		link->received++;
	} else {
		require(wr->opcode == PV_READ || !memcmp(wr->addr, noise(0), wr->len));
	}
	free(wr->addr);
	wr->addr = NULL;
}

/* Returns whether anything moved. */
static bool poll_once(struct link *link)
{
	uint64_t moves = pv_cq_moves(cq);
	struct pv_wc wc;
	uint32_t posted;

	while (!link->ended && pv_cq_poll(cq, &wc, 1)) {
		link->ended = wc.event == PV_BROKEN;
		if (!link->ended)
			completed(link, wc.wr);
		else
			require((link->forged || link->suspect || !receives_fit(link, &posted)) &&
				(wc.status == -EPROTO || wc.status == -EACCES));
	}
	return pv_cq_moves(cq) != moves;
}

static void peer_write(struct link *link, const void *bytes, size_t len)
{
	struct iovec iov = { (void *)bytes, len };

	while (iov.iov_len) {
		ssize_t done = shm_ring_write(&link->writer, &iov, iov.iov_len);

		require(done >= 0 || link->forged);
		if (done < 0 || (!done && !poll_once(link))) {
			link->forged = true; /* it is cut short */
			return;
		}
		iov = (struct iovec){ (char *)iov.iov_base + done, iov.iov_len - done };
	}
}

static void peer_frame(struct link *link, const struct step *step)
{
	const struct pv_mr *mr = &link->regions[step->region % REGIONS].mr;
	struct frame frame = { step->kind, step->len, mr->remote_key, mr->remote_addr };
	bool ranged = frame.type == FRAME_READ || frame.type == FRAME_WRITE;

	*(step->region & 0x80 ? &frame.key : &frame.addr) += step->skew;
	if (frame.type == FRAME_SEND)
		link->lens[link->sent++] = frame.len;
	link->suspect |= frame.type != FRAME_SEND || !frame.len || frame.len > BODY_BYTES;
	link->forged |= frame.len > BODY_BYTES;
	peer_write(link, &frame, ranged ? sizeof(frame) : FRAME_SHORT_BYTES);
	if (frame.type != FRAME_READ)
		peer_write(link, noise(link->sent - 1), MIN(frame.len, BODY_BYTES));
}

static void peer_drain(struct link *link)
{
	static char bytes[RING_RECORD_BYTES];
	ssize_t got;

	while ((got = shm_ring_read(&link->reader, bytes, sizeof(bytes))) > 0)
		continue;
	require(!got || link->forged);
}

static void owner_post(struct link *link, const struct step *step, struct pv_wr *wr)
{
	*wr = (struct pv_wr){ .opcode = step->kind % 4, .len = step->len % BODY_BYTES ?: 1 };
	wr->addr = memcpy(malloc(wr->len), noise(0), wr->len);
	pv_post(link->ep, wr);
}

static void owner_forget(struct link *link, uint32_t i)
{
	void *bytes = link->regions[i].bytes;

	if (!bytes)
		return;
	require(i || !memcmp(bytes, noise(REGION_SALT), region_bytes[i]));
	pv_deregister(link->ep, &link->regions[i].mr);
	free(bytes);
	link->regions[i].bytes = NULL;
}

static void forge(struct link *link, const struct step *step)
{
	struct ring_writer *writer = &link->writer;
	uint32_t *words = (void *)link->shared;

	link->forged = true;
	switch (step->action % ACTIONS) {
	case FORGE_BYTES:
		peer_write(link, &step->len, 1 + step->kind % sizeof(step->len));
		break;
	case FORGE_RECORD:
		*ring_word(writer->data, writer->position) =
			(uint64_t)ring_stamp(writer->position) << 32 | step->len;
		break;
	case FORGE_RELEASED:
		*link->reader.released = link->reader.position + (int32_t)step->len;
		break;
	case FORGE_WORD:
		words[((size_t)step->kind << 10 | step->region << 4 | (step->skew & 15)) %
		      (sizeof(*link->shared) / sizeof(*words))] = step->len;
		break;
	default:
		sock_send(link->socket, &step->kind, 1, step->region % 2 ? STDIN_FILENO : -1);
		close(pv_take_fd(link->ep));
	}
}

static void link_open(struct link *link)
{
	struct error err;
	int fds[2], memfd = -1;

	*link = (struct link){ 0 };
	require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_FLAGS, 0, fds));
	require(!pv_adopt(cq, fds[0], link, &link->ep, &err));
	link->socket = fds[1];
	require(sock_receive(link->socket, &greeting, sizeof(greeting), &memfd) > 0);
	require(!sock_send(link->socket, &greeting, sizeof(greeting), -1));
	link->shared =
		mmap(NULL, sizeof(*link->shared), PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
	require(link->shared != MAP_FAILED);
	close(memfd);
	link->writer = (struct ring_writer){ .data = link->shared->rings[SHM_CLIENT],
					     .released = &link->shared->sides[SHM_SERVER].released,
					     .limit = RING_BYTES };
	link->reader =
		(struct ring_reader){ .data = link->shared->rings[SHM_SERVER],
				      .released = &link->shared->sides[SHM_CLIENT].released };
	for (uint32_t i = 0; i < REGIONS; i++) {
		uint32_t len = region_bytes[i];

		link->regions[i].bytes = memcpy(malloc(len), noise(REGION_SALT), len);
		require(!pv_register(link->ep, link->regions[i].bytes, len,
				     i ? PV_REMOTE_READ | PV_REMOTE_WRITE : PV_REMOTE_READ,
				     &link->regions[i].mr, &err));
	}
}

static void link_close(struct link *link)
{
	uint32_t posted;

	for (uint32_t i = 0; poll_once(link); i++)
		require(i < POLLS_MAX);
	require(link->ended || link->forged ||
		(receives_fit(link, &posted) && link->received == MIN(link->sent, posted)));

	for (uint32_t i = 0; i < REGIONS; i++)
		owner_forget(link, i);
	pv_close(link->ep);
	for (uint32_t i = 0; i < STEPS_MAX; i++)
		free(link->wrs[i].addr);
	munmap(link->shared, sizeof(*link->shared));
	close(link->socket);
}

void fuzz_one(struct input input)
{
	static struct link only;
	struct link *link = &only;
	struct step step;

	link_open(link);
	for (uint32_t i = 0; i < STEPS_MAX && !link->ended && take(&input, &step, sizeof(step));
	     i++) {
		switch (step.action % ACTIONS) {
		case PEER_FRAME:
			peer_frame(link, &step);
			break;
		case PEER_DRAIN:
			peer_drain(link);
			break;
		case OWNER_POST:
			owner_post(link, &step, &link->wrs[i]);
			break;
		case OWNER_POLL:
			poll_once(link);
			break;
		case OWNER_FORGET:
			owner_forget(link, step.region % REGIONS);
			break;
		default:
			forge(link, &step);
		}
	}
	link_close(link);
}

void fuzz_setup(void)
{
	static const struct step talk[] = {
		{ OWNER_POST, PV_RECV, .len = 200000 },
		{ PEER_FRAME, FRAME_SEND, .len = 150000 },
		{ PEER_FRAME, FRAME_WRITE, 1, 9, 5000 },
		{ PEER_FRAME, FRAME_READ, 1, 0, 70000 },
		{ OWNER_POST, PV_SEND, .len = 290000 },
		{ OWNER_POLL },
		{ PEER_DRAIN },
		{ OWNER_POST, PV_READ, .len = 64 },
		{ OWNER_POLL },
		{ PEER_FRAME, FRAME_DATA, .len = 64 },
		{ OWNER_POST, PV_RECV, .len = 200000 },
		{ PEER_FRAME, FRAME_SEND, .len = 199999 },
	};
	struct error err;

	require(!pv_cq_create(&cq, &err));
	for (size_t count = 2; count <= ARRAY_SIZE(talk); count += 2)
		seed_save(talk, count * sizeof(*talk));
}
