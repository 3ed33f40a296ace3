// SPDX-License-Identifier: BSD-3-Clause
/*
 * pmkv0 with no module. When this library is preloaded, these take the place of the three
 * functions for which libibverbs would ask the kernel. Other devices pass through.
 */
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define ORIGINAL(name) ((__typeof__(name) *)abi_original(#name))

static bool is_listed(struct ibv_device **list, int count)
{
	for (int i = 0; i < count; i++) {
		if (!strcmp(list[i]->name, PMKV_DSA_DEVICE))
			return true;
	}
	return false;
}

PMKV_API struct ibv_device **ibv_get_device_list(int *num_devices)
{
	int count = 0;
	struct ibv_device **list = ORIGINAL(ibv_get_device_list)(&count);
	int error = errno;
	struct ibv_device *device = is_listed(list, count) ? NULL : abi_device_hold();

	if (device) {
		struct ibv_device **longer = reallocarray(list, count + 2, sizeof(*list));

		if (!longer) {
			if (list)
				ibv_free_device_list(list);
			return refuse(ENOMEM);
		}
		list = longer;
		list[count++] = device;
		list[count] = NULL;
	}
	if (num_devices)
		*num_devices = count;
	return list ?: refuse(error);
}

PMKV_API struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel;
	int rc;

	if (has_module(context) || context->ops.poll_cq != cq_poll)
		return ORIGINAL(ibv_create_comp_channel)(context);
	channel = calloc(1, sizeof(*channel));
	if (!channel)
		return NULL;
	rc = events_pipe(&channel->ibv.fd, &channel->write_fd);
	if (rc) {
		free(channel);
		return refuse(rc);
	}
	channel->ibv.context = context;
	return &channel->ibv;
}

PMKV_API int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	struct ibv_context *context = channel->context;
	bool used;

	if (has_module(context) || context->ops.poll_cq != cq_poll)
		return ORIGINAL(ibv_destroy_comp_channel)(channel);
	pthread_mutex_lock(&context->mutex);
	used = channel->refcnt;
	pthread_mutex_unlock(&context->mutex);
	if (used)
		return EBUSY;
	close(container_of(channel, struct channel, ibv)->write_fd);
	close(channel->fd);
	free(channel);
	return 0;
}
