// SPDX-License-Identifier: BSD-3-Clause
/* Works that the program got wrong. */
#include "dsa.h"

#define READ_AT(offset, len)  transfer(IBV_WR_RDMA_READ, offset, local.words, len)
#define WRITE_AT(offset, len) transfer(IBV_WR_RDMA_WRITE, offset, local.words, len)

/* The works that follow the fault have the good tag. */
static void assert_tag_is_wrong(uint32_t tag)
{
	struct work works[] = { READ_AT(0, 8), WRITE_AT(0, 8), add(0, 1, local.words) };

	works[0].wr.wr.rdma.rkey = works[1].wr.wr.rdma.rkey = works[2].wr.wr.atomic.rkey = tag;
	for (size_t i = 0; i < ARRAY_SIZE(works); i++)
		assert_fault(works[i], IBV_WC_REM_ACCESS_ERR, ENOKEY);
}

static void a_wrong_tag(void **state)
{
	uint32_t released = region_open(KEY, 0, 0);

	assert_ok(
		ask((struct pmkv_dsa_request){ .opcode = PMKV_DSA_RELEASE, .tag = released }, ""));
	assert_int_not_equal(region_open(KEY, 0, 0), released);
	assert_tag_is_wrong(released);
	assert_tag_is_wrong(0);
	assert_tag_is_wrong(UINT32_MAX);
	assert_tag_is_wrong(dev.tag + 1);
	assert_tag_is_wrong(dev.mr->rkey);
}

static void the_keys_of_another_protection_domain(void **state)
{
	struct device first = dev, second;
	struct work work = WRITE_AT(0, 8);

	assert_non_null(dev.pd = ibv_alloc_pd(dev.context));
	assert_non_null(dev.mr = ibv_reg_mr(dev.pd, &local, sizeof(local), IBV_ACCESS_LOCAL_WRITE));
	dev.qp = qp_new(dev.cq);
	dev.tag = region_open(KEY, 0, 0);
	assert_tag_is_wrong(first.tag);
	work.wr.wr.rdma.rkey = dev.tag;
	assert_fault(work, IBV_WC_LOC_PROT_ERR, ENOKEY);

	second = dev;
	dev = first;
	assert_int_equal(ibv_destroy_qp(second.qp), 0);
	assert_int_equal(ibv_dereg_mr(second.mr), 0);
	assert_int_equal(ibv_dealloc_pd(second.pd), 0);
	run(modelled_write(0, 8, 1));
}

static void an_access_past_the_end(void **state)
{
	const uint64_t offsets[] = { REGION_BYTES / 8 * 8, 1ULL << 32, UINT64_MAX - 7 };

	run(modelled_write(REGION_BYTES - 8, 8, 1));
	assert_fault(WRITE_AT(REGION_BYTES - 7, 8), IBV_WC_REM_ACCESS_ERR, ERANGE);
	assert_fault(transfer(IBV_WR_RDMA_WRITE, 0, local.bytes, REGION_BYTES + 1),
		     IBV_WC_REM_ACCESS_ERR, ERANGE);
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		assert_fault(READ_AT(offsets[i], 8), IBV_WC_REM_ACCESS_ERR, ERANGE);
		assert_fault(WRITE_AT(offsets[i], 8), IBV_WC_REM_ACCESS_ERR, ERANGE);
		assert_fault(add(offsets[i], 1, local.words), IBV_WC_REM_ACCESS_ERR, ERANGE);
	}
}

static void a_change_to_a_read_only_region(void **state)
{
	dev.tag = region_open(KEY, PMKV_RDONLY, 0);
	assert_fault(WRITE_AT(0, 8), IBV_WC_REM_ACCESS_ERR, EROFS);
	assert_fault(add(0, 1, local.words), IBV_WC_REM_ACCESS_ERR, EROFS);
	assert_fault(swap(0, 1, 2, local.words), IBV_WC_REM_ACCESS_ERR, EROFS);
	run(READ_AT(0, 8));
	assert_memory_equal(local.words, model, 8);
}

static void a_wrong_local_key(void **state)
{
	struct ibv_mr *mr = ibv_reg_mr(dev.pd, &local.words[1], 8, 0);
	struct work work = READ_AT(0, 8);

	assert_non_null(mr);
	work.sges[0] = (struct ibv_sge){ (uintptr_t)mr->addr, 8, mr->lkey };
	assert_fault(work, IBV_WC_LOC_PROT_ERR, EROFS);

	work.wr.opcode = IBV_WR_RDMA_WRITE;
	work.wr.num_sge = 2;
	for (int skew = -1; skew <= 1; skew += 2) {
		work.sges[1] = work.sges[0];
		work.sges[1].addr += skew;
		assert_fault(work, IBV_WC_LOC_PROT_ERR, ERANGE);
	}
	work.wr.num_sge = 1;
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_fault(work, IBV_WC_LOC_PROT_ERR, ENOKEY);
}

static void a_wrong_length_or_alignment(void **state)
{
	struct work work = add(0, 1, local.words);

	assert_fault(add(4, 1, local.words), IBV_WC_REM_INV_REQ_ERR, EINVAL);
	work.sges[0].length = 4;
	assert_fault(work, IBV_WC_LOC_LEN_ERR, EMSGSIZE);
	assert_fault(WRITE_AT(0, PMKV_VALUE_MAX + 1ULL), IBV_WC_LOC_LEN_ERR, EMSGSIZE);
}

static void what_came_before_a_fault_and_other_pairs_are_unharmed(void **state)
{
	struct ibv_qp *other = qp_new(dev.cq);
	struct work works[3];

	dev.tag = region_open(KEY, PMKV_DSA_RELAXED, 0);
	works[0] = modelled_write(0, REGION_BYTES, 1);
	works[1] = WRITE_AT(REGION_BYTES, 1);
	works[2] = WRITE_AT(0, 8);
	assert_int_equal(post(other, works, 3), 0);
	assert_int_equal(next_wc(dev.cq).status, IBV_WC_SUCCESS);
	assert_int_equal(next_wc(dev.cq).status, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(next_wc(dev.cq).status, IBV_WC_WR_FLUSH_ERR);
	run(modelled_write(100, 8, 2));
	assert_int_equal(ibv_destroy_qp(other), 0);
}

/* A long write copies its value, and this pool has no room for that. */
static void a_write_that_the_store_refuses(void **state)
{
	uint32_t tag = region_open("huge", PMKV_CREATE, POOL_BYTES * 5 / 8);
	struct work work = transfer(IBV_WR_RDMA_WRITE, 0, local.bytes, MIB);

	work.wr.wr.rdma.rkey = tag;
	assert_fault(work, IBV_WC_REM_OP_ERR, ENOSPC);
}

int test_faults(void)
{
	const struct CMUnitTest tests[] = {
		DSA_TEST(a_wrong_tag),
		DSA_TEST(the_keys_of_another_protection_domain),
		DSA_TEST(an_access_past_the_end),
		DSA_TEST(a_change_to_a_read_only_region),
		DSA_TEST(a_wrong_local_key),
		DSA_TEST(a_wrong_length_or_alignment),
		DSA_TEST(what_came_before_a_fault_and_other_pairs_are_unharmed),
		DSA_TEST(a_write_that_the_store_refuses),
	};

	return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
