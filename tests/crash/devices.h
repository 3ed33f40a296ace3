/* SPDX-License-Identifier: BSD-3-Clause */
/* The region tables of several small devdax devices, under power cuts. */
#ifndef CRASH_DEVICES_H
#define CRASH_DEVICES_H

#include "base/base.h"

/* Runs one round, and returns how many crash images it checked. A failure aborts. */
uint64_t devices_round(uint64_t seed);

/* Prints what the rounds covered. False if they missed a kind of event. */
bool devices_report(void);

/* Crashes a pool's load and unload at each fence, with and without an unsafe shutdown. */
void shutdowns_check(uint64_t seed);

#endif
