/* SPDX-License-Identifier: BSD-3-Clause */
/* Short uses of libpmkv that, between them, send each kind of request. */
#ifndef TESTS_FUZZ_CONVERSE_H
#define TESTS_FUZZ_CONVERSE_H

#define TOPICS 8U

/* Runs one on an embedded store, which it leaves empty. Returns 0 or the first failure. */
int converse(unsigned topic);

/* Empties the store after a failure. */
int converse_tidy(void);

#endif
