// SPDX-License-Identifier: BSD-3-Clause
/*
 * The last munmap() of a dead client's memory frees all its pages, which can take seconds.
 * Here it takes for ever, until the shard has been seen to serve another client.
 */
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shard/shard.h"

#include <cmocka.h>

#define MEMORY_BYTES (77 * MIB) /* like no other mapping */

int __real_munmap(void *addr, size_t len);
int __wrap_munmap(void *addr, size_t len);

static sem_t begun, may_end;

int __wrap_munmap(void *addr, size_t len)
{
	if (len == MEMORY_BYTES + WIRE_SHARED_HEAD_BYTES) {
		sem_post(&begun);
		sem_wait(&may_end);
	}
	return __real_munmap(addr, len);
}

static void *serve(void *shard)
{
	shard_run(shard);
	return NULL;
}

static void share_and_die(const char *uri)
{
	struct pmkv_conn *conn;
	void *memory;

	if (!pmkv_connect(uri, NULL, &conn) && !pmkv_memory_alloc(conn, MEMORY_BYTES, &memory))
		raise(SIGKILL);
	_exit(1);
}

static void the_shard_serves_while_a_dead_client_is_unmapped(void **state)
{
	char folder[] = "/dev/shm/pmkv-unmap-XXXXXX", uri[64];
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	struct shard *shard;
	struct error err;
	pthread_t thread;
	int status;

	assert_non_null(mkdtemp(folder));
	snprintf(uri, sizeof(uri), "shm:%s/socket", folder);
	assert_int_equal(shard_create(&(struct shard_opts){ 0 }, &shard, &err), 0);
	assert_int_equal(pv_listen(shard_cq(shard), uri, false, &err), 0);
	if (!fork())
		share_and_die(uri);
	assert_int_equal(pthread_create(&thread, NULL, serve, shard), 0);
	assert_return_code(wait(&status), errno);
	assert_int_equal(status, SIGKILL);

	sem_wait(&begun);
	assert_int_equal(pmkv_connect(uri, NULL, &conn), 0);
	assert_int_equal(pmkv_pool_create(conn, "p", MIB, 0, NULL, &pool), 0);
	assert_int_equal(pmkv_put(pool, "k", 1, "v", 1, 0), 0);
	sem_post(&may_end);

	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	shard_stop(shard);
	pthread_join(thread, NULL);
	shard_destroy(shard);
	assert_return_code(rmdir(folder), errno);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_shard_serves_while_a_dead_client_is_unmapped),
	};

	sem_init(&begun, 0, 0);
	sem_init(&may_end, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
