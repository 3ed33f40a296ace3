// SPDX-License-Identifier: BSD-3-Clause
#include "base/vm.h"

#include <sys/mman.h>

#include "base/base.h"

/* A mapping's first line holds its length. */
static size_t *mapping_of(void *memory)
{
	return (void *)((char *)memory - LINE_BYTES);
}

static void *memory_of(size_t *mapping, size_t len)
{
	if (mapping == MAP_FAILED)
		return NULL;
	*mapping = len;
	return (char *)mapping + LINE_BYTES;
}

void *vm_alloc(size_t bytes)
{
	size_t len = bytes + LINE_BYTES;

	return memory_of(mmap(NULL, len, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
			 len);
}

int vm_grow(void *table, size_t bytes)
{
	size_t len = bytes + LINE_BYTES;
	void **slot = table;
	void *memory = *slot;

	if (!memory) {
		memory = vm_alloc(bytes);
	} else {
		size_t *old = mapping_of(memory);

		if (len > *old)
			memory = memory_of(mremap(old, *old, len, MREMAP_MAYMOVE), len);
	}
	if (!memory)
		return -ENOMEM;
	*slot = memory;
	return 0;
}

void vm_free(void *memory)
{
	if (memory)
		munmap(mapping_of(memory), *mapping_of(memory));
}
