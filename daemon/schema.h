/* SPDX-License-Identifier: BSD-3-Clause */
/* Holds a JSON tree against the tables of keys. */
#ifndef DAEMON_SCHEMA_H
#define DAEMON_SCHEMA_H

#include "json.h"

/* Errors start with the key's path. Stray keys are removed, with a warning. */
int schema_check(cJSON *root, struct error *err);

#endif
