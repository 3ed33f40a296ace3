// SPDX-License-Identifier: BSD-3-Clause
/* In a build without verbs, its addresses are still understood, and refused with the reason. */
#include "core.h"

static int refuse(const struct address *address, struct error *err)
{
	return failure(
		err, -EOPNOTSUPP,
		"cannot use %.300s: this pmkv was built without RDMA; use tcp://, or build it with -Dverbs=enabled",
		address->uri);
}

static int refuse_listen(struct pv_cq *cq, const struct address *address, bool remote,
			 struct error *err)
{
	return refuse(address, err);
}

static int refuse_connect(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
			  struct pv_ep **out, struct error *err)
{
	return refuse(address, err);
}

const struct scheme verbs_scheme = {
	.prefix = "verbs://",
	.parse = address_parse_host,
	.listen = refuse_listen,
	.connect = refuse_connect,
};

bool pv_device_has(const char *device, struct sockaddr *address)
{
	return false;
}

int pv_device_list(pv_device_fn *visit, void *arg)
{
	return 0;
}
