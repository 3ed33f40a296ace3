/* SPDX-License-Identifier: BSD-3-Clause */
/* Over verbs: who moves a value's bytes, and memory that only the device may touch. */
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include "suite.h"

#define VALUE_BYTES  (2 * MIB + 5)
#define PACKET_BYTES (8 * KIB)
#define SENDS_PATH   "/sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_sends"

/* Soft-RoCE has no on-demand paging, and so cannot register fsdax. */
static bool staged(void)
{
	return target.medium == PMKV_MEDIUM_PMEM && !target.device;
}

/* The SENDs of both sides, as the device counts them. */
static uint64_t device_sends(void)
{
	char text[32] = "";
	int fd;

	usleep(20000); /* the kernel keeps a reading for 10 ms */
	fd = open(SENDS_PATH, O_RDONLY | O_CLOEXEC);
	assert_return_code(fd, errno);
	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	return strtoull(text, NULL, 10);
}

static void large_values_move_by_read_and_write_unless_staged(void **state)
{
	uint64_t zero_copy_bytes = shard_stats().zero_copy_bytes;
	uint64_t sends = device_sends();

	assert_ok(put(rig.pool, "k", VALUE_BYTES, 1));
	assert_ok(verify(rig.pool, "k", VALUE_BYTES, 1));
	sends = device_sends() - sends;
	zero_copy_bytes = shard_stats().zero_copy_bytes - zero_copy_bytes;
	print_message("%llu bytes moved with no copy on the server, beside %llu SENDs\n",
		      (unsigned long long)zero_copy_bytes, (unsigned long long)sends);

	assert_int_equal(zero_copy_bytes, staged() ? 0 : 2 * VALUE_BYTES);
	/* Messages are all that the shard's thread could copy the value through. */
	if (staged())
		assert_true(sends > 2 * VALUE_BYTES / PACKET_BYTES);
	else
		assert_in_range(sends, 8, VALUE_BYTES / PACKET_BYTES / 4);
}

/* Stands in for a GPU's driver, for which Soft-RoCE has no support: a memfd is the dma-buf. */
__attribute__((visibility("default"))) struct ibv_mr *
ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
		  int access)
{
	typeof(ibv_reg_dmabuf_mr) *real = dlsym(RTLD_NEXT, __func__);
	struct ibv_mr *mr;
	char *pages;

	if (fcntl(fd, F_GET_SEALS) != 0)
		return real(pd, offset, length, iova, fd, access);
	pages = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (pages == MAP_FAILED)
		return NULL;
	mr = ibv_reg_mr_iova2(pd, pages + offset, length, iova, access);
	munmap(pages, offset + length);
	return mr;
}

/* Part of a larger allocation, at an address where the CPU would fault. */
struct tensor {
	int fd;
	uint8_t *addr;
};

#define TENSOR_OFFSET 5000U
#define TENSOR_BYTES  (2 * LARGE_BYTES)

static struct tensor tensor_import(void)
{
	uint8_t *hole = mmap(NULL, TENSOR_OFFSET + TENSOR_BYTES, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct tensor tensor = { memfd_create("gpu", MFD_CLOEXEC | MFD_ALLOW_SEALING),
				 hole + TENSOR_OFFSET };

	assert_ptr_not_equal(hole, MAP_FAILED);
	assert_int_equal(pwrite(tensor.fd, noise(0), TENSOR_BYTES, TENSOR_OFFSET), TENSOR_BYTES);
	assert_ok(
		pmkv_memory_import(rig.conn, tensor.addr, TENSOR_BYTES, tensor.fd, TENSOR_OFFSET));
	return tensor;
}

static void tensor_release(struct tensor tensor)
{
	assert_ok(pmkv_memory_release(rig.conn, tensor.addr));
	munmap(tensor.addr - TENSOR_OFFSET, TENSOR_OFFSET + TENSOR_BYTES);
	close(tensor.fd);
}

static void assert_second_half(struct tensor tensor, const void *bytes, size_t len)
{
	static uint8_t copy[LARGE_BYTES];

	assert_int_equal(pread(tensor.fd, copy, len, TENSOR_OFFSET + LARGE_BYTES), len);
	assert_true(memcmp(copy, bytes, len) == 0);
}

static void the_cpu_never_touches_imported_memory(void **state)
{
	static const size_t lens[] = { 8, 5000, LARGE_BYTES - 10 };
	struct tensor tensor = tensor_import();
	uint8_t *back = tensor.addr + LARGE_BYTES;
	struct pmkv_op op;
	size_t len;

	for (unsigned i = 0; i < ARRAY_SIZE(lens); i++) {
		assert_ok(pmkv_put(rig.pool, "k", 1, tensor.addr + i, lens[i], 0));
		assert_ok(verify(rig.pool, "k", lens[i], i));
		assert_ok(pmkv_get_into(rig.pool, "k", 1, back, LARGE_BYTES, &len));
		assert_second_half(tensor, noise(i), lens[i]);

		op = write_op("k", 2, lens[i] - 4, 0);
		op.value = tensor.addr + 7;
		assert_ok(run_one(op));
		assert_ok(run_one(read_op("k", 3, lens[i] - 5, back)));
		assert_second_half(tensor, noise(8), lens[i] - 5);
	}
	tensor_release(tensor);
}

static void a_staged_pool_refuses_imported_memory(void **state)
{
	struct tensor tensor = tensor_import();
	uint64_t used_bytes;
	size_t len;

	assert_ok(put(rig.pool, "k", LARGE_BYTES, 1));
	used_bytes = heap_bytes();
	assert_rc(pmkv_put(rig.pool, "k", 1, tensor.addr, LARGE_BYTES, 0), -EOPNOTSUPP);
	assert_rc(pmkv_get_into(rig.pool, "k", 1, tensor.addr, LARGE_BYTES, &len), -EOPNOTSUPP);
	assert_non_null(strstr(pmkv_errmsg(rig.conn), "devdax"));
	assert_int_equal(heap_bytes(), used_bytes);
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	tensor_release(tensor);
}

static bool child_connects_afresh(void)
{
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;

	pmkv_pool_close(rig.pool);
	pmkv_disconnect(rig.conn);
	rig.conn = NULL;
	return rc_is(pmkv_connect(rig.uri, NULL, &conn), 0) &&
	       rc_is(pmkv_pool_open(conn, POOL_NAME, 0, &pool), 0) &&
	       rc_is(put(pool, "k", LARGE_BYTES, 1), 0);
}

static void a_forked_child_can_have_a_connection_of_its_own(void **state)
{
	assert_true(in_child(child_connects_afresh));
	assert_ok(verify(rig.pool, "k", LARGE_BYTES, 1));
	assert_soon(shard_stats().clients == 1);
}

int test_rdma(void)
{
	const struct CMUnitTest rdma[] = {
		TEST(large_values_move_by_read_and_write_unless_staged),
		TEST(a_forked_child_can_have_a_connection_of_its_own),
	};
	const struct CMUnitTest direct[] = { TEST(the_cpu_never_touches_imported_memory) };
	const struct CMUnitTest refused[] = { TEST(a_staged_pool_refuses_imported_memory) };

	if (strcmp(target.scheme, "verbs") != 0)
		return 0;
	return cmocka_run_group_tests(rdma, NULL, NULL) +
	       (staged() ? cmocka_run_group_tests(refused, NULL, NULL)
			 : cmocka_run_group_tests(direct, NULL, NULL));
}
