// SPDX-License-Identifier: BSD-3-Clause
#include "sim_pmem.h"

#include <string.h>

#include "alloc.h"

#define WORD_BYTES   sizeof(uint64_t)
#define PAGE_BYTES   (4 * KIB)
#define PAGE_WORDS   (PAGE_BYTES / WORD_BYTES)
#define HEADER_PAGES 16U /* in a shape, these are told apart; later ones are all alike */

struct word {
	uint64_t index;
	uint64_t value;
};

struct sim_pmem {
	struct media media;
	uint64_t max_bytes;
	uint64_t *live;
	uint64_t *certain;		/* NULL unless watched */
	ARRAY_OF(struct word) flushed;	/* since the last fence, in order */
	ARRAY_OF(struct word) inflight; /* the values that may or may not have arrived */
	bool in_hook;
	bool surveyed; /* inflight is up to date */
	uint64_t shape;
	sim_pmem_hook *hook;
	void *arg;
};

static struct sim_pmem *pmem_of(struct media *media)
{
	return container_of(media, struct sim_pmem, media);
}

static uint64_t flush_shape(uint64_t offset, size_t len)
{
	unsigned size_class = (len > WORD_BYTES) + (len > LINE_BYTES) + (len >= BLOCK_BYTES);

	if (offset / PAGE_BYTES < HEADER_PAGES)
		return UINT64_C(1) << (offset / PAGE_BYTES * 2 + (len > WORD_BYTES));
	return UINT64_C(1) << (HEADER_PAGES * 2 + size_class);
}

static void pmem_flush(struct media *media, const void *addr, size_t len)
{
	struct sim_pmem *pmem = pmem_of(media);
	uint64_t offset = (uintptr_t)addr - (uintptr_t)media->base;

	assert(offset >= MEDIA_LABEL_BYTES && offset <= media->size && len <= media->size - offset);
	if (!pmem->certain || !len)
		return;
	for (uint64_t i = offset / WORD_BYTES; i * WORD_BYTES < offset + len; i++)
		*array_add(&pmem->flushed) = (struct word){ i, pmem->live[i] };
	pmem->shape |= flush_shape(offset, len);
}

static void pmem_copy(struct media *media, void *addr, const void *src, size_t len)
{
	if (len)
		memcpy(addr, src, len);
	pmem_flush(media, addr, len);
}

static void pmem_fence(struct media *media)
{
	struct sim_pmem *pmem = pmem_of(media);

	if (!pmem->certain)
		return;
	pmem->in_hook = true;
	pmem->hook(pmem->arg, pmem->shape);
	pmem->in_hook = false;
	pmem->surveyed = false;

	for (size_t i = 0; i < pmem->flushed.count; i++)
		pmem->certain[pmem->flushed.at[i].index] = pmem->flushed.at[i].value;
	pmem->flushed.count = 0;
	pmem->shape = 0;
}

/* A commit adds nothing to the fences before it. */
static uint64_t pmem_commit(struct media *media)
{
	return 0;
}

static int pmem_reached(struct media *media, uint64_t ticket, struct error *err)
{
	return 0;
}

static bool pmem_congested(struct media *media)
{
	return false;
}

static int pmem_extend(struct media *media, uint64_t size, struct error *err)
{
	struct sim_pmem *pmem = pmem_of(media);

	assert(size >= media->size && size <= pmem->max_bytes);
	memset(media->base + media->size, 0, size - media->size);
	if (pmem->certain)
		memset(pmem->certain + media->size / WORD_BYTES, 0, size - media->size);
	media->size = size;
	return 0;
}

static void pmem_close(struct media *media)
{
	struct sim_pmem *pmem = pmem_of(media);

	free(pmem->inflight.at);
	free(pmem->flushed.at);
	free(pmem->certain);
	free(pmem->live);
	free(pmem);
}

static const struct media_ops pmem_ops = {
	.flush = pmem_flush,
	.copy = pmem_copy,
	.fence = pmem_fence,
	.commit = pmem_commit,
	.reached = pmem_reached,
	.congested = pmem_congested,
	.extend = pmem_extend,
	.close = pmem_close,
};

struct media *sim_pmem_create(uint64_t size, uint64_t max_bytes)
{
	struct sim_pmem *pmem = must(calloc(1, sizeof(*pmem)));

	pmem->live = must(aligned_alloc(PAGE_BYTES, max_bytes));
	pmem->max_bytes = max_bytes;
	pmem->media.ops = &pmem_ops;
	pmem->media.base = (uint8_t *)pmem->live;
	pmem_extend(&pmem->media, size, NULL);
	return &pmem->media;
}

void sim_pmem_watch(struct media *media, sim_pmem_hook *hook, void *arg)
{
	struct sim_pmem *pmem = pmem_of(media);

	assert(!pmem->certain);
	pmem->certain = must(malloc(pmem->max_bytes));
	memcpy(pmem->certain, pmem->live, media->size);
	pmem->hook = hook;
	pmem->arg = arg;
}

/* Lists the values in flight. Of two for one word, the later comes later. */
static void survey(struct sim_pmem *pmem)
{
	const uint64_t *live = pmem->live;
	const uint64_t *certain = pmem->certain;

	pmem->inflight.count = 0;
	for (size_t i = 0; i < pmem->flushed.count; i++) {
		struct word word = pmem->flushed.at[i];

		if (word.value == live[word.index] || word.value == certain[word.index])
			continue;
		*array_add(&pmem->inflight) = word;
		/* A word that has been changed back escapes the comparison below. */
		if (live[word.index] == certain[word.index])
			*array_add(&pmem->inflight) = (struct word){ word.index, live[word.index] };
	}
	for (uint64_t page = 0; page < pmem->media.size / WORD_BYTES; page += PAGE_WORDS) {
		if (memcmp(live + page, certain + page, PAGE_BYTES) == 0)
			continue;
		for (uint64_t i = page; i < page + PAGE_WORDS; i++) {
			if (live[i] != certain[i])
				*array_add(&pmem->inflight) = (struct word){ i, live[i] };
		}
	}
	pmem->surveyed = pmem->in_hook;
}

struct media *sim_pmem_cut(struct media *media, struct rng *rng, const char **arrived)
{
	struct sim_pmem *pmem = pmem_of(media);
	struct sim_pmem *image = pmem_of(sim_pmem_create(0, pmem->max_bytes));
	const struct word *words;
	struct loss loss;
	size_t count;

	if (!pmem->surveyed)
		survey(pmem);
	words = pmem->inflight.at;
	count = pmem->inflight.count;
	loss = loss_choose(rng, count ? words[rng_below(rng, count)].index : 0);

	image->media.size = media->size;
	memcpy(image->live, pmem->certain, media->size);
	for (size_t i = 0; i < count; i++) {
		if (loss_arrives(&loss, words[i].index))
			image->live[words[i].index] = words[i].value;
	}
	*arrived = loss_name(&loss);
	return &image->media;
}

struct media *sim_pmem_inherit(struct media *media, sim_pmem_hook *hook, void *arg)
{
	struct sim_pmem *pmem = pmem_of(media);
	struct media *heir = sim_pmem_create(0, pmem->max_bytes);

	sim_pmem_watch(heir, hook, arg);
	memcpy(heir->base, pmem->live, media->size);
	memcpy(pmem_of(heir)->certain, pmem->certain, media->size);
	heir->size = media->size;
	heir->inherited = true;
	return heir;
}
