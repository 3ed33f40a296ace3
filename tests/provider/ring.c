// SPDX-License-Identifier: BSD-3-Clause
/* shm's ring by itself, with sound and unsound contents. */
#include "shm/ring.h"

#include <pthread.h>
#include <stdalign.h>

#include "rig.h"

#define STREAM_BYTES (16 * MIB)

static alignas(LINE_BYTES) char data[RING_BYTES];
static _Atomic uint64_t released;
static struct ring_writer writer;
static struct ring_reader reader;
static char buffer[RING_RECORD_BYTES];

static int reset(void **state)
{
	memset(data, 0, sizeof(data));
	released = 0;
	writer = (struct ring_writer){ .data = data, .released = &released, .limit = RING_BYTES };
	reader = (struct ring_reader){ .data = data, .released = &released };
	return 0;
}

static ssize_t put(void *bytes, size_t len)
{
	return shm_ring_write(&writer, &(struct iovec){ bytes, len }, len);
}

static ssize_t get(void)
{
	return shm_ring_read(&reader, buffer, sizeof(buffer));
}

static void *produce(void *bytes)
{
	for (size_t at = 0, turn = 0; at < STREAM_BYTES; turn++) {
		size_t len = 1 + turn * 7919 % (turn % 16 ? 150 : 50000);
		ssize_t written = put((char *)bytes + at, MIN(len, STREAM_BYTES - at));

		if (written <= 0)
			usleep(10);
		else
			at += (size_t)written;
	}
	return NULL;
}

static void bytes_cross_between_threads_unchanged(void **state)
{
	char *sent = random_bytes(STREAM_BYTES), *got = malloc(STREAM_BYTES);
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, produce, sent), 0);
	for (size_t at = 0; at < STREAM_BYTES;) {
		ssize_t len = shm_ring_read(&reader, got + at, 1 + random() % 3000);

		assert_true(len >= 0);
		if (!len)
			usleep(10);
		at += (size_t)len;
	}
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(memcmp(sent, got, STREAM_BYTES), 0);
	free(sent);
	free(got);
}

static void old_bytes_never_pass_for_a_record(void **state)
{
	uint64_t words[15] = { 0 };

	/* Each record's second line starts as a record on that line would, a lap later. */
	while (writer.position < RING_BYTES) {
		words[7] =
			(uint64_t)ring_stamp(writer.position + LINE_BYTES + RING_BYTES) << 32 | 1;
		assert_int_equal(put(words, sizeof(words)), sizeof(words));
		assert_int_equal(get(), sizeof(words));
		assert_memory_equal(buffer, words, sizeof(words));
	}
	while (writer.position < 2 * RING_BYTES) {
		assert_false(ring_readable(&reader));
		assert_int_equal(put(words, 8), 8);
		assert_int_equal(get(), 8);
	}
}

static void a_full_ring_takes_nothing_until_it_is_read(void **state)
{
	size_t records = 0;

	while (put(buffer, 1))
		records++;
	assert_int_equal(records, RING_BYTES / LINE_BYTES);
	assert_false(ring_writable(&writer));
	while (get())
		records--;
	assert_int_equal(records, 0);
	assert_true(ring_writable(&writer));
	assert_int_equal(put(buffer, 1), 1);
}

static void a_bad_length_is_refused(void **state)
{
	const struct {
		uint64_t position;
		uint32_t len;
	} cases[] = {
		{ 0, 0 },
		{ 0, RING_RECORD_BYTES },
		{ 0, UINT32_MAX },
		{ RING_BYTES - LINE_BYTES, LINE_BYTES - RING_WORD_BYTES + 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		reader.position = cases[i].position;
		*ring_word(data, reader.position) =
			(uint64_t)ring_stamp(reader.position) << 32 | cases[i].len;
		assert_int_equal(get(), -EPROTO);
	}
}

static void a_bad_position_is_refused(void **state)
{
	const uint64_t positions[] = { 1, RING_BYTES + LINE_BYTES, -(uint64_t)LINE_BYTES };

	while (ring_writable(&writer))
		put(buffer, sizeof(buffer));
	for (size_t i = 0; i < ARRAY_SIZE(positions); i++) {
		released = positions[i];
		assert_true(ring_writable(&writer));
		assert_int_equal(put(buffer, 1), -EPROTO);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(bytes_cross_between_threads_unchanged, reset),
		cmocka_unit_test_setup(old_bytes_never_pass_for_a_record, reset),
		cmocka_unit_test_setup(a_full_ring_takes_nothing_until_it_is_read, reset),
		cmocka_unit_test_setup(a_bad_length_is_refused, reset),
		cmocka_unit_test_setup(a_bad_position_is_refused, reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
