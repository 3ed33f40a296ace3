// SPDX-License-Identifier: BSD-3-Clause
/* Memory for direct transfers: allocated, registered or imported. It outlasts a reconnection. */
#include <fcntl.h>
#include <unistd.h>

#include "client/internal.h"
#include "media/ram.h"

struct memory *memory_find(struct pmkv_conn *conn, const void *addr, size_t len)
{
	uintptr_t start = (uintptr_t)addr;

	for (uint32_t i = 0; i < conn->memory_end; i++) {
		const struct pv_memory *range = &conn->memories[i].range;

		if (range->len && start < (uintptr_t)range->addr + range->len &&
		    (uintptr_t)range->addr < start + len)
			return &conn->memories[i];
	}
	return NULL;
}

bool memory_holds(const struct memory *memory, const void *addr, size_t len)
{
	uintptr_t offset = (uintptr_t)addr - (uintptr_t)memory->range.addr;

	return offset <= memory->range.len && len <= memory->range.len - offset;
}

static int share(struct pmkv_conn *conn, const struct memory *memory, bool shared)
{
	struct wire_request request = {
		.opcode = WIRE_SHARE,
		.expected = (uint64_t)(memory - conn->memories),
		.arg = shared,
	};
	int rc = shared ? pv_send_fd(conn->ep, memory->file.fd) : 0;

	if (rc)
		return failure(&conn->err, rc, "cannot share memory with %s: %s", conn->uri,
			       strerror(-rc));
	return conn_ask(conn, NULL, &request, NULL, NULL, &(struct waiter){ 0 });
}

bool memory_is_shared(const struct pmkv_conn *conn, const struct memory *memory)
{
	return memory->file.addr && pv_passes_fds(conn->ep);
}

static int memory_attach(struct pmkv_conn *conn, const struct memory *memory)
{
	if (memory_is_shared(conn, memory))
		return share(conn, memory, true);
	return pv_attach(conn->ep, &memory->range, &conn->err);
}

int memories_attach(struct pmkv_conn *conn)
{
	int rc = 0;

	for (uint32_t i = 0; i < conn->memory_end && !rc; i++) {
		if (conn->memories[i].range.len)
			rc = memory_attach(conn, &conn->memories[i]);
	}
	return rc;
}

/* A shard that has not yet noticed the end of the connection then stores nothing from them. */
void memories_disown(struct pmkv_conn *conn)
{
	for (uint32_t i = 0; i < conn->memory_end; i++) {
		/* Ordered before the caller's next use of the bytes. */
		if (conn->memories[i].file.addr)
			atomic_fetch_add((_Atomic uint64_t *)conn->memories[i].file.addr, 1);
	}
}

static void memory_free(struct memory *memory)
{
	shared_free(&memory->file);
	if (memory->range.foreign)
		close(memory->range.dmabuf_fd);
	*memory = (struct memory){ 0 };
}

void memories_free(struct pmkv_conn *conn)
{
	for (uint32_t i = 0; i < conn->memory_end; i++)
		memory_free(&conn->memories[i]);
}

/* Finds a free place for memory of @len bytes, which is at @addr unless that is NULL. */
static int memory_begin(struct pmkv_conn *conn, const void *addr, size_t len, bool whole,
			struct memory **out)
{
	uint32_t i = 0;
	int rc = conn_ready(conn);

	if (rc)
		return rc;
	if (!whole || !len || len > PTRDIFF_MAX || (uintptr_t)addr + len < len)
		return failure(
			&conn->err, -EINVAL,
			"memory for transfers needs an address, and a length of 1 or more that an address space can hold");
	if (addr && memory_find(conn, addr, len))
		return failure(&conn->err, -EEXIST,
			       "the memory overlaps some that is registered; release that first");
	while (i < PMKV_MEMORIES_MAX && conn->memories[i].range.len)
		i++;
	if (i == PMKV_MEMORIES_MAX)
		return failure(
			&conn->err, -EMFILE,
			"the connection has %u pieces of memory for transfers; use fewer and larger ones",
			PMKV_MEMORIES_MAX);
	conn->memory_end = MAX(conn->memory_end, i + 1);
	*out = &conn->memories[i];
	return 0;
}

static int memory_finish(struct pmkv_conn *conn, struct memory *memory, struct pv_memory range)
{
	int rc;

	memory->range = range;
	rc = memory_attach(conn, memory);
	if (rc)
		memory_free(memory);
	return rc;
}

int pmkv_memory_alloc(struct pmkv_conn *conn, size_t len, void **addr)
{
	struct memory *memory;
	void *start;
	int rc = memory_begin(conn, NULL, len, addr, &memory);

	if (rc)
		return rc;
	rc = len > ram_available() ? -ENOMEM
				   : shared_create(&memory->file, "pmkv-memory",
						   WIRE_SHARED_HEAD_BYTES + len, true);
	if (rc)
		return failure(&conn->err, rc, "cannot allocate %zu bytes: %s", len, strerror(-rc));
	start = (uint8_t *)memory->file.addr + WIRE_SHARED_HEAD_BYTES;
	rc = memory_finish(conn, memory, (struct pv_memory){ .addr = start, .len = len });
	if (!rc)
		*addr = start;
	return rc;
}

int pmkv_memory_register(struct pmkv_conn *conn, void *addr, size_t len)
{
	struct memory *memory;

	return memory_begin(conn, addr, len, addr, &memory)
		       ?: memory_finish(conn, memory,
					(struct pv_memory){ .addr = addr, .len = len });
}

int pmkv_memory_import(struct pmkv_conn *conn, void *addr, size_t len, int fd, uint64_t offset)
{
	struct pv_memory range = {
		.addr = addr, .len = len, .foreign = true, .dmabuf_offset = offset
	};
	struct memory *memory;
	int rc = memory_begin(conn, addr, len, addr, &memory);

	if (rc)
		return rc;
	if (((uintptr_t)addr - offset) % (uint64_t)getpagesize())
		return failure(
			&conn->err, -EINVAL,
			"the address and the offset must lie alike within their pages; give the offset of that very address in the dma-buf");
	range.dmabuf_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (range.dmabuf_fd < 0)
		return failure(&conn->err, -errno, "cannot use descriptor %d as a dma-buf: %m", fd);
	return memory_finish(conn, memory, range);
}

int pmkv_memory_release(struct pmkv_conn *conn, void *addr)
{
	struct memory *memory;
	int rc = conn_check(conn);

	if (rc)
		return rc;
	memory = memory_find(conn, addr, 1);
	if (!memory || memory->range.addr != addr)
		return failure(&conn->err, -ENOENT, "no memory for transfers starts at %p", addr);
	for (uint32_t i = 0; i < conn->calls_touched; i++) {
		const struct call *call = &conn->calls[i];

		if (call->state != CALL_FREE && call->op && op_memory(conn, call->op) == memory)
			return failure(
				&conn->err, -EBUSY,
				"an operation in flight uses the memory; collect it with pmkv_poll() first");
	}
	/* If that fails, the connection is lost, and the shard's mapping with it. */
	if (conn->ep && memory_is_shared(conn, memory))
		share(conn, memory, false);
	else if (conn->ep)
		pv_detach(conn->ep, &memory->range);
	memory_free(memory);
	return 0;
}
