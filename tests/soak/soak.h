/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef TESTS_SOAK_SOAK_H
#define TESTS_SOAK_SOAK_H

#include <stdatomic.h>

#include "../client/suite.h"

#define CHURNERS 200U
#define FLOODER	 CHURNERS
#define STALLER	 (CHURNERS + 1)
#define CLIENTS	 (CHURNERS + 2)

/* What all the processes share. */
struct board {
	char uris[2][PATH_BYTES];
	atomic_bool resting; /* the flooder is to stop, */
	atomic_bool rested;  /* and has nothing in flight */
	atomic_ulong connections;
	atomic_ulong done[CLIENTS]; /* operations */
};

extern struct board *board;

/* Runs as client @number until it is killed. It exits only on a wrong answer or a failure. */
__attribute__((noreturn)) void client_live(uint32_t number, uint64_t seed);

#endif
