/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Decides whether a history is linearizable: whether each operation can be given
 * one instant, between its start and its end, so that every answer is right.
 *
 * Keys and values are numbers. Every key starts absent, and is checked by itself.
 * Values may repeat, but a history in which each is written once proves more.
 */
#ifndef TESTS_LINEAR_LINEAR_H
#define TESTS_LINEAR_LINEAR_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define LINEAR_ABSENT UINT64_C(0)

enum linear_kind {
	LINEAR_GET,   /* saw value, which may be LINEAR_ABSENT */
	LINEAR_PUT,   /* stores value */
	LINEAR_ERASE, /* refused if the key is absent */
	LINEAR_CAS,   /* stores value, and is refused unless the key holds expected */
};

enum linear_outcome {
	LINEAR_VOID,	/* it had no effect and tells nothing; so zeroed entries are ignored */
	LINEAR_UNKNOWN, /* no answer came: it takes effect at any time after its start, or never */
	LINEAR_DONE,
	LINEAR_REFUSED, /* an ERASE or a CAS found that its condition did not hold */
};

struct linear_op {
	uint32_t key;
	uint32_t client; /* only for the report */
	enum linear_kind kind;
	enum linear_outcome outcome;
	uint64_t value;	   /* below UINT64_MAX */
	uint64_t expected; /* likewise; LINEAR_ABSENT makes a CAS an exclusive put */
	uint64_t start_ns; /* by one clock, read before the call and after its return */
	uint64_t end_ns;   /* ignored if the outcome is unknown */
};

/*
 * Returns 0 if the history is linearizable and -EILSEQ if it is not; or -E2BIG if
 * too many operations on one key overlap to tell. @ops may be in any order. Unless
 * @report is NULL, a failure prints the operations round the first that has no place.
 */
int linear_check(const struct linear_op *ops, size_t count, FILE *report);

#endif
