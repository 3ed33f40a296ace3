/* SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only */
/* The verbs device pmkv0, on a kernel that has InfiniBand. */
#ifndef KMOD_VERBS_H
#define KMOD_VERBS_H

#ifdef PMKV_VERBS
int verbs_register(void);
void verbs_unregister(void);
#else
static inline int verbs_register(void)
{
	return 0;
}

static inline void verbs_unregister(void)
{
}
#endif

#endif
