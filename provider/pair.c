// SPDX-License-Identifier: BSD-3-Clause
/* Two endpoints in one thread. A request is carried out as it is posted, by memcpy(). */
#include <stdlib.h>
#include <string.h>

#include "core.h"
#include "region.h"

struct pair_ep {
	struct pv_ep ep;
	struct pair_ep *peer; /* NULL once disconnected */
	struct wr_queue outgoing;
	struct wr_queue receives;
	struct mr_table regions;
};

static struct pair_ep *to_pair(struct pv_ep *ep)
{
	return container_of(ep, struct pair_ep, ep);
}

static int deliver(struct pair_ep *to, const struct pv_wr *send)
{
	struct pv_wr *recv = STAILQ_FIRST(&to->receives);

	if (!recv)
		return -EAGAIN;
	if (send->len > recv->len)
		return -EPROTO;
	STAILQ_REMOVE_HEAD(&to->receives, link);
	memcpy(recv->addr, send->addr, send->len);
	recv->received = send->len;
	ep_complete(&to->ep, recv);
	return 0;
}

static int transfer(struct pair_ep *target, const struct pv_wr *wr)
{
	bool read = wr->opcode == PV_READ;
	void *remote = mr_table_find(&target->regions, wr->remote_key, wr->remote_addr, wr->len,
				     read ? PV_REMOTE_READ : PV_REMOTE_WRITE);

	if (!remote)
		return -EACCES;
	memcpy(read ? wr->addr : remote, read ? remote : wr->addr, wr->len);
	return 0;
}

/* Carries out requests in order, up to a message that finds no receive. */
static void pump(struct pair_ep *from)
{
	struct pair_ep *to = from->peer;
	struct pv_wr *wr;

	if (!from->ep.accepted || !to->ep.accepted)
		return;
	while ((wr = STAILQ_FIRST(&from->outgoing))) {
		int rc = wr->opcode == PV_SEND ? deliver(to, wr) : transfer(to, wr);

		if (rc) {
			if (rc != -EAGAIN)
				ep_fail(&to->ep, rc);
			return;
		}
		STAILQ_REMOVE_HEAD(&from->outgoing, link);
		ep_complete(&from->ep, wr);
	}
}

static void pair_accept(struct pv_ep *ep)
{
	pump(to_pair(ep)->peer);
	if (!ep->status)
		pump(to_pair(ep));
}

static void pair_post(struct pv_ep *ep, struct pv_wr *wr)
{
	struct pair_ep *pair = to_pair(ep);

	if (wr->opcode == PV_RECV) {
		STAILQ_INSERT_TAIL(&pair->receives, wr, link);
		pump(pair->peer);
	} else {
		STAILQ_INSERT_TAIL(&pair->outgoing, wr, link);
		pump(pair);
	}
}

static int pair_reg(struct pv_ep *ep, void *addr, uint64_t len, enum pv_access access,
		    struct pv_mr *mr, struct error *err)
{
	return mr_table_add(&to_pair(ep)->regions, addr, len, access, mr, err);
}

static void pair_dereg(struct pv_ep *ep, const struct pv_mr *mr)
{
	mr_table_remove(&to_pair(ep)->regions, mr->remote_key);
}

static void pair_disconnect(struct pv_ep *ep)
{
	struct pair_ep *peer = to_pair(ep)->peer;

	if (!peer)
		return;
	to_pair(ep)->peer = NULL;
	peer->peer = NULL;
	ep_fail(&peer->ep, ep->status);
}

static void pair_destroy(struct pv_ep *ep)
{
	struct pair_ep *pair = to_pair(ep);

	/* Still connected only in the child of a fork, which must not ring the parent's bell. */
	if (pair->peer) {
		pair->peer->ep.cq->armed = false;
		ep->status = -ECONNRESET;
		pair_disconnect(ep);
	}
	free(pair);
}

static const struct ep_ops pair_ops = {
	.accept = pair_accept,
	.post = pair_post,
	.reg = pair_reg,
	.dereg = pair_dereg,
	.disconnect = pair_disconnect,
	.destroy = pair_destroy,
};

static void pair_init(struct pair_ep *pair, struct pair_ep *peer, struct pv_cq *cq, bool incoming)
{
	pair->peer = peer;
	STAILQ_INIT(&pair->outgoing);
	STAILQ_INIT(&pair->receives);
	ep_init(&pair->ep, &pair_ops, cq, incoming);
}

int pv_pair(struct pv_cq *cq, struct pv_cq *peer, void *context, struct pv_ep **out,
	    struct error *err)
{
	struct pair_ep *near = calloc(1, sizeof(*near));
	struct pair_ep *far = calloc(1, sizeof(*far));

	if (!near || !far) {
		free(near);
		free(far);
		return failure(err, -ENOMEM, "out of memory");
	}
	pair_init(near, far, cq, false);
	pair_init(far, near, peer, true);
	near->ep.context = context;
	*out = &near->ep;
	return 0;
}
