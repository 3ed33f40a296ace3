// SPDX-License-Identifier: BSD-3-Clause
/* Reads, writes and atomics that succeed. */
#include "dsa.h"

#define CHAIN_WORKS 6
#define SPAN_BYTES  (sizeof(local.bytes) / CHAIN_WORKS)

static uint64_t model_word(uint64_t offset)
{
	uint64_t word;

	memcpy(&word, model + offset, sizeof(word));
	return word;
}

static void model_set(uint64_t offset, uint64_t word)
{
	memcpy(model + offset, &word, sizeof(word));
}

/* Cuts the only element in up to SGES pieces, of which some may be empty. */
static void cut_up(struct work *work)
{
	for (int more = (int)pick(SGES); more; more--) {
		struct ibv_sge *last = &work->sges[work->wr.num_sge++ - 1];
		uint32_t kept = pick(4) ? pick(last->length + 1) : 0;

		last[1] = sge_of((void *)(last->addr + kept), last->length - kept);
		last->length = kept;
	}
}

/* Applies it to the model, and puts in @after what @bytes must then hold. Returns its length. */
static size_t random_work(struct work *work, uint8_t *bytes, uint8_t *after)
{
	size_t len = pick(4) ? pick(100) : pick(REGION_BYTES + 1);
	uint64_t offset = pick(2) ? pick(REGION_BYTES - len + 1) : 0;
	uint64_t at = offset % (REGION_BYTES - 8) / 8 * 8, word = model_word(at);
	unsigned kind = pick(6);

	if (kind < 2) {
		*work = transfer(IBV_WR_RDMA_READ, offset, bytes, len);
		memcpy(after, model + offset, len);
	} else if (kind < 4) {
		*work = transfer(IBV_WR_RDMA_WRITE, offset, bytes, len);
		memcpy(bytes, noise(pick(MIB)), len);
		memcpy(after, bytes, len);
		memcpy(model + offset, bytes, len);
	} else {
		uint64_t compare = word + pick(2), operand = (uint64_t)pick(UINT32_MAX) << 32 | 1;

		*work = kind == 4 ? add(at, operand, (void *)bytes)
				  : swap(at, compare, operand, (void *)bytes);
		model_set(at, kind == 4 ? word + operand : compare == word ? operand : word);
		len = sizeof(word);
		memcpy(after, &word, len);
	}
	cut_up(work);
	return len;
}

static void run_random_chains(void)
{
	static uint8_t after[CHAIN_WORKS][REGION_BYTES];

	for (unsigned round = 0; round < scaled(40, 3); round++) {
		struct work works[CHAIN_WORKS];
		size_t lens[CHAIN_WORKS];

		for (size_t i = 0; i < CHAIN_WORKS; i++) {
			lens[i] = random_work(&works[i], local.bytes + i * SPAN_BYTES, after[i]);
			works[i].wr.wr_id = i;
			works[i].wr.send_flags =
				i + 1 == CHAIN_WORKS || pick(2) ? IBV_SEND_SIGNALED : 0;
		}
		assert_int_equal(post(dev.qp, works, CHAIN_WORKS), 0);
		for (size_t i = 0; i < CHAIN_WORKS; i++) {
			if (works[i].wr.send_flags)
				expect(IBV_WC_SUCCESS, i);
		}
		expect_none(dev.cq);
		for (size_t i = 0; i < CHAIN_WORKS; i++)
			assert_int_equal(memcmp(local.bytes + i * SPAN_BYTES, after[i], lens[i]),
					 0);
	}
}

static void works_take_effect_in_order(void **state)
{
	run_random_chains();
}

static void they_do_on_a_relaxed_region_too(void **state)
{
	dev.tag = region_open(KEY, PMKV_DSA_RELAXED, 0);
	run_random_chains();
}

static void completions_describe_their_work(void **state)
{
	struct ibv_qp_init_attr init = qp_defaults(dev.cq);
	struct work works[] = { modelled_write(9, 5, 1),
				transfer(IBV_WR_RDMA_READ, 1, local.words, 77),
				add(0, 0, local.words), swap(0, 1, 1, local.words) };
	const enum ibv_wc_opcode opcodes[] = { IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
					       IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP };
	struct ibv_qp *qp;

	init.sq_sig_all = 1;
	assert_non_null(qp = ibv_create_qp(dev.pd, &init));
	qp_restart(qp);
	for (size_t i = 0; i < ARRAY_SIZE(works); i++) {
		struct ibv_wc wc;

		works[i].wr.send_flags = 0;
		assert_int_equal(post(qp, &works[i], 1), 0);
		wc = next_wc(dev.cq);
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_int_equal(wc.opcode, opcodes[i]);
		assert_int_equal(wc.byte_len, works[i].sges[0].length);
		assert_int_equal(wc.qp_num, qp->qp_num);
	}
	assert_int_equal(ibv_destroy_qp(qp), 0);
}

static void inline_data_is_copied_at_once(void **state)
{
	uint8_t bytes[INLINE_BYTES];
	struct work works[] = { modelled_write(0, REGION_BYTES, 1),
				transfer(IBV_WR_RDMA_WRITE, 3, bytes + 10, INLINE_BYTES - 10) };

	memcpy(bytes, noise(2), sizeof(bytes));
	memcpy(model + 3, bytes + 10, INLINE_BYTES - 10);
	memcpy(model + 3 + INLINE_BYTES - 10, bytes, 10);
	works[1].wr.send_flags |= IBV_SEND_INLINE;
	works[1].wr.num_sge = 2;
	works[1].sges[1] = (struct ibv_sge){ .addr = (uintptr_t)bytes, .length = 10 };
	assert_int_equal(post(dev.qp, works, 2), 0);
	memset(bytes, 0, sizeof(bytes));
	expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
	expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
}

