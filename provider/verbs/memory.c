// SPDX-License-Identifier: BSD-3-Clause
/* Memory that the device may reach: the peer's regions, and this side's attachments. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <syslog.h>

#include "verbs/verbs.h"

#define PAGE_BYTES 4096U

/* What this process has pinned, which is what the memlock limit is held against. */
static uint64_t pinned_bytes(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	uint64_t bytes = 0;
	char line[128];

	if (!status)
		return 0;
	while (fgets(line, sizeof(line), status)) {
		if (!strncmp(line, "VmPin:", strlen("VmPin:")))
			bytes = strtoull(line + strlen("VmPin:"), NULL, 10) * KIB;
	}
	fclose(status);
	return bytes;
}

int verbs_failure(const char *what, uint64_t bytes, struct error *err)
{
	int rc = errno ? -errno : -EIO;
	struct rlimit limit;

	if ((rc == -ENOMEM || rc == -EPERM) && bytes && !getrlimit(RLIMIT_MEMLOCK, &limit)) {
		uint64_t needed = pinned_bytes() + bytes;

		/* It has to fit a struct refusal. */
		if (needed > limit.rlim_cur)
			return failure(err, -ENOMEM,
				       "%.16s's memlock limit is %" PRIu64
				       " bytes, and RDMA needs %" PRIu64
				       "; raise it (ulimit -l, LimitMEMLOCK=)",
				       program_invocation_short_name, (uint64_t)limit.rlim_cur,
				       needed);
	}
	return failure(err, rc, "cannot %s: %s%s", what, strerror(-rc), sock_cure(rc));
}

static int pin_failure(const void *addr, uint64_t len, struct error *err)
{
	return verbs_failure("register memory with the RDMA device",
			     align_up((uintptr_t)addr % PAGE_BYTES + len, PAGE_BYTES), err);
}

unsigned int local_access(const struct verbs_ep *ep)
{
	/* On iWARP, the answer to a READ arrives as a remote write. */
	if (ep->device->context->device->transport_type == IBV_TRANSPORT_IWARP)
		return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	return IBV_ACCESS_LOCAL_WRITE;
}

bool pages_on_demand(const struct device *device)
{
	const struct ibv_odp_caps *caps = &device->attr.odp_caps;
	const uint32_t both = IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;

	return caps->general_caps & IBV_ODP_SUPPORT &&
	       (caps->per_transport_caps.rc_odp_caps & both) == both;
}

/* Whether errno blames the kind of memory (fsdax, a disk's file, read-only), and not a shortage. */
static bool cannot_be_pinned(void)
{
	return errno == EOPNOTSUPP || errno == EFAULT;
}

/* Sets *@iova to the address of the first byte, if it cannot be the one given there. */
static struct ibv_mr *expose(struct verbs_ep *ep, void *addr, uint64_t len, uint64_t *iova,
			     unsigned int access)
{
	struct ibv_mr *mr;

	if (len > ep->device->attr.orig_attr.max_mr_size) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	mr = ibv_reg_mr_iova2(ep->pd, addr, len, *iova, access);
	if (mr || !cannot_be_pinned() || !pages_on_demand(ep->device))
		return mr;
	*iova = (uintptr_t)addr;
	mr = ibv_reg_mr_iova2(ep->pd, addr, len, *iova, access | IBV_ACCESS_ON_DEMAND);
	if (!mr)
		errno = EOPNOTSUPP;
	return mr;
}

/*
 * A device soon reuses its keys, so each region also gets addresses of its own.
 * They keep the offset into a huge page, which lets the device use such pages.
 */
static uint64_t fresh_iova(uint64_t stream_key, const void *addr)
{
	uint64_t serial = stream_key / PV_REGIONS_MAX % (UINT64_C(1) << 29) + 1;

	return serial * 8 * GIB + (uintptr_t)addr % GIB;
}

static void log_staging(struct fabric *fabric, const struct device *device)
{
	if (!fabric->staging_logged)
		cq_log(fabric->cq, LOG_NOTICE,
		       "%s cannot register this pool's memory, so large transfers are staged: the shard copies them; "
		       "devdax, or a NIC with on-demand paging, avoids that",
		       ibv_get_device_name(device->context->device));
	fabric->staging_logged = true;
}

int verbs_register(struct pv_ep *base, void *addr, uint64_t len, enum pv_access access,
		   struct pv_mr *mr, struct error *err)
{
	struct verbs_ep *ep = to_verbs(base);
	unsigned int rights = 0;
	struct ibv_mr *region;
	uint64_t iova;
	int rc = stream_reg(base, addr, len, access, mr, err);

