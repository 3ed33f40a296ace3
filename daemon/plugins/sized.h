/* SPDX-License-Identifier: BSD-3-Clause */
/* For the plugins' clients: a caller's struct starts with its size, and may be newer than ours. */
#ifndef PLUGINS_SIZED_H
#define PLUGINS_SIZED_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

/* No struct will grow to this; a size past it was never set. */
#define STRUCT_BYTES_MAX 4096U

static inline int sized_check(const void *theirs, size_t our_size)
{
	const uint32_t *size = theirs;

	if (!size || *size < our_size || *size > STRUCT_BYTES_MAX)
		return -EINVAL;
	for (size_t i = our_size; i < *size; i++) {
		if (((const uint8_t *)theirs)[i])
			return -E2BIG;
	}
	return 0;
}

#endif
