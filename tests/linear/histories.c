// SPDX-License-Identifier: BSD-3-Clause
/* The checker itself, on histories whose verdict is known. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "../crash/rng.h"
#include "linear.h"

#include <cmocka.h>

#define OP(kind_, outcome_, expected_, value_, start, end)                                     \
	{                                                                                      \
		.kind = LINEAR_##kind_, .outcome = LINEAR_##outcome_, .expected = (expected_), \
		.value = (value_), .start_ns = (start), .end_ns = (end)                        \
	}
#define GET(value, start, end)			  OP(GET, DONE, 0, value, start, end)
#define PUT(outcome, value, start, end)		  OP(PUT, outcome, 0, value, start, end)
#define ERASE(outcome, start, end)		  OP(ERASE, outcome, 0, 0, start, end)
#define CAS(outcome, expected, value, start, end) OP(CAS, outcome, expected, value, start, end)

#define assert_verdict(rc, ...)                                                 \
	do {                                                                    \
		const struct linear_op ops[] = { __VA_ARGS__ };                 \
		assert_int_equal(linear_check(ops, ARRAY_SIZE(ops), NULL), rc); \
	} while (0)
#define assert_good(...) assert_verdict(0, __VA_ARGS__)
#define assert_bad(...)	 assert_verdict(-EILSEQ, __VA_ARGS__)

static void reads_follow_real_time(void **state)
{
	assert_good(GET(0, 0, 1), PUT(DONE, 7, 2, 3), GET(7, 4, 5));
	assert_good(PUT(DONE, 7, 0, 9), GET(0, 1, 2), GET(7, 3, 4));
	assert_bad(PUT(DONE, 7, 0, 9), GET(7, 1, 2), GET(0, 3, 4));
	assert_bad(PUT(DONE, 7, 0, 1), PUT(DONE, 8, 2, 3), GET(7, 4, 5));
	assert_bad(GET(7, 0, 1), PUT(DONE, 7, 2, 3));
	assert_bad(PUT(DONE, 7, 0, 1), GET(0, 2, 3));
	assert_good(PUT(DONE, 7, 0, 1),
		    { .key = 1, .outcome = LINEAR_DONE, .start_ns = 2, .end_ns = 3 });
}

static void conditions_are_checked_both_ways(void **state)
{
	assert_good(CAS(DONE, 0, 7, 0, 3), CAS(REFUSED, 0, 8, 1, 2));
	assert_bad(CAS(DONE, 0, 7, 0, 3), CAS(DONE, 0, 8, 1, 2));
	assert_bad(PUT(DONE, 7, 0, 1), CAS(REFUSED, 7, 8, 2, 3));
	assert_bad(PUT(DONE, 7, 0, 1), CAS(REFUSED, 6, 8, 2, 3), GET(8, 4, 5));
	assert_good(PUT(DONE, 7, 0, 1), ERASE(DONE, 2, 5), ERASE(REFUSED, 3, 4));
	assert_bad(PUT(DONE, 7, 0, 1), ERASE(DONE, 2, 5), ERASE(DONE, 3, 4));
}

static void an_unknown_outcome_happens_once_or_never(void **state)
{
	assert_good(PUT(UNKNOWN, 7, 0, 1), GET(0, 2, 3));
	assert_good(PUT(UNKNOWN, 7, 0, 1), PUT(DONE, 8, 2, 3), GET(8, 4, 5), GET(7, 6, 7));
	assert_good(PUT(UNKNOWN, 7, 0, 0), CAS(UNKNOWN, 7, 8, 0, 0), GET(8, 4, 5));
	assert_good(PUT(UNKNOWN, 7, 0, 0), ERASE(DONE, 1, 2));
	assert_bad(PUT(UNKNOWN, 7, 0, 0), ERASE(DONE, 1, 2), ERASE(DONE, 3, 4));
	assert_bad(PUT(UNKNOWN, 7, 0, 1), GET(7, 2, 3), GET(0, 4, 5));
	assert_bad(GET(7, 0, 1), PUT(UNKNOWN, 7, 2, 3));
	assert_bad(PUT(VOID, 7, 0, 1), GET(7, 2, 3));
}

/* Runs @op on a register, and returns whether its recorded answer is the register's. */
static bool replay(const struct linear_op *op, uint64_t *value)
{
	bool holds = (op->kind != LINEAR_ERASE || *value) &&
		     (op->kind != LINEAR_CAS || *value == op->expected);

	if (op->kind == LINEAR_GET)
		return op->outcome == LINEAR_UNKNOWN || *value == op->value;
	if (holds)
		*value = op->kind == LINEAR_ERASE ? LINEAR_ABSENT : op->value;
	return op->outcome != (holds ? LINEAR_REFUSED : LINEAR_DONE);
}