	if (rc)
		return rc;
	if (access & PV_REMOTE_READ)
		rights |= IBV_ACCESS_REMOTE_READ;
	if (access & PV_REMOTE_WRITE)
		rights |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;

	iova = fresh_iova(mr->remote_key, addr);
	region = expose(ep, addr, len, &iova, rights);
	if (!region && cannot_be_pinned()) {
		log_staging(ep->fabric, ep->device);
		return 0;
	}
	if (!region) {
		rc = pin_failure(addr, len, err);
		stream_dereg(base, mr);
		return rc;
	}
	ep->regions[mr->remote_key % PV_REGIONS_MAX] = region;
	*mr = (struct pv_mr){
		.remote_key = VERBS_KEY_NATIVE | mr->remote_key << 32 | region->rkey,
		.remote_addr = iova,
	};
	return 0;
}

void verbs_deregister(struct pv_ep *base, const struct pv_mr *mr)
{
	struct verbs_ep *ep = to_verbs(base);
	uint32_t index = (uint32_t)(mr->remote_key >> 32) % PV_REGIONS_MAX;

	if (!(mr->remote_key & VERBS_KEY_NATIVE)) {
		stream_dereg(base, mr);
		return;
	}
	stream_dereg(base, &(struct pv_mr){ .remote_key = ep->stream.regions.slots[index].key });
	/* Should the key outlive this, no other connection can use it. */
	if (ibv_dereg_mr(ep->regions[index]))
		ep_fail(base, -ECONNRESET);
	ep->regions[index] = NULL;
}

static int dmabuf_failure(const struct verbs_ep *ep, struct error *err)
{
	if (errno != EOPNOTSUPP && errno != EPROTONOSUPPORT)
		return verbs_failure("register the dma-buf with the RDMA device", 0, err);
	return failure(err, -EOPNOTSUPP,
		       "%s cannot register a dma-buf; copy through the host's memory instead",
		       ibv_get_device_name(ep->device->context->device));
}

int verbs_attach(struct pv_ep *base, const struct pv_memory *memory, struct error *err)
{
	struct verbs_ep *ep = to_verbs(base);
	struct attachment *attached = malloc(sizeof(*attached));
	unsigned int access = local_access(ep);
	int rc = 0;

	if (!attached)
		return failure(err, -ENOMEM, "out of memory");
	attached->memory = *memory;
	/* A dma-buf's address must lie as far into a page as its offset does. */
	attached->iova = memory->foreign ? memory->dmabuf_offset : (uintptr_t)memory->addr;
	if (memory->foreign)
		attached->mr = ibv_reg_dmabuf_mr(ep->pd, memory->dmabuf_offset, memory->len,
						 attached->iova, memory->dmabuf_fd, (int)access);
	else
		attached->mr = expose(ep, memory->addr, memory->len, &attached->iova, access);
	if (attached->mr) {
		LIST_INSERT_HEAD(&ep->attachments, attached, link);
		return 0;
	}

	/* Memory that cannot be pinned is left to pass through the buffers. */
	if (memory->foreign)
		rc = dmabuf_failure(ep, err);
	else if (!cannot_be_pinned())
		rc = pin_failure(memory->addr, memory->len, err);
	free(attached);
	return rc;
}

void verbs_detach(struct pv_ep *base, const struct pv_memory *memory)
{
	struct attachment *attached;

	LIST_FOREACH(attached, &to_verbs(base)->attachments, link) {
		if (attached->memory.addr == memory->addr && attached->memory.len == memory->len) {
			LIST_REMOVE(attached, link);
			ibv_dereg_mr(attached->mr);
			free(attached);
			return;
		}
	}
}

const struct attachment *find_attachment(const struct verbs_ep *ep, const struct pv_wr *wr)
{
	const struct attachment *attached;

	LIST_FOREACH(attached, &ep->attachments, link) {
		uint64_t offset = (uintptr_t)wr->addr - (uintptr_t)attached->memory.addr;

		if (offset < attached->memory.len && wr->len <= attached->memory.len - offset)
			break;
	}
	return attached;
}

void release_memory(struct verbs_ep *ep)
{
	bool ours = !ep->fabric->cq->abandoned;
	struct attachment *attached, *next;

	for (uint32_t i = 0; ours && i < ep->stream.regions.used; i++) {
		if (ep->regions[i])
			ibv_dereg_mr(ep->regions[i]);
	}
	LIST_FOREACH_SAFE(attached, &ep->attachments, link, next) {
		if (ours)
			ibv_dereg_mr(attached->mr);
		free(attached);
	}
}
