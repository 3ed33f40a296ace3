// SPDX-License-Identifier: BSD-3-Clause
/* What the machine's memory and disk can do, with no store in the way. */
#include <errno.h>
#include <fcntl.h>
#include <libpmem2.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pattern.h"
#include "probe.h"

#define BLOCK_BYTES 4096
#define FILE_BLOCKS 2048

/* As many items as the stage has keys, each the size of its values. */
struct memory {
	uint8_t *items;
	size_t count;
	size_t item_bytes;
	uint8_t *buffer; /* one more item */
	uint64_t random;
	size_t next;
	struct pmem2_map *map;
	pmem2_persist_fn persist;
};

/* libpmem2 hands out its flush for a mapping, but the instructions work on any address. */
int flush_map_open(struct pmem2_map **map)
{
	struct pmem2_config *config = NULL;
	struct pmem2_source *source = NULL;
	int fd = memfd_create("floor", MFD_CLOEXEC), rc = 0;

	if (fd < 0 || ftruncate(fd, (off_t)MIB))
		rc = complain("cannot create a file in memory: %s", strerror(errno));
	else if (pmem2_config_new(&config) || pmem2_source_from_fd(&source, fd) ||
		 pmem2_config_set_required_store_granularity(config,
							     PMEM2_GRANULARITY_CACHE_LINE) ||
		 pmem2_map_new(map, config, source))
		rc = complain("libpmem2 cannot flush cache lines: %s", pmem2_errormsg());
	pmem2_source_delete(&source);
	pmem2_config_delete(&config);
	if (fd >= 0)
		close(fd);
	return rc;
}

static int memory_open(struct fixture *fixture)
{
	struct memory *memory = fixture->state;

	memory->count = fixture->shape.keys;
	memory->item_bytes = fixture->shape.value_size;
	memory->items = region_alloc((memory->count + 1) * memory->item_bytes);
	if (!memory->items)
		return -1;
	/* Not zeros, which a hypervisor may keep in one shared page. */
	pattern_fill((uint64_t *)memory->items, (memory->count + 1) * memory->item_bytes, 1);
	memory->buffer = memory->items + memory->count * memory->item_bytes;
	if (flush_map_open(&memory->map))
		return -1;
	memory->persist = pmem2_get_persist_fn(memory->map);
	return 0;
}

static void memory_close(struct fixture *fixture)
{
	struct memory *memory = fixture->state;

	if (memory->map)
		pmem2_map_delete(&memory->map);
	region_free(memory->items, (memory->count + 1) * memory->item_bytes);
}

const struct subject memory_subject = {
	.state_bytes = sizeof(struct memory),
	.open = memory_open,
	.close = memory_close,
};

static uint64_t *random_item(struct memory *memory)
{
	memory->random = memory->random * PATTERN_STEP + 1;
	return (uint64_t *)(memory->items +
			    ((memory->random >> 32) * memory->count >> 32) * memory->item_bytes);
}

/* Each address depends on the word before, so the reads cannot overlap. */
static int read_line(void *arg)
{
	struct memory *memory = arg;
	uint64_t word = *random_item(memory);

	memory->random += word;
	return 0;
}

/* Each is fenced, yet the CPU may fetch the next line meanwhile. */
static int stream_line(void *arg)
{
	struct memory *memory = arg;
	uint64_t *line = random_item(memory);

	*line = memory->random;
	memory->persist(line, sizeof(*line));
	return 0;
}

/* The time of one alone, which is what a lone put waits for: the next may not start early. */
static int persist_line(void *arg)
{
	stream_line(arg);
#ifdef __x86_64__
	__builtin_ia32_mfence(); /* the compiler's own fence, a locked instruction, lets it */
#else
	atomic_thread_fence(memory_order_seq_cst);
#endif
	return 0;
}

static uint8_t *next_item(struct memory *memory)
{
	memory->next = (memory->next + 1) % memory->count;
	return memory->items + memory->next * memory->item_bytes;
}

static int copy_in(void *arg)
{
	struct memory *memory = arg;

	memcpy(next_item(memory), memory->buffer, memory->item_bytes);
	return 0;
}

static int copy_out(void *arg)
{
	struct memory *memory = arg;

	memcpy(memory->buffer, next_item(memory), memory->item_bytes);
	return 0;
}

int measure_line_read(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_steps(fixture, probe, read_line, fixture->state, figures);
}

int measure_line_persist(struct fixture *fixture, const struct probe *probe,
			 double figures[FIGURES])
{
	return measure_steps(fixture, probe, persist_line, fixture->state, figures);
}

int measure_line_stream(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_steps(fixture, probe, stream_line, fixture->state, figures);
}

int measure_copy_in(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_steps(fixture, probe, copy_in, fixture->state, figures);
}

int measure_copy_out(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_steps(fixture, probe, copy_out, fixture->state, figures);
}

/* A file whose blocks exist already, so that a sync has no metadata to write. */
struct disk {
	int fd;
	uint64_t writes;
};

static int write_block(struct disk *disk)
{
	uint64_t block[BLOCK_BYTES / WORD_BYTES];
	off_t offset = (off_t)(disk->writes++ % FILE_BLOCKS * BLOCK_BYTES);
	ssize_t written;

	pattern_fill(block, sizeof(block), disk->writes);
	written = pwrite(disk->fd, block, sizeof(block), offset);
	if (written != sizeof(block))
		return complain("cannot write to the disk: %s",
				strerror(written < 0 ? errno : ENOSPC));
	return 0;
}

static int sync_block(void *arg)
{
	struct disk *disk = arg;

	if (write_block(disk))
		return -1;
	return fdatasync(disk->fd) ? complain("cannot sync the disk: %s", strerror(errno)) : 0;
}

static int disk_open(struct fixture *fixture)
{
	struct disk *disk = fixture->state;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/blocks", fixture->dir);
	disk->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (disk->fd < 0)
		return complain("cannot create %s: %s", path, strerror(errno));
	while (disk->writes < FILE_BLOCKS)
		if (write_block(disk))
			return -1;
	return sync_block(disk);
}

static void disk_close(struct fixture *fixture)
{
	const struct disk *disk = fixture->state;

	if (disk->fd >= 0)
		close(disk->fd);
}

const struct subject disk_subject = {
	.state_bytes = sizeof(struct disk),
	.open = disk_open,
	.close = disk_close,
};

int measure_sync(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	return measure_steps(fixture, probe, sync_block, fixture->state, figures);
}
