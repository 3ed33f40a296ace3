// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* pmkv0: a name for libibverbs to find, and a way to wake a program. Its driver does the rest. */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#include "verbs.h"

#define DRIVER_ABI 1
#define NODE_GUID  0x02706d6b76000001ULL /* locally administered, then "pmkv" */

/* The core allocates these, and wants each wrapped. */
struct verbs_device {
	struct ib_device ib;
};

struct verbs_context {
	struct ib_ucontext ib;
};

struct verbs_cq {
	struct ib_cq ib;
};

static struct verbs_device *device;

static int query_device(struct ib_device *ib, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->sys_image_guid = ib->node_guid;
	return 0;
}

static int query_port(struct ib_device *ib, u32 port, struct ib_port_attr *attr)
{
	attr->state = IB_PORT_ACTIVE;
	attr->phys_state = IB_PORT_PHYS_STATE_LINK_UP;
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_4096;
	attr->active_width = IB_WIDTH_1X;
	attr->active_speed = IB_SPEED_SDR;
	return 0;
}

/* The port speaks no protocol, so no connection manager or kernel client takes it up. */
static int get_port_immutable(struct ib_device *ib, u32 port, struct ib_port_immutable *immutable)
{
	return 0;
}

static int alloc_ucontext(struct ib_ucontext *context, struct ib_udata *udata)
{
	return 0;
}

static void dealloc_ucontext(struct ib_ucontext *context)
{
}

/* There are no domains here, but the core offers completion channels only if this is set. */
static int dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	return 0;
}

static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr, struct ib_udata *udata)
{
	return attr->flags ? -EOPNOTSUPP : 0;
}

static int destroy_cq(struct ib_cq *cq, struct ib_udata *udata)
{
	return 0;
}

/*
 * Only the kernel can write to a completion channel. The driver, which keeps the real queue,
 * calls this when an event is due: for any completion, or "solicited" for an overrun.
 */
static int raise_event(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	struct ib_event overrun = { .device = cq->device,
				    .element.cq = cq,
				    .event = IB_EVENT_CQ_ERR };

	if (flags & IB_CQ_SOLICITED)
		cq->event_handler(&overrun, cq->cq_context);
	else
		cq->comp_handler(cq, cq->cq_context);
	return 0;
}

static const struct ib_device_ops verbs_ops = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_UNKNOWN,
	.uverbs_abi_ver = DRIVER_ABI,
	.query_device = query_device,
	.query_port = query_port,
	.get_port_immutable = get_port_immutable,
	.alloc_ucontext = alloc_ucontext,
	.dealloc_ucontext = dealloc_ucontext,
	.dealloc_pd = dealloc_pd,
	.create_cq = create_cq,
	.destroy_cq = destroy_cq,
	.req_notify_cq = raise_event,
	INIT_RDMA_OBJ_SIZE(ib_ucontext, verbs_context, ib),
	INIT_RDMA_OBJ_SIZE(ib_cq, verbs_cq, ib),
};

int verbs_register(void)
{
	struct ib_device *ib;
	int rc;

	device = ib_alloc_device(verbs_device, ib);
	if (!device)
		return -ENOMEM;
	ib = &device->ib;
	ib->node_type = RDMA_NODE_UNSPECIFIED;
	ib->node_guid = cpu_to_be64(NODE_GUID);
	ib->phys_port_cnt = 1;
	ib->num_comp_vectors = 1;
	ib->uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
	strscpy(ib->node_desc, "pmkv direct storage access", sizeof(ib->node_desc));
	ib_set_device_ops(ib, &verbs_ops);

	rc = ib_register_device(ib, "pmkv%d", NULL);
	if (rc)
		ib_dealloc_device(ib);
	return rc;
}

void verbs_unregister(void)
{
	ib_unregister_device(&device->ib);
	ib_dealloc_device(&device->ib);
}
