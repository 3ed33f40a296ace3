// SPDX-License-Identifier: BSD-3-Clause
#include "schema.h"

#include <bsd/string.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "keys.h"
#include "log.h"

#define SHOWN_MAX 60  /* bytes of a key or a value that a message quotes */
#define PATH_SIZE 160 /* of a key's path */
#define LIST_SIZE 320 /* of a list of keys or choices */

static bool is_among(const char *text, const char *const *list)
{
	while (*list && strcmp(text, *list))
		list++;
	return *list;
}

static bool is_name(const char *text)
{
	for (const char *at = text; *at; at++) {
		if (iscntrl((unsigned char)*at))
			return false;
	}
	return *text;
}

/* Takes a number, and the spaces around it. Negative if there is none. */
static long take_number(const char **at)
{
	char *end;
	long number;

	*at += strspn(*at, " ");
	if (!isdigit((unsigned char)**at))
		return -1;
	number = strtol(*at, &end, 10);
	*at = end + strspn(end, " ");
	return MIN(number, INT_MAX);
}

bool core_list_read(const char *at, cpu_set_t *cores)
{
	CPU_ZERO(cores);
	if (!*at)
		return true;
	for (;; at++) {
		long first = take_number(&at), last = first;
		char form = *at;

		if (form == '-' || form == ':') {
			at++;
			last = take_number(&at) + (form == ':' ? first - 1 : 0);
		}
		if (first < 0 || last < first || last > CORE_MAX)
			return false;
		for (; first <= last; first++)
			CPU_SET(first, cores);
		if (*at != ',')
			return !*at;
	}
}

static bool is_address(const char *text)
{
	char *end;

	return isdigit((unsigned char)*text) && strtoull(text, &end, 0) <= INT64_MAX && !*end;
}

static bool is_number(const cJSON *item, double max, bool whole)
{
	double number = item->valuedouble;

	return cJSON_IsNumber(item) && number >= 0 && number <= max &&
	       (!whole || number == (double)(uint64_t)number);
}

/* Looks at the item itself, not at its members. */
static bool fits(const cJSON *item, const struct key *key)
{
	const char *text = cJSON_GetStringValue(item);
	cpu_set_t cores;

	switch (key->type) {
	case KEY_TEXT:
		return text;
	case KEY_NAME:
		return text && is_name(text);
	case KEY_CHOICE:
		return text && is_among(text, key->choices);
	case KEY_BOOLEAN:
		return cJSON_IsBool(item);
	case KEY_CORES:
		return text && core_list_read(text, &cores);
	case KEY_INTEGER:
	case KEY_NUMBER:
		return is_number(item, key->max, key->type == KEY_INTEGER);
	case KEY_ADDRESS:
		return text ? is_address(text) : is_number(item, (double)INT64_MAX, true);
	case KEY_ARRAY:
		return cJSON_IsArray(item);
	default:
		return cJSON_IsObject(item);
	}
}

static void list_append(char list[LIST_SIZE], const char *name)
{
	if (*list)
		strlcat(list, ", ", LIST_SIZE);
	strlcat(list, name, LIST_SIZE);
}

static int misfit(const cJSON *item, const struct key *key, const char *path, bool quote,
		  struct error *err)
{
	static const char *const expected[] = {
		[KEY_TEXT] = "a string",
		[KEY_NAME] = "a string, not empty and without control characters",
		[KEY_CHOICE] = "one of ",
		[KEY_BOOLEAN] = "true or false",
		[KEY_CORES] = "a core list in a string, such as \"2,4-7,12:4\"",
		[KEY_INTEGER] = "an integer from 0 to ",
		[KEY_NUMBER] = "a number from 0 to ",
		[KEY_ADDRESS] = "an integer, or a string such as \"0x9000000000\"",
		[KEY_ARRAY] = "an array",
		[KEY_MAP] = "an object",
		[KEY_OBJECT] = "an object",
	};
	char *found = or_exit(cJSON_PrintUnformatted(item));
	char detail[LIST_SIZE] = "";

