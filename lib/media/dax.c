// SPDX-License-Identifier: BSD-3-Clause
#include "media/dax.h"

#include <daxctl/libdaxctl.h>
#include <ndctl/libndctl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

typedef int namespace_fn(struct ndctl_namespace *namespace, void *arg);

struct walk {
	dax_visit_fn *visit;
	void *arg;
};

static int each_namespace(struct ndctl_ctx *ctx, namespace_fn *visit, void *arg)
{
	struct ndctl_namespace *namespace;
	struct ndctl_region *region;
	struct ndctl_bus *bus;

	ndctl_bus_foreach(ctx, bus) {
		ndctl_region_foreach(bus, region) {
			ndctl_namespace_foreach(region, namespace) {
				int rc = visit(namespace, arg);

				if (rc)
					return rc;
			}
		}
	}
	return 0;
}

/* libndctl calls a volatile region "pmem" too. */
static bool is_volatile(struct ndctl_region *region)
{
	char text[128];
	FILE *file;
	size_t len;

	snprintf(text, sizeof(text), "/sys/bus/nd/devices/%s/devtype",
		 ndctl_region_get_devname(region));
	file = fopen(text, "re");
	if (!file)
		return false;
	len = fread(text, 1, sizeof(text) - 1, file);
	fclose(file);
	text[len] = '\0';
	return strstr(text, "volatile");
}

static void describe_namespace(struct ndctl_namespace *namespace, struct dax_info *info)
{
	const char *provider = ndctl_bus_get_provider(ndctl_namespace_get_bus(namespace));

	snprintf(info->namespace, sizeof(info->namespace), "%s",
		 ndctl_namespace_get_devname(namespace));
	info->numa_node = ndctl_namespace_get_numa_node(namespace);
	/* e820 is how memmap= passes DRAM off; virtio-pmem needs a sync on its host. */
	info->persistent = strcmp(provider, "e820") != 0 && strcmp(provider, "virtio-pmem") != 0 &&
			   !is_volatile(ndctl_namespace_get_region(namespace));
}

static int match_devdax(struct ndctl_namespace *namespace, void *arg)
{
	struct ndctl_dax *dax = ndctl_namespace_get_dax(namespace);
	struct daxctl_region *region = dax ? ndctl_dax_get_daxctl_region(dax) : NULL;
	struct dax_info *info = arg;
	struct daxctl_dev *dev;

	if (!region)
		return 0;
	daxctl_dev_foreach(region, dev) {
		if (makedev(daxctl_dev_get_major(dev), daxctl_dev_get_minor(dev)) == info->number) {
			describe_namespace(namespace, info);
			return 1;
		}
	}
	return 0;
}

static int visit_devdax(struct ndctl_ctx *ctx, struct daxctl_dev *dev, const struct walk *walk)
{
	struct dax_info info = {
		.mode = daxctl_dev_is_enabled(dev) && !daxctl_dev_get_memory(dev) ? DAX_DEVDAX
										  : DAX_UNUSABLE,
		.number = makedev(daxctl_dev_get_major(dev), daxctl_dev_get_minor(dev)),
		.size = daxctl_dev_get_size(dev),
		.align = daxctl_dev_get_align(dev)
				 ?: daxctl_region_get_align(daxctl_dev_get_region(dev)),
		.numa_node = daxctl_dev_get_target_node(dev),
	};

	if (!info.size)
		return 0; /* a seed, from which daxctl would make the next device */
	snprintf(info.path, sizeof(info.path), "/dev/%s", daxctl_dev_get_devname(dev));
	each_namespace(ctx, match_devdax, &info);
	return walk->visit(&info, walk->arg);
}

static int visit_block_namespace(struct ndctl_namespace *namespace, void *arg)
{
	struct ndctl_pfn *pfn = ndctl_namespace_get_pfn(namespace);
	struct ndctl_btt *btt = ndctl_namespace_get_btt(namespace);
	const struct walk *walk = arg;
	struct dax_info info = {
		.mode = ndctl_namespace_get_mode(namespace) == NDCTL_NS_MODE_FSDAX ? DAX_FSDAX
										   : DAX_UNUSABLE,
		.size = pfn ? ndctl_pfn_get_size(pfn) : ndctl_namespace_get_size(namespace),
	};
	const char *block;

	if (ndctl_namespace_get_dax(namespace) || !ndctl_namespace_is_active(namespace))
		return 0;
	if (pfn)
		block = ndctl_pfn_get_block_device(pfn);
	else
		block = btt ? ndctl_btt_get_block_device(btt)
			    : ndctl_namespace_get_block_device(namespace);
	snprintf(info.path, sizeof(info.path), "/dev/%s", block);
	describe_namespace(namespace, &info);
	return walk->visit(&info, walk->arg);
}

static int list(struct ndctl_ctx *ctx, struct daxctl_ctx *dax, struct walk *walk)
{
	struct daxctl_region *region;
	struct daxctl_dev *dev;

	daxctl_region_foreach(dax, region) {
		daxctl_dev_foreach(region, dev) {
			int rc = visit_devdax(ctx, dev, walk);

			if (rc)
				return rc;
		}
	}
	return each_namespace(ctx, visit_block_namespace, walk);
}

int dax_list(dax_visit_fn *visit, void *arg)
{
	struct daxctl_ctx *dax;
	struct ndctl_ctx *ctx;
	int rc = ndctl_new(&ctx);

	if (rc)
		return rc;
	/* Not libndctl's own, to which it adds regions in the middle of our walk. */
	rc = daxctl_new(&dax);
	if (!rc) {
		ndctl_set_log_priority(ctx, 0);
		daxctl_set_log_priority(dax, 0);
		rc = list(ctx, dax, &(struct walk){ .visit = visit, .arg = arg });
		daxctl_unref(dax);
	}
	ndctl_unref(ctx);
	return rc;
}

static int keep_match(const struct dax_info *info, void *arg)
{
	struct dax_info *wanted = arg;

	if (info->mode != DAX_DEVDAX || info->number != wanted->number)
		return 0;
	*wanted = *info;
	return 1;
}

int dax_find(dev_t number, struct dax_info *out)
{
	out->number = number;
	return dax_list(keep_match, out) > 0 ? 0 : -ENODEV;
}

static int flush_match(struct ndctl_namespace *namespace, void *name)
{
	if (strcmp(ndctl_namespace_get_devname(namespace), name) != 0)
		return 0;
	return ndctl_region_deep_flush(ndctl_namespace_get_region(namespace)) ? -EIO : 1;
}

int dax_deep_flush(const char *namespace)
{
	struct ndctl_ctx *ctx;
	int rc = ndctl_new(&ctx);

	if (rc)
		return rc;
	rc = each_namespace(ctx, flush_match, (void *)namespace);
	ndctl_unref(ctx);
	return rc > 0 ? 0 : -EIO;
}
