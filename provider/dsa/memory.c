// SPDX-License-Identifier: BSD-3-Clause
/* Protection domains, the program's memory regions, and the lists that point into them. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

#define REMOTE_CHANGES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define KNOWN_ACCESS                                                        \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | REMOTE_CHANGES | \
	 IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

struct ibv_pd *pd_alloc(struct ibv_context *context)
{
	struct pd *pd = abi_object(sizeof(*pd));

	if (!pd)
		return NULL;
	pd->context = context_of(context);
	return &pd->ibv;
}

int pd_dealloc(struct ibv_pd *ibv)
{
	struct context *context = context_lock(ibv->context);
	struct pd *pd = pd_of(ibv);
	int rc = pd->users ? EBUSY : 0;

	if (!rc) {
		regions_release(context, pd);
		free(pd);
		context_progress(context);
	}
	context_unlock(context);
	return rc;
}

/* Nothing is pinned, but memory that a device could not have pinned is refused. */
static bool is_mapped(void *addr, size_t len, bool writable)
{
	size_t lead = (uintptr_t)addr % (size_t)getpagesize();

	return !madvise((char *)addr - lead, lead + len,
			writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

struct ibv_mr *mr_register(struct ibv_pd *pd, void *addr, size_t len, uint64_t iova, int access)
{
	bool writable = access & IBV_ACCESS_LOCAL_WRITE;
	struct context *context;
	struct range *range;
	struct ibv_mr *mr;

	if (access & ~KNOWN_ACCESS)
		return refuse(EOPNOTSUPP);
	if (access & IBV_ACCESS_ZERO_BASED)
		iova = 0;
	if ((access & REMOTE_CHANGES && !writable) || !len || len > PTRDIFF_MAX || iova + len < len)
		return refuse(EINVAL);
	if (!is_mapped(addr, len, writable))
		return refuse(EFAULT);
	mr = abi_object(sizeof(*mr));
	if (!mr)
		return NULL;

	context = context_lock(pd->context);
	range = range_add(pd_of(pd), RANGE_MEMORY);
	if (range) {
		range->start = iova;
		range->len = len;
		range->writable = writable;
		range->addr = addr;
		range->pd->users++;
		mr->lkey = mr->rkey = range->key;
	}
	context_unlock(context);
	if (range)
		return mr;
	free(mr);
	return refuse(ENOMEM);
}

int mr_deregister(struct ibv_mr *ibv)
{
	struct context *context = context_lock(ibv->context);

	/* Nothing may touch the memory after this returns. */
	context_settle(context);
	range_remove(range_place(context, ibv->lkey));
	pd_of(ibv->pd)->users--;
	free(ibv);
	context_progress(context);
	context_unlock(context);
	return 0;
}

/* Checks the local keys, and makes each address a pointer. */
int sges_resolve(struct work *work, bool write)
{
	if (work->flags & IBV_SEND_INLINE)
		return 0;
	for (struct ibv_sge *sge = work->sges; sge < work->sges + work->sge_count; sge++) {
		struct range *range = range_find(work->qp->pd, sge->lkey, RANGE_MEMORY);
		int rc = range_check(range, sge->addr, sge->length, write);

		if (rc)
			return rc;
		sge->addr += (uintptr_t)range->addr - range->start;
	}
	return 0;
}

void sges_gather(const struct work *work, uint8_t *to)
{
	for (uint32_t i = 0; i < work->sge_count; i++)
		to = mempcpy(to, (void *)work->sges[i].addr, work->sges[i].length);
}

/* The list has room for @len bytes. */
void sges_scatter(const struct work *work, const void *from, size_t len)
{
	size_t at = 0;

	for (const struct ibv_sge *sge = work->sges; at < len; at += sge++->length)
		memcpy((void *)sge->addr, (const char *)from + at, MIN(sge->length, len - at));
}
