// SPDX-License-Identifier: BSD-3-Clause
/*
 * structures FILE
 *
 * Prints what the heap, the fixed structures and a small device's region table in FILE hold, and
 * then adds to each. An empty FILE is all of them, empty. As with contents.c, lines never change.
 */
#include <fcntl.h>
#include <pmkv/pds.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compat.h"
#include "media/direct.h"
#include "media/regions.h"

#define PART  ((size_t)65536) /* of the file, for each */
#define PARTS 5U
#define BATCH 40U /* items that a run adds */

static uint8_t *file;

static struct pmkv_region part(size_t index)
{
	return (struct pmkv_region){ sizeof(struct pmkv_region), .data = file + index * PART,
				     .len = PART };
}

static void push(struct pmkv_heap *heap, uint64_t number)
{
	uint64_t *head = pmkv_heap_root(heap), *node, offset;

	MUST(pmkv_tx_begin(heap) ?: pmkv_tx_add(heap, head, sizeof(*head)));
	MUST(pmkv_tx_alloc(heap, 16 + number * 8, &offset));
	node = pmkv_heap_at(heap, offset, 16);
	node[0] = *head;
	node[1] = number;
	*head = offset;
}

/* A list. The file is left with a transaction open, which the next run must roll back. */
static void use_heap(void)
{
	static uint8_t cut_short[PART];
	struct pmkv_heap_info info = { .size = sizeof(info) };
	struct pmkv_region region = part(0);
	struct pmkv_heap *heap;

	MUST(pmkv_heap_open(&region, &heap));
	MUST(pmkv_heap_check(heap, &info));
	printf("heap of %" PRIu64 ":", info.count);
	for (uint64_t *node = pmkv_heap_root(heap); *node; printf(" %" PRIu64, node[1]))
		node = pmkv_heap_at(heap, *node, 16) ?: (errx(1, "a node is lost"), NULL);
	puts("");
	for (uint64_t i = 0; i < 10; i++) {
		push(heap, info.count + i);
		MUST(pmkv_tx_commit(heap));
	}
	push(heap, 99);
	memcpy(cut_short, region.data, PART);
	pmkv_heap_close(heap);
	memcpy(region.data, cut_short, PART);
}

/* It is left full, so that entries lie in each kind of place. */
static void use_table(void)
{
	struct pmkv_table_opts opts = { sizeof(opts), .key_bytes = 8, .value_bytes = 8 };
	struct pmkv_table_info info = { .size = sizeof(info) };
	struct pmkv_region region = part(1);
	uint64_t key, value, sum = 0;
	struct pmkv_table *table;

	region.len = 8192;
	MUST(pmkv_table_open(&region, &opts, &table));
	MUST(pmkv_table_check(table, &info));
	for (key = 0; !pmkv_table_get(table, &key, &value); key++)
		sum = sum * 31 + value;
	printf("table of %" PRIu64 ", %" PRIu64 " in overflow: %" PRIx64 "\n", info.count,
	       info.overflow_count, sum);
	while (key > info.count / 2)
		MUST(pmkv_table_erase(table, &(uint64_t){ --key }));
	while (!pmkv_table_insert(table, &key, &(uint64_t){ key * key }))
		key++;
	MUST(key < info.slots * 3 / 4);
	pmkv_table_close(table);
}

static void use_nameless(void)
{
	struct pmkv_nameless_opts opts = { sizeof(opts), .value_bytes = 3 };
	struct pmkv_region region = part(2);
	struct pmkv_nameless *store;
	uint32_t keys[BATCH];
	uint8_t value[3];

	MUST(pmkv_nameless_open(&region, &opts, &store));
	MUST(pmkv_nameless_check(store));
	printf("nameless:");
	for (uint32_t key = 0; key < 2 * BATCH; key++) {
		if (!pmkv_nameless_get(store, 1, &key, value))
			printf(" %u=%u%u%u", key, value[0], value[1], value[2]);
	}
	puts("");
	MUST(pmkv_nameless_insert(store, BATCH, pattern(0), keys));
	MUST(pmkv_nameless_erase(store, 3, keys + 5));
	pmkv_nameless_close(store);
}

static void use_filter(void)
{
	struct pmkv_filter_opts opts = { sizeof(opts), .key_bytes = 8 };
	struct pmkv_region region = part(3);
	struct pmkv_filter *filter;
	uint64_t key = 0;

	MUST(pmkv_filter_open(&region, &opts, &filter));
	while (key < 9 * BATCH && pmkv_filter_test(filter, 1, &key, NULL))
		key++;
	printf("filter: the first %" PRIu64 "\n", key);
	for (uint64_t end = key + BATCH; key < end; key++)
		MUST(pmkv_filter_add(filter, 1, &key));
	pmkv_filter_close(filter);
}

static int take(struct regions *regions, const char *name, const struct holding *from,
		uint64_t size, struct error *err)
{
	struct holding *plan;

	return regions_plan(regions, name, from, size, &plan, err)
		       ?: regions_publish(regions, plan, err);
}

/* The pool "grown" gains a region each time, since another pool is made behind it. */
static void use_device(bool is_new)
{
	static struct direct direct;
	struct volume volume = { "device", &direct.media,      &direct.poison,	  file + 4 * PART,
				 PART,	   .slot_bytes = 2048, .unit_bytes = 4096 };
	const struct holding *grown = NULL;
	struct holding *holding;
	struct regions regions;
	struct error err;
	char name[32];

	if (direct_init(&direct, &(struct media_ops){ 0 }, false, &err) ||
	    (is_new && volume_format(&volume, false, &err)) ||
	    regions_open(&regions, &volume, 1, &err))
		errx(1, "%s", err.text);
	LIST_FOREACH(holding, &regions.holdings, link) {
		printf("device has %s:", holding->record.name);
		for (uint32_t i = 0; i < holding->record.region_count; i++)
			printf(" %" PRIu64 "+%" PRIu64, holding->regions[i].unit,
			       holding->regions[i].bytes);
		puts("");
		grown = strcmp(holding->record.name, "grown") ? grown : holding;
	}
	sprintf(name, "behind %" PRIu64, grown ? holding_size(grown) : 0);
	if (take(&regions, "grown", grown, (grown ? holding_size(grown) : 0) + 4096, &err) ||
	    take(&regions, name, NULL, 5000, &err))
		errx(1, "%s", err.text);
	regions_close(&regions);
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
	bool is_new = !lseek(fd, 0, SEEK_END);

	if (fd < 0 || ftruncate(fd, PARTS * PART) ||
	    (file = mmap(NULL, PARTS * PART, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) ==
		    MAP_FAILED)
		err(2, "usage: structures FILE");
	use_heap();
	use_table();
	use_nameless();
	use_filter();
	use_device(is_new);
	return 0;
}