	if (key->max)
		snprintf(detail, sizeof(detail), "%d", key->max);
	for (const char *const *choice = key->choices; choice && *choice; choice++)
		list_append(detail, *choice);
	error_set(err, "%s: expected %s%s", *path ? path : "the top level", expected[key->type],
		  detail);
	if (quote)
		error_set(err, "%s, not %.*s%s", err->text, SHOWN_MAX, found,
			  strlen(found) > SHOWN_MAX ? "..." : "");
	free(found);
	return -EINVAL;
}

/* Levenshtein's distance, blind to letter case. @known is short and in lower case. */
static size_t distance(const char *typed, const char *known)
{
	size_t row[SHOWN_MAX + 1], len = strnlen(known, SHOWN_MAX);

	for (size_t j = 0; j <= len; j++)
		row[j] = j;
	for (size_t i = 0; i < SHOWN_MAX && typed[i]; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= len; j++) {
			size_t change =
				diagonal + (tolower((unsigned char)typed[i]) != known[j - 1]);

			diagonal = row[j];
			row[j] = MIN(change, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[len];
}

static int unknown(const char *name, const struct key *keys, const char *path, struct error *err)
{
	size_t best = MAX(2, strlen(name) / 3) + 1; /* anything further is no likely slip */
	const char *nearest = NULL;
	char all[LIST_SIZE] = "";

	for (const struct key *key = keys; key->name; key++) {
		size_t apart = distance(name, key->name);

		if (apart < best && apart < strlen(key->name)) {
			best = apart;
			nearest = key->name;
		}
		list_append(all, key->name);
	}
	if (nearest)
		return failure(err, -EINVAL, "%s: unknown key; did you mean \"%s\"?", path,
			       nearest);
	return failure(err, -EINVAL, "%s: unknown key; expected one of %s", path, all);
}

static const struct key *find_key(const struct key *keys, const char *name)
{
	while (keys->name && strcmp(keys->name, name))
		keys++;
	return keys->name ? keys : NULL;
}

static void join_path(char out[PATH_SIZE], const char *path, const char *name)
{
	snprintf(out, PATH_SIZE, "%.80s%s%.*s", path, *path ? "." : "", SHOWN_MAX, name);
}

static int check_required(const cJSON *object, const struct key *keys, const char *path,
			  struct error *err)
{
	char inner[PATH_SIZE];

	for (const struct key *key = keys; key->name; key++) {
		if (key->required && !json_get(object, key->name)) {
			join_path(inner, path, key->name);
			return failure(err, -EINVAL, "%s: missing; this key is required", inner);
		}
	}
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes only as deep as the tables of keys */
static int check(cJSON *item, const struct key *key, const char *path, bool of_config,
		 struct error *err)
{
	int index = 0, rc = 0;

	if (!fits(item, key))
		return misfit(item, key, path, of_config, err);
	if (cJSON_GetArraySize(item) > ITEMS_MAX)
		return failure(err, -E2BIG, "%s: expected at most %d items",
			       *path ? path : "the top level", ITEMS_MAX);

	for (cJSON *member = item->child, *next; member && !rc; member = next) {
		const char *name = member->string; /* NULL in an array */
		char inner[PATH_SIZE];

		next = member->next;
		if (key->type == KEY_ARRAY)
			snprintf(inner, sizeof(inner), "%.80s[%d]", path, index++);
		else
			join_path(inner, path, name);

		if (key->type != KEY_ARRAY && json_get(item, name) != member) {
			rc = failure(err, -EINVAL, "%s: duplicate key; expected it once", inner);
		} else if (key->type != KEY_OBJECT) {
			rc = check(member, key->inner, inner, of_config, err);
		} else if (find_key(key->inner, name)) {
			rc = check(member, find_key(key->inner, name), inner, of_config, err);
		} else if (of_config && is_among(name, stray_keys)) {
			log_line(LOG_WARNING, "%s: ignored; MCAS gives this key no meaning either",
				 inner);
			cJSON_Delete(cJSON_DetachItemViaPointer(item, member));
		} else {
			rc = unknown(name, key->inner, inner, err);
		}
	}
	if (!rc && key->type == KEY_OBJECT)
		rc = check_required(item, key->inner, path, err);
	return rc;
}

int schema_check(cJSON *root, struct error *err)
{
	return check(root, &root_key, "", true, err);
}

int schema_check_access(cJSON *root, struct error *err)
{
	return check(root, &access_key, "", false, err);
}
