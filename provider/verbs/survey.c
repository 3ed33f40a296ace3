// SPDX-License-Identifier: BSD-3-Clause
/* This host's RDMA devices, and what keeps each from serving. */
#include <unistd.h>

#include "verbs/verbs.h"

static bool has_active_port(struct ibv_context *context, unsigned ports)
{
	struct ibv_port_attr port;

	for (unsigned i = 1; i <= ports; i++) {
		if (!ibv_query_port(context, i, &port) && port.state == IBV_PORT_ACTIVE)
			return true;
	}
	return false;
}

static int show(struct ibv_device *device, pv_device_fn *visit, void *arg)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_device_attr_ex attr = { 0 };
	struct error advice = { "" };

	if (!context || ibv_query_device_ex(context, NULL, &attr))
		error_set(&advice, "it cannot be opened: check the permissions in /dev/infiniband");
	else if (!has_active_port(context, attr.orig_attr.phys_port_cnt))
		error_set(&advice, "no port is active: check the link, with: rdma link");
	else if (access("/dev/infiniband/rdma_cm", R_OK | W_OK))
		error_set(&advice,
			  "/dev/infiniband/rdma_cm cannot be opened: run modprobe rdma_ucm");
	if (context)
		ibv_close_device(context);
	return visit(ibv_get_device_name(device), attr.odp_caps.general_caps & IBV_ODP_SUPPORT,
		     &advice, arg);
}

int pv_device_list(pv_device_fn *visit, void *arg)
{
	struct ibv_device **found = ibv_get_device_list(NULL);
	int rc = 0;

	if (!found) /* the kernel has no RDMA */
		return 0;
	for (size_t i = 0; found[i] && !rc; i++)
		rc = show(found[i], visit, arg);
	ibv_free_device_list(found);
	return rc;
}
