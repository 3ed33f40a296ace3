// SPDX-License-Identifier: BSD-3-Clause
/*
 * A completion queue's events. The module delivers them if it is there. Otherwise the
 * descriptors are pipes, which carry the kernel's records.
 */
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "driver.h"

/* Writing never blocks. Whether reading does is the program's choice. */
int events_pipe(int *read_fd, int *write_fd)
{
	int fds[2];

	if (pipe2(fds, O_CLOEXEC))
		return errno;
	fcntl(fds[1], F_SETFL, O_NONBLOCK);
	*read_fd = fds[0];
	*write_fd = fds[1];
	return 0;
}

static int channel_write_fd(const struct cq *cq)
{
	return container_of(cq->ibv.channel, struct channel, ibv)->write_fd;
}

void events_raise(struct cq *cq, bool overrun)
{
	struct ib_uverbs_async_event_desc failed = { .element = (uintptr_t)&cq->ibv,
						     .event_type = IBV_EVENT_CQ_ERR };
	struct ib_uverbs_comp_event_desc completed = { .cq_handle = (uintptr_t)&cq->ibv };
	struct context *context = context_of(cq->ibv.context);

	if (has_module(cq->ibv.context))
		abi_cq_raise(&cq->ibv, overrun);
	else if (overrun)
		cq->events += write(context->async_write_fd, &failed, sizeof(failed)) > 0;
	else
		cq->events += write(channel_write_fd(cq), &completed, sizeof(completed)) > 0;
}

/* Takes the queue's records out of a pipe. Each has @size bytes, and starts with its queue. */
static int withdraw(struct cq *cq, int read_fd, int write_fd, size_t size)
{
	uint64_t ours = (uintptr_t)&cq->ibv;
	ssize_t len, kept = 0;
	char *records;
	int unread;

	if (ioctl(read_fd, FIONREAD, &unread))
		return errno;
	records = malloc(unread + 1);
	if (!records)
		return ENOMEM;
	/* Unlike read(), this cannot block if another thread has just taken the last. */
	len = vmsplice(read_fd, &(struct iovec){ records, unread }, 1, SPLICE_F_NONBLOCK);
	for (ssize_t at = 0; at < len; at += (ssize_t)size) {
		if (memcmp(records + at, &ours, sizeof(ours))) {
			memmove(records + kept, records + at, size);
			kept += (ssize_t)size;
		} else {
			cq->events--;
		}
	}
	len = write(write_fd, records, kept);
	free(records);
	return len == kept ? 0 : EIO;
}

/* Before a queue is freed: no event may still name it, unread or unacknowledged. */
int events_finish(struct cq *cq)
{
	struct ibv_cq *ibv = &cq->ibv;
	struct context *context;
	int rc = 0;

	if (has_module(ibv->context))
		return abi_cq_destroy(ibv);
	context = context_lock(ibv->context);
	if (cq->overrun)
		rc = withdraw(cq, ibv->context->async_fd, context->async_write_fd,
			      sizeof(struct ib_uverbs_async_event_desc));
	if (!rc && ibv->channel)
		rc = withdraw(cq, ibv->channel->fd, channel_write_fd(cq),
			      sizeof(struct ib_uverbs_comp_event_desc));
	context_unlock(context);

	pthread_mutex_lock(&ibv->mutex);
	while (!rc && ibv->comp_events_completed + ibv->async_events_completed != cq->events)
		pthread_cond_wait(&ibv->cond, &ibv->mutex);
	pthread_mutex_unlock(&ibv->mutex);
	return rc;
}
