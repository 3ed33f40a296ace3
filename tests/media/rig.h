/* SPDX-License-Identifier: BSD-3-Clause */
/* A catalog in a scratch directory, with one pool loaded, for the tests of the media. */
#ifndef TESTS_MEDIA_RIG_H
#define TESTS_MEDIA_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "media/catalog.h"
#include "media/layout.h"
#include "media/names.h"

#define POOL	   "pool"
#define POOL_BYTES (4 * MIB)
#define MARK_AT	   MEDIA_LABEL_BYTES
#define MARK	   "formatted"
#define DATA_AT	   (MEDIA_LABEL_BYTES + 4 * KIB)

enum flavour {
	EMBEDDED,
	SERVED,
	TMPFS,
	FLUSHED,
	ANONYMOUS
};

struct rig {
	enum flavour flavour;
	char root[64];
	char path[96]; /* the store's, under root */
	const char *const *more_paths;
	uint64_t journal_bytes;
	struct catalog *catalog;
	struct media *media;
	struct error err;
	struct error logged; /* the catalog's last line */
	sem_t woken;
};

#define RIG_TEST(test, kind)                                                    \
	{                                                                       \
#test " " #kind, test, rig_setup, rig_teardown, &(enum flavour) \
		{                                                               \
			kind                                                    \
		}                                                               \
	}

int rig_setup(void **state);
int rig_teardown(void **state);

int rig_open(struct rig *rig);
void rig_unload(struct rig *rig);
void rig_close(struct rig *rig);
int rig_create(struct rig *rig, const char *name, uint64_t size);
int rig_load(struct rig *rig, const char *name);
void rig_reload(struct rig *rig);
size_t rig_count(struct rig *rig);

/* Commits, and waits for the outcome. */
int rig_commit(struct rig *rig);
void rig_put(struct rig *rig, uint64_t offset, int byte, size_t len);
void rig_expect(struct rig *rig, uint64_t offset, int byte, size_t len);

/* Leaves POOL as a kill would, with the bytes 1 to @commits in a batch each, and no catalog open.
 */
void rig_kill_after(struct rig *rig, int commits);
void rig_expect_commits(struct rig *rig, int commits);

struct path {
	char text[PATH_MAX];
};

struct path rig_path(const struct rig *rig, const char *file);
struct path rig_file(const struct rig *rig, const char *pool, const char *suffix);
size_t rig_files(const struct rig *rig);

/* Of the contents of all the store's files. */
uint64_t rig_fingerprint(const struct rig *rig);

/* The caller frees the result. */
uint8_t *file_load(struct path path, size_t *len);
void file_patch(struct path path, uint64_t offset, const void *data, size_t len);
void file_flip(struct path path, uint64_t offset);
void file_copy(struct path from, struct path to);

/* Expects @rc, and @words in the rig's last error. */
#define assert_refused(rig, call, rc, words)                                      \
	do {                                                                      \
		assert_int_equal((call), (rc));                                   \
		if (!strstr((rig)->err.text, (words)))                            \
			fail_msg("\"%s\" is not in: %s", words, (rig)->err.text); \
	} while (0)

#endif
