// SPDX-License-Identifier: BSD-3-Clause
#include "media/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define STEM_MAX    32
#define HASH_DIGITS 32
#define STEM_CHARS  "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

static void join(struct names *names, const char *hash)
{
	const char *stem = names->stem;

	snprintf(names->image, FILE_NAME_BYTES, "%.32s-%.32s" SUFFIX_IMAGE, stem, hash);
	snprintf(names->partial, FILE_NAME_BYTES, "%.32s-%.32s" SUFFIX_PARTIAL, stem, hash);
	snprintf(names->journal, FILE_NAME_BYTES, "%.32s-%.32s" SUFFIX_JOURNAL, stem, hash);
}

void names_of_pool(struct names *names, const char *pool)
{
	XXH128_hash_t hash = XXH3_128bits(pool, strlen(pool));
	char digits[HASH_DIGITS + 1];

	snprintf(names->stem, sizeof(names->stem), "%.*s", STEM_MAX, pool);
	for (char *at = names->stem; *at; at++) {
		/* No file is hidden, or looks like an option. */
		if (!strchr(STEM_CHARS, *at) || (at == names->stem && strchr("-.", *at)))
			*at = '_';
	}
	snprintf(digits, sizeof(digits), "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
	join(names, digits);
}

bool names_of_file(struct names *names, const char *file, const char *suffix)
{
	const char *dash = strrchr(file, '-');

	if (!dash || dash == file || dash - file > STEM_MAX)
		return false;
	if (strspn(dash + 1, "0123456789abcdef") != HASH_DIGITS ||
	    strcmp(dash + 1 + HASH_DIGITS, suffix) != 0)
		return false;
	snprintf(names->stem, sizeof(names->stem), "%.*s", (int)(dash - file), file);
	join(names, dash + 1);
	return true;
}
