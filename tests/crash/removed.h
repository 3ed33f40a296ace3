/* SPDX-License-Identifier: BSD-3-Clause */
/* What the mutate script puts in the place of a call. */
#ifndef CRASH_REMOVED_H
#define CRASH_REMOVED_H

#include <string.h>

#define removed_media_flush(...)       ((void)0)
#define removed_media_adopt(...)       ((void)0)
#define removed_media_fence(...)       ((void)0)
#define removed_media_copy(media, ...) memcpy(__VA_ARGS__)
#define removed_disk_sync(...)	       0
#define removed_disk_sync_dir(...)     0
#define removed_image_sync(...)	       0
#define removed_image_sync_dir(...)    0

#endif
