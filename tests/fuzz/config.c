// SPDX-License-Identifier: BSD-3-Clause
/*
 * The daemon's configuration file. A refusal has a message. What is accepted means the same
 * when it is printed and read again, and with a byte-order mark and CRLF.
 */
#include "../../daemon/config.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "../../daemon/plugins.h"
#include "fuzz.h"

#define BOM	   "\xef\xbb\xbf"
#define TEXT_BYTES 16384U

/* Returns the configuration as pmkvd would print it, for free(); or NULL. */
static char *understand(const void *text, size_t len)
{
	struct config config = { 0 };
	struct error err = { "" };
	char *printed = NULL;

	file_store(scratch("config"), text, len);
	if (json_load(scratch("config"), &config.json, &err) || config_build(&config, &err)) {
		require(is_message(err.text, strlen(err.text)));
	} else {
		for (size_t i = 0; i < config.shard_count; i++) {
			struct plugin_config plugins;

			require(config.shards[i].listen_count);
			plugins_read(&config, &config.shards[i], &plugins);
			plugins_free(&plugins);
		}
		printed = cJSON_Print(config.json);
	}
	config_free(&config);
	return printed;
}

static void require_meaning(const void *text, size_t len, const char *meaning)
{
	char *printed = understand(text, len);

	require(printed && !strcmp(printed, meaning));
	free(printed);
}

void fuzz_one(struct input input)
{
	static char saved[2 * TEXT_BYTES + sizeof(BOM)];
	size_t len = MIN(input.left, TEXT_BYTES);
	char *printed = understand(input.at, len), *end = saved;

	if (!printed)
		return;
	require_meaning(printed, strlen(printed), printed);
	if (input.at[0] != (uint8_t)BOM[0])
		end = stpcpy(end, BOM);
	for (size_t i = 0; i < len; i++) {
		if (input.at[i] == '\n')
			*end++ = '\r';
		*end++ = input.at[i];
	}
	require_meaning(saved, end - saved, printed);
	free(printed);
}

void fuzz_setup(void)
{
	static char text[TEXT_BYTES];
	glob_t samples;

	require(!glob(SAMPLES "/*.json", 0, NULL, &samples));
	for (size_t i = 0; i < samples.gl_pathc; i++) {
		size_t len = file_fetch(samples.gl_pathv[i], text, sizeof(text));
		char *printed = understand(text, len);

		require(printed);
		seed_save(text, len);
		seed_save(printed, strlen(printed));
		free(printed);
	}
	globfree(&samples);
}
