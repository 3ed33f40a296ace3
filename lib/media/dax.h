/* SPDX-License-Identifier: BSD-3-Clause */
/* What libdaxctl and libndctl know of this host's DAX devices. */
#ifndef MEDIA_DAX_H
#define MEDIA_DAX_H

#include <sys/types.h>

#include "base/base.h"

enum dax_mode {
	DAX_DEVDAX,
	DAX_FSDAX,
	DAX_UNUSABLE, /* disabled, given to the kernel as RAM, or a raw or sector namespace */
};

struct dax_info {
	char path[64];	    /* under /dev */
	char namespace[32]; /* empty unless it is an NVDIMM's */
	enum dax_mode mode;
	dev_t number; /* of a devdax device */
	uint64_t size;
	uint64_t align;
	int numa_node;	 /* or -1 */
	bool persistent; /* known to keep its contents without power */
};

/* Returns nonzero to stop the listing with that result. */
typedef int dax_visit_fn(const struct dax_info *info, void *arg);

int dax_list(dax_visit_fn *visit, void *arg);

/* -ENODEV unless @number is that of a devdax device. */
int dax_find(dev_t number, struct dax_info *out);

/* Has a namespace's NVDIMMs save their buffers. It takes root. */
int dax_deep_flush(const char *namespace);

#endif
