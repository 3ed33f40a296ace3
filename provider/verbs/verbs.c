// SPDX-License-Identifier: BSD-3-Clause
/* An endpoint, from its acceptance to its end. */
#include "verbs/verbs.h"

#include "base/vm.h"

void verbs_hang_up(struct verbs_ep *ep)
{
	ep->stream.hung_up = true;
	ep_activate(&ep->stream.ep);
}

/* Why a request failed, or 0 if the peer is not to blame. */
static int cause_of(const struct verbs_ep *ep, enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_REM_ACCESS_ERR:
		return -EACCES;
	case IBV_WC_LOC_LEN_ERR:
	case IBV_WC_REM_INV_REQ_ERR:
		return -EPROTO;
	case IBV_WC_WR_FLUSH_ERR:
		/*
		 * No request of ours failed first, so the device refused one of the peer's,
		 * unless it has raised an alarm. Only iWARP also flushes for a hang-up.
		 */
		device_take_alarms(ep->device);
		if (ep->stream.hung_up ||
		    ep->device->context->device->transport_type == IBV_TRANSPORT_IWARP)
			return 0;
		return ep->stream.regions.used ? -EACCES : 0;
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
	case IBV_WC_REM_OP_ERR:
		return 0;
	default:
		device_log(ep->device, ibv_wc_status_str(status), "a client is dropped");
		return 0;
	}
}

void verbs_completed(const struct ibv_wc *wc)
{
	struct slot *slot = (struct slot *)(uintptr_t)wc->wr_id;
	struct verbs_ep *ep = slot->ep;

	if (unlikely(ep->stream.ep.status))
		return;
	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		int cause = ep->stream.hung_up ? 0 : cause_of(ep, wc->status);

		if (cause)
			ep_fail(&ep->stream.ep, cause);
		else
			verbs_hang_up(ep);
	} else if (slot->receives) {
		receive_completed(ep, slot, wc->byte_len);
	} else {
		send_completed(ep, slot);
	}
}

static void verbs_accept(struct pv_ep *base)
{
	struct verbs_ep *ep = to_verbs(base);

	if (qp_start(ep) || rdma_accept(ep->id, &ep->param))
		ep_fail(base, -ECONNRESET);
}

static void verbs_post(struct pv_ep *base, struct pv_wr *wr)
{
	struct verbs_ep *ep = to_verbs(base);

	if (wr->opcode == PV_RECV || (wr->opcode == PV_SEND && STAILQ_EMPTY(&ep->out.waiting))) {
		stream_post(base, wr);
	} else {
		STAILQ_INSERT_TAIL(&ep->out.waiting, wr, link);
		ep_activate(base);
	}
}

static bool verbs_offloads(const struct pv_ep *base, uint64_t remote_key)
{
	return remote_key & VERBS_KEY_NATIVE;
}

static void verbs_identify(struct pv_ep *base, struct pv_peer *peer)
{
	if (to_verbs(base)->id)
		sock_locate(rdma_get_peer_addr(to_verbs(base)->id), peer);
}

static void verbs_progress(struct pv_ep *base)
{
	stream_progress(base);
	send_progress(to_verbs(base));
}

static bool verbs_pending(struct pv_ep *base)
{
	return stream_pending(base) || send_pending(to_verbs(base));
}

static void verbs_disconnect(struct pv_ep *base)
{
	struct verbs_ep *ep = to_verbs(base);

	if (ep->qp) {
		send_ring(ep); /* the stream may have just said why */
		ibv_modify_qp(ep->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			      IBV_QP_STATE);
	}
	/* Before it is accepted, destroying the id rejects the client. */
	if (ep->id && base->accepted)
		rdma_disconnect(ep->id);
}

static void verbs_destroy(struct pv_ep *base)
{
	struct verbs_ep *ep = to_verbs(base);

	qp_close(ep);
	if (ep->id && !base->cq->abandoned)
		rdma_destroy_id(ep->id);
	LIST_REMOVE(ep, link);
	vm_free(ep);
}

static const struct ep_ops verbs_ops = {
	.accept = verbs_accept,
	.post = verbs_post,
	.reg = verbs_register,
	.dereg = verbs_deregister,
	.attach = verbs_attach,
	.detach = verbs_detach,
	.identify = verbs_identify,
	.offloads = verbs_offloads,
	.progress = verbs_progress,
	.pending = verbs_pending,
	.disconnect = verbs_disconnect,
	.destroy = verbs_destroy,
};

static const struct stream_io verbs_io = {
	.write = send_write,
	.read = receive_read,
	.writable = send_writable,
	.readable = receive_readable,
};

struct verbs_ep *verbs_new(struct fabric *fabric, struct rdma_cm_id *id)
{
	struct verbs_ep *ep = vm_alloc(sizeof(*ep));

	if (!ep)
		return NULL;
	ep->fabric = fabric;
	ep->id = id;
	ep->incoming = id;
	ep->out.credits = VERBS_CREDITS;
	STAILQ_INIT(&ep->out.waiting);
	LIST_INSERT_HEAD(&fabric->endpoints, ep, link);
	stream_start(&ep->stream, &verbs_io);
	ep_init(&ep->stream.ep, &verbs_ops, fabric->cq, ep->incoming);
	return ep;
}
