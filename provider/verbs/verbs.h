/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * RDMA. A connection is a reliable queue pair that carries the stream of frames
 * in SENDs, between small buffers of its own. READ and WRITE bypass the stream
 * and are the device's work, unless the peer could not register the region.
 */
#ifndef PROVIDER_VERBS_VERBS_H
#define PROVIDER_VERBS_VERBS_H

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "sock.h"
#include "stream.h"

#define VERBS_SLOTS	 32U /* the depth of each work queue; every entry has a buffer */
#define VERBS_SLOT_BYTES 8192U
#define VERBS_READS_MAX	 16U

/*
 * Only a packet that carries bytes of the stream needs a credit. One without
 * returns at least half of all credits, so at most two are ever unanswered.
 */
#define VERBS_CREDITS (VERBS_SLOTS - 2)

/* In a remote key: the low 32 bits are the device's key. Otherwise it is the stream's. */
#define VERBS_KEY_NATIVE (UINT64_C(1) << 63)

/* What one SEND carries. */
struct packet {
	uint32_t credits; /* for packets that the sender has consumed */
	uint32_t reserved;
	uint8_t bytes[VERBS_SLOT_BYTES - 8];
};
static_assert(sizeof(struct packet) == VERBS_SLOT_BYTES, "the packet format changed");
#define PACKET_HEADER_BYTES offsetof(struct packet, bytes)

/* The private data of a rejection. The request and the acceptance have only the greeting. */
struct refusal {
	struct greeting greeting;
	int32_t status;
	char text[128];
};
static_assert(sizeof(struct refusal) == 148, "InfiniBand has no room for more");

/* What a queue has of RDMA as a whole. */
struct fabric {
	struct poller poller;
	struct pv_cq *cq;
	struct rdma_event_channel *channel;
	struct watch events;
	struct watch keepalive; /* a timerfd, once it listens */
	LIST_HEAD(, verbs_listener) listeners;
	LIST_HEAD(, device) devices;
	LIST_HEAD(, verbs_ep) endpoints;
	bool staging_logged;
};

struct verbs_listener {
	struct rdma_cm_id *id;
	LIST_ENTRY(verbs_listener) link;
};

/* One device, and the completion queue of all the fabric's endpoints on it. */
struct device {
	struct fabric *fabric;
	const struct ibv_context *known_as; /* to librdmacm; NULL once it has failed or gone */
	struct ibv_context *context;
	struct ibv_device_attr_ex attr;
	struct ibv_comp_channel *channel;
	struct watch watch;
	struct watch alarms; /* its asynchronous events */
	struct ibv_cq *cq;
	uint32_t endpoints;
	bool armed;
	LIST_ENTRY(device) link;
};

/* An entry of a work queue. Its address is the request's id. */
struct slot {
	struct verbs_ep *ep;
	struct packet *buffer;
	struct ibv_sge sge;
	bool receives;
	uint32_t received;	 /* bytes of the stream */
	void *copy_to;		 /* where a READ into the buffer belongs */
	struct pv_wr *completes; /* the transfer whose last part this is */
	union {
		struct ibv_send_wr send;
		struct ibv_recv_wr receive;
	};
};

/* The send queue is a ring. These are counts, each at most the next. */
struct send_queue {
	uint32_t retired;
	uint32_t posted;
	uint32_t filled;
	uint32_t unsignalled; /* in a row, at the end */
	uint32_t credits;
	uint32_t inline_max;
	uint32_t message_max;
	struct slot slots[VERBS_SLOTS];

	struct wr_queue waiting; /* for the send queue or the stream, in the order of posting */
	uint32_t first_moved;	 /* bytes of the first that are in the send queue */
	uint32_t transfers;	 /* wholly in the send queue */
};

struct receive_queue {
	uint32_t consumed; /* counts, which index @full */
	uint32_t arrived;
	uint32_t first_read; /* bytes of the oldest */
	uint32_t credits_owed;
	struct ibv_recv_wr *spent; /* a chain, to be posted again */
	struct slot *full[VERBS_SLOTS];
	struct slot slots[VERBS_SLOTS];
};

/* Local memory that the device can reach. */
struct attachment {
	struct pv_memory memory;
	uint64_t iova; /* the device's name for its first byte */
	struct ibv_mr *mr;
	LIST_ENTRY(attachment) link;
};

