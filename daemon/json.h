/* SPDX-License-Identifier: BSD-3-Clause */
/* From a file or an argument to a JSON tree, with errors that name the line. */
#ifndef DAEMON_JSON_H
#define DAEMON_JSON_H

#include <cjson/cJSON.h>

#include "base/base.h"
#include "base/error.h"

/* Whether the argument of --config is JSON itself, and not a file's name. */
bool json_is_inline(const char *source);

/* The caller deletes the tree. Messages do not repeat the file's name. */
int json_load(const char *source, cJSON **out, struct error *err);

static inline cJSON *json_get(const cJSON *object, const char *key)
{
	return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* NULL if the key is absent. */
static inline const char *json_string(const cJSON *object, const char *key)
{
	return cJSON_GetStringValue(json_get(object, key));
}

static inline int json_int(const cJSON *object, const char *key, int absent)
{
	const cJSON *item = json_get(object, key);

	return item ? item->valueint : absent;
}

#endif
