/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* The interface of /dev/pmkv, as pmkv-module(4) describes it. */
#ifndef KMOD_IOCTL_H
#define KMOD_IOCTL_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PMKV_KMOD_PATH "/dev/pmkv"

/* Whole pages of the caller's own devdax mappings. */
struct pmkv_window_range {
	__u64 addr;
	__u64 len;
};

#define PMKV_IOCTL_TYPE 0xb8

/* Appends a range to the window, or changes nothing. */
#define PMKV_WINDOW_ADD _IOW(PMKV_IOCTL_TYPE, 0x40, struct pmkv_window_range)
/* Returns a new descriptor that maps the window. The argument is O_RDONLY or O_RDWR. */
#define PMKV_WINDOW_SHARE _IO(PMKV_IOCTL_TYPE, 0x41)

#endif
