// SPDX-License-Identifier: BSD-3-Clause
/* An endpoint's life, and the calls that pass to its provider. */
#include "core.h"

void ep_init(struct pv_ep *ep, const struct ep_ops *ops, struct pv_cq *cq, bool incoming)
{
	ep->ops = ops;
	ep->cq = cq;
	ep->accepted = !incoming;
	ep->owes_connected = incoming;
	ep->moved_tick = cq->tick;
	STAILQ_INIT(&ep->done);
	TAILQ_INSERT_TAIL(&cq->idle, ep, link);
	ep_activate(ep);
}

static void unlist(struct pv_ep *ep)
{
	struct pv_cq *cq = ep->cq;
	struct ep_list *list = ep->active ? &cq->active : &cq->idle;

	if (cq->glance == ep)
		cq->glance = TAILQ_NEXT(ep, link);
	TAILQ_REMOVE(list, ep, link);
}

void ep_free(struct pv_ep *ep)
{
	unlist(ep);
	ep->ops->destroy(ep);
}

void ep_set_active(struct pv_ep *ep, bool active)
{
	struct pv_cq *cq = ep->cq;
	struct ep_list *list = active ? &cq->active : &cq->idle;

	unlist(ep);
	TAILQ_INSERT_TAIL(list, ep, link);
	ep->active = active;
	if (unlikely(cq->armed) && active)
		cq_ring(cq);
}

void ep_try_idle(struct pv_ep *ep)
{
	if (ep_has_work(ep))
		return;
	if (ep->ops->doze && ep_is_open(ep)) {
		ep->ops->doze(ep);
		/* What came before the peer could see it doze raises no event. */
		if (ep_has_work(ep))
			return;
	}
	ep_set_active(ep, false);
}

void ep_fail(struct pv_ep *ep, int status)
{
	if (ep->status)
		return;
	ep->status = status;
	ep->owes_broken = true;
	ep->ops->disconnect(ep);
	ep_activate(ep);
}

void pv_identify(struct pv_ep *ep, struct pv_peer *peer)
{
	*peer = (struct pv_peer){ 0 };
	if (ep->ops->identify)
		ep->ops->identify(ep, peer);
}

void pv_accept(struct pv_ep *ep, void *context)
{
	assert(!ep->accepted);
	ep->context = context;
	ep->accepted = true;
	if (!ep->status)
		ep->ops->accept(ep);
	ep_activate(ep);
}

void pv_close(struct pv_ep *ep)
{
	if (!ep->status) {
		ep->status = -ECONNRESET;
		ep->ops->disconnect(ep);
	}
	ep_free(ep);
}

void pv_post(struct pv_ep *ep, struct pv_wr *wr)
{
	assert(wr->len > 0);
	if (!ep->status)
		ep->ops->post(ep, wr);
}

int pv_register(struct pv_ep *ep, void *addr, uint64_t len, enum pv_access access, struct pv_mr *mr,
		struct error *err)
{
	return ep->ops->reg(ep, addr, len, access, mr, err);
}

void pv_deregister(struct pv_ep *ep, const struct pv_mr *mr)
{
	ep->ops->dereg(ep, mr);
}

int pv_attach(struct pv_ep *ep, const struct pv_memory *memory, struct error *err)
{
	if (ep->ops->attach)
		return ep->ops->attach(ep, memory, err);
	if (memory->foreign)
		return failure(err, -EOPNOTSUPP,
			       "only an RDMA device can reach a dma-buf; connect with verbs://");
	return 0;
}

void pv_detach(struct pv_ep *ep, const struct pv_memory *memory)
{
	if (ep->ops->detach)
		ep->ops->detach(ep, memory);
}

bool pv_offloads(const struct pv_ep *ep, uint64_t remote_key)
{
	return ep->ops->offloads && ep->ops->offloads(ep, remote_key);
}

bool pv_passes_fds(const struct pv_ep *ep)
{
	return ep->ops->send_fd;
}

int pv_send_fd(struct pv_ep *ep, int fd)
{
	return pv_passes_fds(ep) ? ep->status ?: ep->ops->send_fd(ep, fd) : -EOPNOTSUPP;
}

int pv_take_fd(struct pv_ep *ep)
{
	return pv_passes_fds(ep) ? ep->ops->take_fd(ep) : -EOPNOTSUPP;
}
