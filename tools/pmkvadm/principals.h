/* SPDX-License-Identifier: BSD-3-Clause */
/* The access file of pmkv-access(5), held in memory while it is changed. */
#ifndef PMKVADM_PRINCIPALS_H
#define PMKVADM_PRINCIPALS_H

#include "adm.h"

#define SECRET_DIGITS 64
#define RIGHT_COUNT   5

/* A set of rights has bit n for the nth of these. */
extern const char *const right_names[RIGHT_COUNT];

struct principals {
	char *path; /* past any symbolic link */
	int folder; /* locked against other runs */
	cJSON *root;
	cJSON *all; /* root's one member */
};

static inline cJSON *member(const cJSON *object, const char *key)
{
	return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* principals_close() is due, whatever the result. */
enum status principals_open(struct principals *file, const char *path, bool may_create);
void principals_close(struct principals *file);

/* Refuses what pmkvd would, since a daemon keeps its old rules in place of such a file. */
enum status principals_check(const struct principals *file);

/* Replaces the file in one step, and keeps its owner and mode. */
enum status principals_save(const struct principals *file);

/* The set that an array names. Bit RIGHT_COUNT stands for anything that is no right. */
unsigned rights_of(const cJSON *array);

/* Makes a new file that only this user can read. */
enum status write_private(const char *path, const cJSON *json);

#endif
