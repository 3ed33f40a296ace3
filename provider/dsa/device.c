// SPDX-License-Identifier: BSD-3-Clause
/* An open device, and what it says of itself. */
#include <limits.h>
#include <unistd.h>

#include "base/vm.h"
#include "driver.h"

#define PHYSICAL_LINK_UP 5
#define WIDTH_1X	 1
#define SPEED_LOWEST	 1

int context_init(struct context *context)
{
	struct ibv_context *ibv = &context->verbs.context;
	int rc;

	context->ranges = vm_alloc((RANGES_MAX + 1) * sizeof(*context->ranges));
	if (!context->ranges)
		return ENOMEM;
	/* A random start makes it unlikely that another context's key means anything here. */
	context->first_use = (uint16_t)arc4random();
	pthread_mutex_init(&context->lock, NULL);
	TAILQ_INIT(&context->busy);
	ibv->num_comp_vectors = 1;
	rc = has_module(ibv) ? 0 : events_pipe(&ibv->async_fd, &context->async_write_fd);
	if (rc)
		vm_free(context->ranges);
	return rc;
}

void context_fini(struct context *context)
{
	if (context->conn) {
		standin_stop(context);
		/* What is still in flight is abandoned. */
		pmkv_disconnect(context->conn);
		context->calls = 0;
		regions_release(context, NULL);
	}
	if (!has_module(&context->verbs.context))
		close(context->async_write_fd);
	free(context->uri);
	vm_free(context->ranges);
	pthread_mutex_destroy(&context->lock);
}

int device_query(struct ibv_context *context, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.fw_ver = PMKV_VERSION,
		.node_guid = ibv_get_device_guid(context->device),
		.sys_image_guid = ibv_get_device_guid(context->device),
		.max_mr_size = PTRDIFF_MAX,
		.page_size_cap = (uint64_t)getpagesize(),
		.max_qp = INT_MAX,
		.max_qp_wr = QUEUE_WORKS_MAX,
		.max_sge = WORK_SGES_MAX,
		.max_sge_rd = WORK_SGES_MAX,
		.max_cq = INT_MAX,
		.max_cqe = CQ_ENTRIES_MAX,
		.max_mr = RANGES_MAX,
		.max_pd = INT_MAX,
		.max_qp_rd_atom = RD_ATOMICS_MAX,
		.max_qp_init_rd_atom = RD_ATOMICS_MAX,
		.max_res_rd_atom = INT_MAX,
		.atomic_cap = IBV_ATOMIC_GLOB,
		.phys_port_cnt = 1,
	};
	return 0;
}

int port_query(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr)
{
	if (port != PMKV_DSA_PORT)
		return EINVAL;
	*attr = (struct ibv_port_attr){
		.state = IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_4096,
		.max_msg_sz = PMKV_VALUE_MAX,
		.max_vl_num = 1,
		.active_width = WIDTH_1X,
		.active_speed = SPEED_LOWEST,
		.phys_state = PHYSICAL_LINK_UP,
	};
	return 0;
}
