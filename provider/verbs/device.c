// SPDX-License-Identifier: BSD-3-Clause
/* A device and its completion queue. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <syslog.h>
#include <unistd.h>

#include "verbs/verbs.h"

#define POLL_BATCH 32

/* When a queue pair fails, even its unsignalled requests complete. */
#define ENTRIES_PER_ENDPOINT (2 * VERBS_SLOTS)
#define ENTRY_BYTES	     64U

/* Some devices cannot resize a queue, so a server's starts with room for this many. */
#define FIRST_CLIENTS 64U

void device_log(const struct device *device, const char *fault, const char *effect)
{
	cq_log(device->fabric->cq, LOG_ERR, "%s failed (%s), so %s; check the kernel's log",
	       ibv_get_device_name(device->context->device), fault, effect);
}

/* No completion will tell its endpoints. The next one opens the device afresh. */
static void give_up(struct device *device, const char *fault)
{
	struct verbs_ep *ep;

	if (device->known_as)
		device_log(device, fault, "its clients are dropped");
	device->known_as = NULL;
	LIST_FOREACH(ep, &device->fabric->endpoints, link) {
		/* One that has failed may be halfway freed. */
		if (ep->device == device && !ep->stream.ep.status)
			verbs_hang_up(ep);
	}
}

void device_take_alarms(struct device *device)
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(device->context, &event)) {
		const char *fault = ibv_event_type_str(event.event_type);

		if (event.event_type == IBV_EVENT_DEVICE_FATAL ||
		    event.event_type == IBV_EVENT_CQ_ERR) {
			give_up(device, fault);
		} else if (event.event_type == IBV_EVENT_QP_FATAL) {
			device_log(device, fault, "a client is dropped");
			verbs_hang_up(event.element.qp->qp_context);
		}
		ibv_ack_async_event(&event);
	}
	if (errno != EAGAIN) {
		cq_unwatch(device->fabric->cq, &device->alarms);
		give_up(device, "it is gone");
	}
}

static void alarmed(struct watch *watch, uint32_t events)
{
	device_take_alarms(container_of(watch, struct device, alarms));
}

/* It ends: nothing is posted meanwhile. */
void device_poll(struct device *device)
{
	struct ibv_wc wc[POLL_BATCH];
	int count;

	do {
		count = ibv_poll_cq(device->cq, POLL_BATCH, wc);
		for (int i = 0; i < count; i++)
			verbs_completed(&wc[i]);
	} while (count == POLL_BATCH);
}

void device_arm(struct device *device)
{
	if (!device->armed)
		device->armed = !ibv_req_notify_cq(device->cq, 0);
	/* What completed before that raises no event. */
	device_poll(device);
}

static void notified(struct watch *watch, uint32_t events)
{
	struct device *device = container_of(watch, struct device, watch);
	struct ibv_cq *cq;
	void *context;

	if (!ibv_get_cq_event(device->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	else if (errno != EAGAIN)
		cq_unwatch(device->fabric->cq, watch); /* the device is gone */
	device->armed = false;
	device_poll(device);
}

static void device_close(struct device *device)
{
	if (device->cq)
		ibv_destroy_cq(device->cq);
	if (device->channel)
		ibv_destroy_comp_channel(device->channel);
	if (device->context)
		ibv_close_device(device->context);
}

void device_free(struct device *device)
{
	/* The libraries' own calls would destroy the parent's objects. */
	if (device->fabric->cq->abandoned) {
		close(device->channel->fd);
		close(device->context->async_fd);
		close(device->context->cmd_fd);
	} else {
		device_close(device);
	}
	free(device);
}

static int device_open(struct device *device, uint32_t endpoints, struct error *err)
{
	uint32_t entries = endpoints * ENTRIES_PER_ENDPOINT;

	/* librdmacm's context serves the whole process, and is useless to a forked child. */
	device->context = ibv_open_device(device->known_as->device);
	if (!device->context)
		return verbs_failure("open the RDMA device", 0, err);
	errno = ibv_query_device_ex(device->context, NULL, &device->attr);
	if (errno)
		return verbs_failure("query the RDMA device", 0, err);
	device->channel = ibv_create_comp_channel(device->context);
	if (!device->channel)
		return verbs_failure("create a completion channel", 0, err);

	entries = MIN(entries, (uint32_t)device->attr.orig_attr.max_cqe);
	device->cq = ibv_create_cq(device->context, (int)entries, NULL, device->channel, 0);
	if (!device->cq)
		return verbs_failure("create a completion queue", entries * ENTRY_BYTES, err);

	device->watch = (struct watch){ .fd = device->channel->fd, .handle = notified };
	device->alarms = (struct watch){ .fd = device->context->async_fd, .handle = alarmed };
	fcntl(device->watch.fd, F_SETFL, O_NONBLOCK);
	fcntl(device->alarms.fd, F_SETFL, O_NONBLOCK);
	errno = -(cq_watch(device->fabric->cq, &device->watch, EPOLLIN)
			  ?: cq_watch(device->fabric->cq, &device->alarms, EPOLLIN));
	return errno ? verbs_failure("watch the RDMA device", 0, err) : 0;
}

static int device_get(const struct verbs_ep *ep, struct device **out, struct error *err)
{
	struct device *device;
	int rc;

	LIST_FOREACH(device, &ep->fabric->devices, link) {
		if (device->known_as == ep->id->verbs) {
			*out = device;
			return 0;
		}
	}
	device = malloc(sizeof(*device));
	if (!device)
		return failure(err, -ENOMEM, "out of memory");
	*device = (struct device){ .fabric = ep->fabric, .known_as = ep->id->verbs };
	rc = device_open(device, ep->incoming ? FIRST_CLIENTS : 1, err);
	if (rc) {
		device_close(device);
		free(device);
		return rc;
	}
	assert(device->cq);
	LIST_INSERT_HEAD(&ep->fabric->devices, device, link);
	*out = device;
	return 0;
}

static int make_room(struct device *device, struct error *err)
{
	uint32_t needed = (device->endpoints + 1) * ENTRIES_PER_ENDPOINT;
	uint32_t entries = MIN(2 * needed, (uint32_t)device->attr.orig_attr.max_cqe);

	if (needed <= (uint32_t)device->cq->cqe)
		return 0;
	if (needed > entries)
		return failure(err, -EMFILE,
			       "the RDMA device has room for %u connections to a shard; add shards",
			       device->endpoints);
	errno = ibv_resize_cq(device->cq, (int)entries);
	return errno ? verbs_failure("enlarge a completion queue", entries * ENTRY_BYTES, err) : 0;
}

int device_join(struct verbs_ep *ep, struct error *err)
{
	struct device *device = NULL;
	int rc = device_get(ep, &device, err);

	if (!rc)
		rc = make_room(device, err);
	if (rc)
		return rc;
	device->endpoints++;
	ep->device = device;
	return 0;
}

/* Its queue pair is gone. Some devices leave that one's completions behind, which name @ep. */
void device_leave(struct verbs_ep *ep)
{
	device_poll(ep->device);
	ep->device->endpoints--;
}
