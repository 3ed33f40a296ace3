/* SPDX-License-Identifier: BSD-3-Clause */
/* Allocation that ends the run if it fails. */
#ifndef CRASH_ALLOC_H
#define CRASH_ALLOC_H

#include <err.h>
#include <stdlib.h>

static inline void *must(void *memory)
{
	if (!memory)
		err(2, "cannot allocate");
	return memory;
}

/* A growing array, empty when zeroed. Its owner frees `at`. */
#define ARRAY_OF(type)        \
	struct {              \
		type *at;     \
		size_t count; \
		size_t room;  \
	}

/* Adds an element, not yet set, and yields its address. */
#define array_add(array)                                                                         \
	({                                                                                       \
		if ((array)->count == (array)->room) {                                           \
			(array)->room = 2 * (array)->room + 16;                                  \
			(array)->at = must(                                                      \
				reallocarray((array)->at, (array)->room, sizeof(*(array)->at))); \
		}                                                                                \
		&(array)->at[(array)->count++];                                                  \
	})

#endif
