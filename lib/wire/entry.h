/* SPDX-License-Identifier: BSD-3-Clause */
/* A search's results, as a client's or a plugin's visitor sees them. */
#ifndef WIRE_ENTRY_H
#define WIRE_ENTRY_H

#include "wire/wire.h"

/* The caller has checked that the key lies within the page. A cursor is passed over. */
static inline int wire_entry_visit(const struct wire_entry *found, pmkv_visit_fn *visit, void *arg)
{
	struct pmkv_entry entry = {
		.size = sizeof(entry),
		.key = found + 1,
		.key_len = found->key_len,
		.value_len = found->size,
		.version = found->version,
	};

	return found->flags & WIRE_ENTRY_CURSOR ? 0 : visit(&entry, arg);
}

#endif
