/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A plugin for the tests. Its request is a script: commands, joined by ';', of words.
 * The first that fails ends it, unless it starts with '?': then its errno is a response.
 */
#ifndef TESTS_ADO_PROBE_H
#define TESTS_ADO_PROBE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pmkv/plugin.h>

#include "base/base.h"

#define WORDS_MAX 4

struct run {
	struct pmkv_call *call;
	const struct pmkv_callbacks *ops;
	struct pmkv_value *value; /* that commands work on; NULL for the pool */
	struct pmkv_value opened;
	const char *word[WORDS_MAX];
	uint64_t number[WORDS_MAX]; /* each word, as one */
};

struct command {
	const char *name;
	int (*run)(struct run *run);
};

extern const struct command misdeeds[];

__attribute__((format(printf, 2, 3))) int say(struct run *run, const char *format, ...);

#endif
