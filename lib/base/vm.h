/* SPDX-License-Identifier: BSD-3-Clause */
/* Zeroed memory that costs nothing until it is touched, for tables sized by a limit. */
#ifndef BASE_VM_H
#define BASE_VM_H

#include <stddef.h>

/* NULL if there is no address space. */
void *vm_alloc(size_t bytes);

/* *@table is NULL or from here; it may move, and is unchanged on -ENOMEM. It never shrinks. */
int vm_grow(void *table, size_t bytes);

void vm_free(void *memory);

#endif
