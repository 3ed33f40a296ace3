/* SPDX-License-Identifier: BSD-3-Clause */
/* Holds a JSON tree against the tables of keys. */
#ifndef DAEMON_SCHEMA_H
#define DAEMON_SCHEMA_H

#include <sched.h>

#include "json.h"

/* Errors start with the key's path. Stray keys are removed, with a warning. */
int schema_check(cJSON *root, struct error *err);

/* The same for the access file, any of whose values may be a secret: none is quoted. */
int schema_check_access(cJSON *root, struct error *err);

/* "CORE", "FIRST-LAST" and "FIRST:COUNT", joined by commas; or nothing. False if it is not. */
bool core_list_read(const char *at, cpu_set_t *cores);

#endif
