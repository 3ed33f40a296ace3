/* SPDX-License-Identifier: BSD-3-Clause */
/* Keeps lines that strangers can cause from filling the log. */
#ifndef BASE_THROTTLE_H
#define BASE_THROTTLE_H

#include "base/base.h"

#define THROTTLE_LINES 20U /* in one second */

struct throttle {
	uint64_t second;
	uint32_t lines;
};

static inline bool throttle_pass(struct throttle *throttle)
{
	uint64_t second = monotonic_ns() / NS_PER_S;

	if (throttle->second != second)
		*throttle = (struct throttle){ .second = second };
	return throttle->lines++ < THROTTLE_LINES;
}

#endif
