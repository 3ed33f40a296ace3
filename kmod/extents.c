// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
#include "extents.h"

#include <linux/bsearch.h>
#include <linux/memremap.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

struct extent {
	unsigned long index; /* of its first page, among all */
	unsigned long pfn;
	unsigned long pages;
	struct dev_pagemap *pgmap;
};

static int make_room(struct extents *extents, size_t more)
{
	struct extent *at = krealloc_array(extents->at, extents->count + more, sizeof(*at),
					   GFP_KERNEL_ACCOUNT | __GFP_NOWARN);

	if (!at)
		return -ENOMEM;
	extents->at = at;
	return 0;
}

/* There is room. It takes over the reference to the device. */
static void append(struct extents *extents, struct extent next)
{
	struct extent *last = extents->count ? &extents->at[extents->count - 1] : NULL;

	next.index = extents->pages;
	extents->pages += next.pages;
	if (last && last->pgmap == next.pgmap && last->pfn + last->pages == next.pfn) {
		last->pages += next.pages;
		put_dev_pagemap(next.pgmap);
	} else {
		extents->at[extents->count++] = next;
	}
}

/*
 * Finds the frames from @addr to the end of its folio. Devdax maps only whole folios, so one page
 * vouches for the rest; and its frames never move, so holding the device is as good as a pin.
 */
static int resolve(unsigned long addr, bool write, struct extent *out)
{
	struct folio *folio;
	struct page *page;
	int rc = get_user_pages_fast(addr, 1, write ? FOLL_WRITE : 0, &page);

	if (rc != 1)
		return rc < 0 ? rc : -EFAULT;
	folio = page_folio(page);
	out->pfn = page_to_pfn(page);
	out->pages = folio_nr_pages(folio) - folio_page_idx(folio, page);
	out->pgmap = get_dev_pagemap(out->pfn, NULL);
	put_page(page);
	if (out->pgmap && out->pgmap->type == MEMORY_DEVICE_GENERIC)
		return 0;
	put_dev_pagemap(out->pgmap);
	return -EOPNOTSUPP;
}

int extents_gather(struct extents *extents, unsigned long addr, unsigned long pages, bool write)
{
	while (pages) {
		struct extent next;
		int rc = fatal_signal_pending(current) ? -EINTR : make_room(extents, 1);

		if (!rc)
			rc = resolve(addr, write, &next);
		if (rc)
			return rc;
		next.pages = min(next.pages, pages);
		append(extents, next);
		addr += next.pages << PAGE_SHIFT;
		pages -= next.pages;
		cond_resched();
	}
	return 0;
}

int extents_join(struct extents *extents, struct extents *more)
{
	int rc = make_room(extents, more->count);

	if (rc)
		return rc;
	for (size_t i = 0; i < more->count; i++)
		append(extents, more->at[i]);
	more->count = 0;
	extents_clear(more);
	return 0;
}

static int compare(const void *key, const void *element)
{
	const struct extent *extent = element;
	const unsigned long *index = key;

	if (*index < extent->index)
		return -1;
	return *index - extent->index >= extent->pages;
}

bool extents_find(const struct extents *extents, unsigned long index, unsigned long *pfn)
{
	const struct extent *extent =
		bsearch(&index, extents->at, extents->count, sizeof(*extent), compare);

	if (extent)
		*pfn = extent->pfn + (index - extent->index);
	return extent != NULL;
}

void extents_clear(struct extents *extents)
{
	for (size_t i = 0; i < extents->count; i++)
		put_dev_pagemap(extents->at[i].pgmap);
	kfree(extents->at);
	*extents = (struct extents){};
}
