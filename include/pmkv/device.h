/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * This host's RDMA and DAX devices.
 *
 * Calls return 0 or -errno, and pmkv_errmsg(NULL) gives this thread's last failure in words.
 */
#ifndef PMKV_DEVICE_H
#define PMKV_DEVICE_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PMKV_FORMAT_FORCE (1U << 0) /* give up whatever the device holds */

/**
 * pmkv_device_format() - prepare a devdax device to hold pools
 * @flags: PMKV_FORMAT_FORCE
 *
 * Return: 0 or -errno, notably -EEXIST (it holds pools or other data), -EBUSY
 * (a store has it open) and -EOPNOTSUPP (it is not a devdax device).
 */
PMKV_API int pmkv_device_format(const char *path, unsigned flags);

enum pmkv_device_kind {
	PMKV_DEVICE_RDMA = 0,
	PMKV_DEVICE_DEVDAX = 1,
	PMKV_DEVICE_FSDAX = 2,
	PMKV_DEVICE_OTHER = 3, /* memory that could be made devdax or fsdax */
};

#define PMKV_DEVICE_BUSY (1U << 0) /* devdax: a store has it open */
#define PMKV_DEVICE_ODP	 (1U << 1) /* RDMA: it has on-demand paging */

struct pmkv_device {
	uint32_t size;
	uint32_t kind;	     /* enum pmkv_device_kind */
	uint32_t flags;	     /* PMKV_DEVICE_BUSY, PMKV_DEVICE_ODP */
	uint32_t durability; /* not RDMA: the enum pmkv_durability of a store on it */
	uint64_t bytes;	     /* not RDMA */
	const char *name;    /* such as "mlx5_0" or "/dev/dax0.0" */
	const char *mount;   /* fsdax: where it is mounted, or NULL */
	const char *advice;  /* what to fix, or NULL if it is ready */
};

/* @device and its strings last for the call. Returns nonzero to stop the listing. */
typedef int pmkv_device_fn(const struct pmkv_device *device, void *arg);

/**
 * pmkv_device_list() - visit each device; nothing is written to any
 *
 * Return: 0, -errno, or what stopped the listing.
 */
PMKV_API int pmkv_device_list(pmkv_device_fn *visit, void *arg);

#ifdef __cplusplus
}
#endif

#endif
