// SPDX-License-Identifier: BSD-3-Clause
/* The topics that this build measures, in the order of the report. */
#include "rows.h"

extern const struct topic store_topic;
extern const struct topic access_topic;
extern const struct topic cdp_topic;
extern const struct topic structures_topic, filters_topic;
extern const struct topic nbd_topic;
extern const struct topic dsa_topic;
extern const struct topic cluster_topic;

/* clang-format off */
static const struct topic *const topics[] = {
	&store_topic,
	&access_topic,
	&cdp_topic,
	&structures_topic,
	&filters_topic,
#ifdef HAVE_NBDKIT
	&nbd_topic,
#endif
#ifdef HAVE_CLUSTER
	&cluster_topic,
#endif
#ifdef HAVE_DSA
	&dsa_topic,
#endif
};
/* clang-format on */

const struct row *row_at(size_t index)
{
	for (size_t i = 0; i < ARRAY_SIZE(topics); i++) {
		if (index < topics[i]->count)
			return &topics[i]->rows[index];
		index -= topics[i]->count;
	}
	return NULL;
}

size_t row_count(void)
{
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(topics); i++)
		count += topics[i]->count;
	return count;
}
