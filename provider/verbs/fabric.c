// SPDX-License-Identifier: BSD-3-Clause
/* A queue's share of RDMA: its devices, and the connection manager's events. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <syslog.h>
#include <unistd.h>

#include "verbs/verbs.h"

#define EVENTS_MAX 4U /* in one go: admitting a client takes a real device milliseconds */

const struct greeting verbs_greeting = { .magic = "pmkv-ibv", .version = 1 };

const struct scheme verbs_scheme = {
	.prefix = "verbs://",
	.parse = address_parse_host,
	.listen = verbs_listen,
	.connect = verbs_connect,
};

int verbs_check_greeting(const struct rdma_conn_param *param)
{
	const struct greeting *ours = &verbs_greeting;

	if (param->private_data_len < sizeof(*ours) ||
	    memcmp(param->private_data, ours->magic, sizeof(ours->magic)) != 0)
		return -EPROTO;
	return memcmp(param->private_data, ours, sizeof(*ours)) ? -EPROTONOSUPPORT : 0;
}

static void forget_device(struct fabric *fabric, const struct rdma_cm_id *id)
{
	struct device *device;

	LIST_FOREACH(device, &fabric->devices, link) {
		if (device->known_as == id->verbs)
			device->known_as = NULL;
	}
	if (!id->context)
		cq_log(fabric->cq, LOG_ERR,
		       "an RDMA device was removed; restart the daemon once it is back");
}

/* An id's context is its endpoint, or NULL for a listener. Each event is acknowledged once. */
static void take_event(struct fabric *fabric, struct rdma_cm_event *event)
{
	struct verbs_ep *ep = event->id->context;
	enum rdma_cm_event_type type = event->event;

	if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
		verbs_admit(fabric, event);
		return;
	}
	if (type == RDMA_CM_EVENT_DEVICE_REMOVAL)
		forget_device(fabric, event->id);
	if (ep && ep->connecting && !ep->answer) {
		ep->answer = event;
		return;
	}
	rdma_ack_cm_event(event);
	if (ep && type != RDMA_CM_EVENT_ESTABLISHED && type != RDMA_CM_EVENT_ADDR_CHANGE) {
		/* What arrived before the end is still delivered. */
		if (ep->device)
			device_poll(ep->device);
		verbs_hang_up(ep);
	}
}

void fabric_take_events(struct fabric *fabric)
{
	struct rdma_cm_event *event;

	for (unsigned int i = 0; i < EVENTS_MAX && !rdma_get_cm_event(fabric->channel, &event); i++)
		take_event(fabric, event);
}

static void events_came(struct watch *watch, uint32_t events)
{
	fabric_take_events(container_of(watch, struct fabric, events));
}

static void fabric_poll(struct poller *poller)
{
	struct device *device;

	LIST_FOREACH(device, &container_of(poller, struct fabric, poller)->devices, link)
		device_poll(device);
}

static void fabric_doze(struct poller *poller)
{
	struct device *device;

	LIST_FOREACH(device, &container_of(poller, struct fabric, poller)->devices, link)
		device_arm(device);
}

static void fabric_destroy(struct poller *poller)
{
	struct fabric *fabric = container_of(poller, struct fabric, poller);
	struct device *device, *next;

	while (!LIST_EMPTY(&fabric->listeners))
		verbs_stop_newest(fabric);
	LIST_FOREACH_SAFE(device, &fabric->devices, link, next)
		device_free(device);
	if (fabric->keepalive.fd >= 0)
		close(fabric->keepalive.fd);
	rdma_destroy_event_channel(fabric->channel);
	free(fabric);
}

static const struct poller_ops fabric_ops = {
	.poll = fabric_poll,
	.doze = fabric_doze,
	.destroy = fabric_destroy,
};

static int open_channel(struct fabric *fabric, struct error *err)
{
	int rc;

	/* Since 5.13, Linux says that a fork leaves the parent its pinned pages unasked. */
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		ibv_fork_init();

	fabric->channel = rdma_create_event_channel();
	if (!fabric->channel && (errno == ENODEV || errno == ENOENT || errno == ENOSYS))
		return failure(
			err, -ENODEV,
			"this host has no RDMA device, or has not loaded rdma_ucm; see pmkv-rdma(7), or use tcp://");
	if (!fabric->channel)
		return verbs_failure("open /dev/infiniband/rdma_cm", 0, err);

	fabric->events = (struct watch){ .fd = fabric->channel->fd, .handle = events_came };
	fcntl(fabric->events.fd, F_SETFL, O_NONBLOCK);
	rc = cq_watch(fabric->cq, &fabric->events, EPOLLIN);
	if (!rc)
		return 0;
	rdma_destroy_event_channel(fabric->channel);
	return failure(err, rc, "cannot watch for RDMA connections: %s", strerror(-rc));
}

int fabric_get(struct pv_cq *cq, struct fabric **out, struct error *err)
{
	struct fabric *fabric;
	int rc;

	if (cq->poller) {
		*out = container_of(cq->poller, struct fabric, poller);
		return 0;
	}
	fabric = malloc(sizeof(*fabric));
	if (!fabric)
		return failure(err, -ENOMEM, "out of memory");
	*fabric = (struct fabric){ .poller.ops = &fabric_ops, .cq = cq, .keepalive.fd = -1 };
	rc = open_channel(fabric, err);
	if (rc) {
		free(fabric);
		return rc;
	}
	cq->poller = &fabric->poller;
	*out = fabric;
	return 0;
}
