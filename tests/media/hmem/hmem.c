// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/*
 * For the guest: offers a physical range as firmware offers CXL memory, so that the kernel's own
 * dax_hmem driver makes a devdax device with no NVDIMM namespace.
 */
#include <linux/memregion.h>
#include <linux/module.h>
#include <linux/platform_device.h>

/* No NVDIMM region of the guest has this number. */
#define REGION_ID 9

static unsigned long start, size;
module_param(start, ulong, 0);
module_param(size, ulong, 0);

static int __init hmem_init(void)
{
	struct resource range = DEFINE_RES_MEM(start, size);
	struct platform_device *device = platform_device_alloc("hmem", REGION_ID);
	struct memregion_info info = {};
	static struct resource parent;

	if (!device)
		return -ENOMEM;
	/* A parent of its own keeps it out of the tree in which the NVDIMM has the range. */
	parent = range;
	range.parent = &parent;
	return platform_device_add_resources(device, &range, 1)
		       ?: platform_device_add_data(device, &info, sizeof(info))
		       ?: platform_device_add(device);
}
module_init(hmem_init);

MODULE_DESCRIPTION("A volatile devdax device, for pmkv's tests");
MODULE_LICENSE("Dual BSD/GPL");
