/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What NVDIMMs know of their own faults: bad blocks, and power cuts that lost buffered writes.
 * Each @fd is of a file on fsdax, or of a devdax device that has an NVDIMM namespace.
 */
#ifndef MEDIA_HEALTH_H
#define MEDIA_HEALTH_H

#include "media/direct.h"

/* Covers the bad blocks that can be listed. On devdax, that takes root. */
void health_cover_bad_blocks(int fd, struct poison *poison);

/* Differs for other NVDIMMs, and after an unsafe shutdown. 0 if they do not count those. */
uint64_t health_stamp(int fd);

/* At a pool's acceptance: sets media.unsafe_shutdown, logs a new one, and records any @stamp. */
void health_check(struct direct *pool, uint64_t stamp);

/* Records @stamp; or 0 at an unload, once the device has saved its buffers. */
void health_record(struct direct *pool, uint64_t stamp);

#endif
