// SPDX-License-Identifier: BSD-3-Clause
/*
 * The pool in this process. All but its heap is read-only, so that a stray store
 * ends the plugin that made it. The shard does not count on that.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ado.h"
#include "base/vm.h"
#include "media/mapping.h"
#include "store/format.h"

uint8_t *pool_base;
_Atomic uint64_t pool_bytes;

static struct mapping map;
static uint8_t *guarded; /* by chunk: it is a segment, and read-only */
static int first_rc = -ENODEV;

static int protect(uint64_t chunk, uint64_t count, bool writable)
{
	return mprotect(pool_base + chunk * CHUNK_BYTES, count * CHUNK_BYTES,
			PROT_READ | (writable ? PROT_WRITE : 0))
		       ? -errno
		       : 0;
}

/* MAP_SYNC is what makes a flush enough on fsdax; nothing else has it, or needs it. */
static int map_range(int fd, uint64_t offset, uint64_t len)
{
	int rc = disk_map(fd, pool_base + offset, len, offset, DISK_MAP_SYNC);

	return rc == -EOPNOTSUPP ? disk_map(fd, pool_base + offset, len, offset, DISK_MAP_SHARED)
				 : rc;
}

/* The mapping keeps the open file alive, and with it the lock that the shard put on it. */
static int grow(int fd, uint64_t size)
{
	uint64_t old_chunks = map.size / CHUNK_BYTES;
	uint64_t chunks = size / CHUNK_BYTES;
	int rc = fd < 0 ? fd : vm_grow(&guarded, chunks);

	if (!rc && !map.base) {
		rc = mapping_reserve(&map, size, DISK_MAP_SHARED) ? 0 : -ENOMEM;
		pool_base = map.base;
	}
	if (!rc)
		rc = size > map.reserved ? -ENOMEM : map_range(fd, map.size, size - map.size);
	if (fd >= 0)
		close(fd);
	if (rc)
		return rc;
	map.size = size;
	pool_bytes = size;

	/* The chunk table moves to the new end, and its old place joins the heap. */
	if (old_chunks)
		rc = protect(old_chunks - table_chunks(old_chunks), table_chunks(old_chunks), true);
	else
		rc = protect(0, 1, false);
	return rc ?: protect(chunks - table_chunks(chunks), table_chunks(chunks), false);
}

static bool is_segment(uint64_t chunk)
{
	uint64_t chunks = map.size / CHUNK_BYTES;
	uint64_t offset = (chunks - table_chunks(chunks)) * CHUNK_BYTES + chunk * sizeof(uint64_t);
	uint64_t word = __atomic_load_n((uint64_t *)(pool_base + offset), __ATOMIC_RELAXED);

	return (word & 0xff) == CHUNK_SEGMENT && word_sound(offset, word);
}

/* The table may be ahead of the layout, but a chunk that a plugin holds is never a segment. */
static int guard_index(uint64_t end)
{
	int rc = 0;

	for (uint64_t chunk = 1; chunk < end && !rc;) {
		bool segment = !guarded[chunk];
		uint64_t first = chunk;

		while (chunk < end && guarded[chunk] != segment && is_segment(chunk) == segment)
			guarded[chunk++] = segment;
		if (chunk > first)
			rc = protect(first, chunk - first, !segment);
		else
			chunk++;
	}
	return rc;
}

/* A failure after the first ends the host, and the next one starts afresh. */
void mapping_update(const struct ado_layout *layout, struct pv_ep *ep)
{
	int rc = layout->pool_bytes > map.size ? grow(pv_take_fd(ep), layout->pool_bytes) : 0;

	rc = rc ?: guard_index(layout->index_end);
	if (first_rc)
		first_rc = rc;
	else if (rc)
		_exit(rc == -ENOMEM ? ADO_EXIT_MEMORY : EXIT_FAILURE);
}

int mapping_result(struct error *err)
{
	return first_rc ? failure(err, first_rc, "cannot map the pool: %s", strerror(-first_rc))
			: 0;
}