static void a_fence_waits_for_the_read_that_fills_its_buffer(void **state)
{
	struct work works[2];

	dev.tag = region_open(KEY, PMKV_DSA_RELAXED, 0);
	works[0] = transfer(IBV_WR_RDMA_READ, 0, local.bytes, 1000);
	works[1] = transfer(IBV_WR_RDMA_WRITE, 1000, local.bytes, 1000);
	works[0].wr.send_flags = 0;
	works[1].wr.send_flags |= IBV_SEND_FENCE;
	memset(local.bytes, 0, 1000);
	memcpy(model + 1000, model, 1000);
	assert_int_equal(post(dev.qp, works, 2), 0);
	expect(IBV_WC_SUCCESS, IBV_WR_RDMA_WRITE);
}

static void a_memory_region_may_have_addresses_of_its_own(void **state)
{
	struct ibv_mr *mr = ibv_reg_mr_iova(dev.pd, local.bytes, 100, 0x5000, 0);
	struct work work = modelled_write(40, 60, 1);

	assert_non_null(mr);
	work.sges[0] = (struct ibv_sge){ 0x5000 + 40, 60, mr->lkey };
	run(work);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static void an_empty_transfer_needs_no_tag(void **state)
{
	struct work work = transfer(IBV_WR_RDMA_WRITE, UINT64_MAX, NULL, 0);

	work.wr.wr.rdma.rkey = 0;
	run(work);
	work.wr.num_sge = 0;
	run(work);
}

/* Together they have more in flight than libpmkv takes. */
static void many_queue_pairs_share_a_connection(void **state)
{
	struct ibv_qp *qps[20];
	struct ibv_cq *cq = ibv_create_cq(dev.context, ARRAY_SIZE(qps) * DEPTH, NULL, NULL, 0);
	static struct work works[DEPTH];

	dev.tag = region_open(KEY, PMKV_DSA_RELAXED, 0);
	if (!target.embedded)
		daemon_freeze();
	for (size_t q = 0; q < ARRAY_SIZE(qps); q++) {
		qps[q] = qp_new(cq);
		for (size_t i = 0; i < DEPTH; i++)
			works[i] = modelled_write(q * DEPTH + i, 1, pick(MIB));
		assert_int_equal(post(qps[q], works, DEPTH), 0);
	}
	if (!target.embedded)
		kill(rig.daemon, SIGCONT);
	for (size_t i = 0; i < ARRAY_SIZE(qps) * DEPTH; i++)
		assert_int_equal(next_wc(cq).status, IBV_WC_SUCCESS);
	for (size_t q = 0; q < ARRAY_SIZE(qps); q++)
		assert_int_equal(ibv_destroy_qp(qps[q]), 0);
	assert_int_equal(ibv_destroy_cq(cq), 0);
}

/* Each write gives the value a new version, and there is always one in flight. */
static void an_atomic_ends_amid_the_writes_of_another_pair(void **state)
{
	struct ibv_cq *cq = ibv_create_cq(dev.context, DEPTH, NULL, NULL, 0);
	struct work addition = add(0, 1, local.words), write;
	struct ibv_qp *writer = qp_new(cq);
	unsigned writes = 0;
	struct ibv_wc wc;

	dev.tag = region_open(KEY, PMKV_DSA_RELAXED, 0);
	write = modelled_write(8, 8, 1);
	model_set(0, model_word(0) + 1);
	if (!target.embedded)
		daemon_freeze();
	for (int i = 0; i < DEPTH; i++) {
		assert_int_equal(post(writer, &write, 1), 0);
		if (!i)
			assert_int_equal(post(dev.qp, &addition, 1), 0);
	}
	if (!target.embedded)
		kill(rig.daemon, SIGCONT);
	while (!ibv_poll_cq(dev.cq, 1, &wc)) {
		assert_int_equal(next_wc(cq).status, IBV_WC_SUCCESS);
		assert_int_equal(post(writer, &write, 1), 0);
		assert_in_range(++writes, 0, 8 * DEPTH);
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	for (int i = 0; i < DEPTH; i++)
		assert_int_equal(next_wc(cq).status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_qp(writer) || ibv_destroy_cq(cq), 0);
}

int test_access(void)
{
	const struct CMUnitTest tests[] = {
		DSA_TEST(works_take_effect_in_order),
		DSA_TEST(they_do_on_a_relaxed_region_too),
		DSA_TEST(completions_describe_their_work),
		DSA_TEST(inline_data_is_copied_at_once),
		DSA_TEST(a_fence_waits_for_the_read_that_fills_its_buffer),
		DSA_TEST(a_memory_region_may_have_addresses_of_its_own),
		DSA_TEST(an_empty_transfer_needs_no_tag),
		DSA_TEST(many_queue_pairs_share_a_connection),
		DSA_TEST(an_atomic_ends_amid_the_writes_of_another_pair),
	};

	return cmocka_run_group_tests_name("access", tests, NULL, NULL);
}