struct verbs_ep {
	struct stream stream;
	struct fabric *fabric;
	struct rdma_cm_id *id;
	struct device *device;
	struct ibv_pd *pd; /* its own, so that its keys are useless on any other connection */
	struct ibv_qp *qp;
	struct packet *buffers;
	struct ibv_mr *buffers_mr;
	struct rdma_cm_event *answer; /* a client's latest, while it connects */
	struct rdma_conn_param param;
	bool incoming;
	bool connecting;
	bool owes_probe;
	LIST_ENTRY(verbs_ep) link;
	LIST_HEAD(, attachment) attachments;
	struct send_queue out;
	struct receive_queue in;
	struct ibv_mr *regions[PV_REGIONS_MAX]; /* beside the stream's table; NULL if staged */
};

static inline struct verbs_ep *to_verbs(struct pv_ep *ep)
{
	return container_of(ep, struct verbs_ep, stream.ep);
}

extern const struct greeting verbs_greeting;

/* fabric.c */
int fabric_get(struct pv_cq *cq, struct fabric **out, struct error *err);
void fabric_take_events(struct fabric *fabric);
int verbs_check_greeting(const struct rdma_conn_param *param);

/* listen.c and connect.c */
int verbs_listen(struct pv_cq *cq, const struct address *address, bool remote, struct error *err);
void verbs_admit(struct fabric *fabric, struct rdma_cm_event *request);
void verbs_stop_newest(struct fabric *fabric);
int verbs_connect(struct pv_cq *cq, const struct address *address, uint64_t deadline_ns,
		  struct pv_ep **out, struct error *err);

/* device.c: joining makes room in the completion queue for all that an endpoint can post. */
int device_join(struct verbs_ep *ep, struct error *err);
void device_leave(struct verbs_ep *ep);
void device_poll(struct device *device);
void device_arm(struct device *device);
void device_take_alarms(struct device *device);
void device_log(const struct device *device, const char *fault, const char *effect);
void device_free(struct device *device);

/* verbs.c: a new endpoint takes @id, if there is one. NULL for want of memory. */
struct verbs_ep *verbs_new(struct fabric *fabric, struct rdma_cm_id *id);
void verbs_hang_up(struct verbs_ep *ep);
void verbs_completed(const struct ibv_wc *wc);

/* qp.c: opening posts the receives, and starting lets data flow. */
int qp_open(struct verbs_ep *ep, struct error *err);
void qp_agree(struct verbs_ep *ep, const struct rdma_conn_param *theirs);
int qp_start(struct verbs_ep *ep);
void qp_close(struct verbs_ep *ep);

/* send.c */
ssize_t send_write(struct stream *stream, const struct iovec *iov, size_t count, size_t len);
bool send_writable(struct stream *stream);
bool send_pending(struct verbs_ep *ep);
void send_progress(struct verbs_ep *ep);
void send_ring(struct verbs_ep *ep);
void send_completed(struct verbs_ep *ep, const struct slot *slot);

/* receive.c */
ssize_t receive_read(struct stream *stream, void *buf, size_t len);
bool receive_readable(struct stream *stream);
void receive_recycle(struct verbs_ep *ep, struct slot *slot);
int receive_repost(struct verbs_ep *ep);
void receive_completed(struct verbs_ep *ep, struct slot *slot, uint32_t len);

/* memory.c */
int verbs_register(struct pv_ep *base, void *addr, uint64_t len, enum pv_access access,
		   struct pv_mr *mr, struct error *err);
void verbs_deregister(struct pv_ep *base, const struct pv_mr *mr);
int verbs_attach(struct pv_ep *base, const struct pv_memory *memory, struct error *err);
void verbs_detach(struct pv_ep *base, const struct pv_memory *memory);
const struct attachment *find_attachment(const struct verbs_ep *ep, const struct pv_wr *wr);
void release_memory(struct verbs_ep *ep);
unsigned int local_access(const struct verbs_ep *ep);
bool pages_on_demand(const struct device *device);

/* Explains errno, after a failure to @what, which would have pinned about @bytes. */
int verbs_failure(const char *what, uint64_t bytes, struct error *err);

#endif