/* Tries every order of the operations in the set @left. */
// NOLINTNEXTLINE(misc-no-recursion): it is the definition, with no short cut
static bool some_order_fits(const struct linear_op *ops, unsigned left, uint64_t value)
{
	uint64_t horizon_ns = UINT64_MAX;

	for (unsigned i = 0; left >> i; i++)
		if (left >> i & 1 && ops[i].outcome != LINEAR_UNKNOWN)
			horizon_ns = MIN(horizon_ns, ops[i].end_ns);
	for (unsigned i = 0; left >> i; i++) {
		uint64_t after = value;

		if (left >> i & 1 && ops[i].start_ns <= horizon_ns && replay(&ops[i], &after) &&
		    some_order_fits(ops, left & ~(1U << i), after))
			return true;
	}
	return horizon_ns == UINT64_MAX;
}

static void the_verdict_is_that_of_trying_every_order(void **state)
{
	struct rng rng = { .seed = 1 };
	unsigned good = 0;

	for (unsigned round = 0; round < 20000; round++) {
		struct linear_op ops[7] = { 0 };
		bool fits;

		for (struct linear_op *op = ops; op < ops + ARRAY_SIZE(ops); op++) {
			op->kind = rng_below(&rng, 4);
			op->outcome =
				rng_between(&rng, LINEAR_UNKNOWN,
					    op->kind < LINEAR_ERASE ? LINEAR_DONE : LINEAR_REFUSED);
			op->value = rng_below(&rng, 5);
			op->expected = rng_below(&rng, 4);
			op->start_ns = rng_below(&rng, 10);
			op->end_ns = op->start_ns + rng_below(&rng, 6);
		}
		fits = some_order_fits(ops, (1U << ARRAY_SIZE(ops)) - 1, LINEAR_ABSENT);
		assert_int_equal(linear_check(ops, ARRAY_SIZE(ops), NULL), fits ? 0 : -EILSEQ);
		good += fits;
	}
	assert_in_range(good, 4000, 16000);
}

/* A register's true history, in which about eight operations overlap and a few get no answer. */
static void simulate(struct linear_op *ops, size_t count)
{
	struct rng rng = { .seed = 2 };
	uint64_t value = LINEAR_ABSENT;

	for (size_t i = 0; i < count; i++) {
		struct linear_op *op = &ops[i];

		*op = (struct linear_op){ .kind = rng_below(&rng, 4),
					  .outcome = LINEAR_DONE,
					  .start_ns = 100 + i - rng_below(&rng, 8),
					  .end_ns = 100 + i + rng_below(&rng, 8) };
		op->value = op->kind == LINEAR_GET ? value : i + 1;
		op->expected = rng_one_in(&rng, 2) ? value : i - MIN(i, 5);
		if (rng_one_in(&rng, 500))
			op->outcome = LINEAR_UNKNOWN;
		if ((op->outcome == LINEAR_DONE || rng_one_in(&rng, 2)) && !replay(op, &value))
			op->outcome = LINEAR_REFUSED;
	}
}

static void one_stale_read_in_a_long_history_is_named(void **state)
{
	static struct linear_op ops[5000];
	struct linear_op *last = &ops[ARRAY_SIZE(ops) - 1];
	const struct linear_op *old = last - 100;
	char *text;
	size_t len;
	FILE *report = open_memstream(&text, &len);

	simulate(ops, ARRAY_SIZE(ops));
	assert_int_equal(linear_check(ops, ARRAY_SIZE(ops), stderr), 0);
	while (old->kind != LINEAR_PUT || old->outcome != LINEAR_DONE)
		old--;
	*last = (struct linear_op)GET(old->value, 9000, 9001);
	last->client = 123;
	assert_int_equal(linear_check(ops, ARRAY_SIZE(ops), report), -EILSEQ);
	fclose(report);
	assert_non_null(strstr(text, "> client 123"));
	free(text);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_follow_real_time),
		cmocka_unit_test(conditions_are_checked_both_ways),
		cmocka_unit_test(an_unknown_outcome_happens_once_or_never),
		cmocka_unit_test(the_verdict_is_that_of_trying_every_order),
		cmocka_unit_test(one_stale_read_in_a_long_history_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
