// SPDX-License-Identifier: BSD-3-Clause
/*
 * Holds a served volume, which is all zeros at first, against a copy in memory.
 *
 *   model SOCKET SEED history|none
 *
 * Requests are in flight together on two connections, and often share a block.
 */
#include <err.h>
#include <libnbd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define BLOCK	 4096U
#define ROUNDS	 60U
#define REQUESTS 12U /* in a round */
#define INSTANTS 4U

struct instant {
	char export[64];
	uint8_t *bytes;
};

static const char *socket_path;
static size_t size;
static uint8_t *model, *scratch;

static void check(int64_t result)
{
	if (result < 0)
		errx(1, "%s", nbd_get_error());
}

static uint8_t *volume_alloc(void)
{
	uint8_t *bytes = calloc(1, size);

	if (!bytes)
		err(1, "calloc");
	return bytes;
}

static size_t below(size_t limit)
{
	return (size_t)random() % limit;
}

static struct nbd_handle *connect_to(const char *export)
{
	struct nbd_handle *nbd = nbd_create();

	check(nbd ? nbd_set_export_name(nbd, export) : -1);
	check(nbd_add_meta_context(nbd, LIBNBD_CONTEXT_BASE_ALLOCATION));
	check(nbd_connect_unix(nbd, socket_path));
	return nbd;
}

static bool is_zeros(const uint8_t *bytes, size_t len)
{
	return !len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1));
}

/* Blocks of zeros, blocks that recur, and blocks of their own. */
static void fill(size_t offset, size_t len)
{
	for (size_t step; len; offset += step, len -= step) {
		step = MIN(len, BLOCK - offset % BLOCK);
		memset(model + offset, (int)below(4), step);
		for (size_t i = below(2) * 8; i; i--)
			model[offset + below(step)] = (uint8_t)random();
	}
}

static int64_t start_request(struct nbd_handle *nbd, size_t offset, size_t len)
{
	uint32_t flags = below(4) ? 0 : LIBNBD_CMD_FLAG_FUA;
	size_t kind = below(8);

	if (kind < 2)
		return nbd_aio_pread(nbd, scratch + offset, len, offset, NBD_NULL_COMPLETION, 0);
	memset(model + offset, 0, len);
	if (kind > 3)
		fill(offset, len);
	memcpy(scratch + offset, model + offset, len);
	if (kind == 2)
		return nbd_aio_trim(nbd, len, offset, NBD_NULL_COMPLETION, flags);
	if (kind == 3)
		return nbd_aio_zero(nbd, len, offset, NBD_NULL_COMPLETION, flags);
	return nbd_aio_pwrite(nbd, model + offset, len, offset, NBD_NULL_COMPLETION, flags);
}

/* Each request starts where the last one ended. */
static void run_round(struct nbd_handle *const nbds[2], size_t round)
{
	static const size_t longest[] = { 1, 700, 700, 3 * BLOCK, 3 * BLOCK, 40 * BLOCK };
	size_t first = round % 8 ? below(size) : size - 1 - below(4 * BLOCK);
	int64_t cookies[REQUESTS];
	size_t end = first, count;

	for (count = 0; count < REQUESTS && end < size; count++) {
		size_t len = 1 + below(below(60) ? longest[below(6)] : size);

		len = below(2) ? len : roundup(end + len, BLOCK) - end;
		len = MIN(len, size - end);
		cookies[count] = start_request(nbds[count % 2], end, len);
		check(cookies[count]);
		end += len;
	}
	for (size_t i = 0; i < count; i++) {
		int done;

		while (!(done = nbd_aio_command_completed(nbds[i % 2], cookies[i])))
			check(nbd_poll(nbds[i % 2], -1));
		check(done);
	}
	if (memcmp(scratch + first, model + first, end - first) != 0)
		errx(1, "a read of round %zu gave other bytes", round);
}

struct survey {
	const uint8_t *bytes;
	size_t next;
};

static int check_extents(void *arg, const char *context, uint64_t offset, uint32_t *entries,
			 size_t count, int *error)
{
	struct survey *survey = arg;

	for (size_t i = 0; i < count; i += 2) {
		size_t end = MIN(survey->next + entries[i], size);

		for (size_t at = survey->next; at < end; at += BLOCK) {
			if (is_zeros(survey->bytes + at, MIN(BLOCK, size - at)) != !!entries[i + 1])
				errx(1, "the extent at %zu is of the wrong kind", at);
		}
		survey->next = end;
	}
	return 0;
}

static void check_whole(struct nbd_handle *nbd, const uint8_t *bytes)
{
	check(nbd_pread(nbd, scratch, size, 0, 0));
	if (memcmp(scratch, bytes, size) != 0)
		errx(1, "the volume holds other bytes");
	for (uint32_t one = 0; one < 2; one++) {
		struct survey survey = { bytes, 0 };

		while (survey.next < size)
			check(nbd_block_status(
				nbd, size - survey.next, survey.next,
				(nbd_extent_callback){ check_extents, &survey, NULL },
				one ? LIBNBD_CMD_FLAG_REQ_ONE : 0));
	}
}

static void note_instant(struct instant *instant)
{
	struct timespec now;
	struct tm utc;
	size_t len;

	clock_gettime(CLOCK_REALTIME, &now);
	len = strftime(instant->export, sizeof(instant->export), "at=%FT%T",
		       gmtime_r(&now.tv_sec, &utc));
	snprintf(instant->export + len, sizeof(instant->export) - len, ".%09ldZ", now.tv_nsec);
	instant->bytes = memcpy(volume_alloc(), model, size);
}

int main(int argc, char **argv)
{
	struct instant instants[INSTANTS];
	struct nbd_handle *nbds[2];

	if (argc != 4)
		errx(2, "usage: model SOCKET SEED history|none");
	socket_path = argv[1];
	srandom((unsigned)strtoul(argv[2], NULL, 10));
	nbds[0] = connect_to("");
	nbds[1] = connect_to("");
	size = (size_t)nbd_get_size(nbds[0]);
	model = volume_alloc();
	scratch = volume_alloc();

	for (size_t round = 0; round < ROUNDS; round++) {
		if (round % (ROUNDS / INSTANTS) == 0)
			note_instant(&instants[round / (ROUNDS / INSTANTS)]);
		run_round(nbds, round);
	}
	check_whole(nbds[0], model);
	for (size_t i = 0; i < INSTANTS; i++) {
		if (!strcmp(argv[3], "history")) {
			struct nbd_handle *past = connect_to(instants[i].export);

			check_whole(past, instants[i].bytes);
			nbd_close(past);
		}
		free(instants[i].bytes);
	}
	nbd_close(nbds[0]);
	nbd_close(nbds[1]);
	return fwrite(model, 1, size, stdout) != size;
}
