/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef MEDIA_RAM_H
#define MEDIA_RAM_H

#include "base/base.h"

/* The bytes that this process can still take without swapping or being killed for them. */
uint64_t ram_available(void);

#endif
