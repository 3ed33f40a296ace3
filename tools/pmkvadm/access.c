/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands on the access file: principals, their secrets and their rights. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "principals.h"

#define EVERY_RIGHT ((1U << RIGHT_COUNT) - 1)

/* One command's change. */
struct edit {
	struct principals file;
	const char *name;
	cJSON *principal;	 /* NULL if there is none of that name */
	const char *const *args; /* after the name */
	const char *credentials; /* the file that is to get its new secret, or NULL */
};

/* A NULL @item removes the key. */
static void set_member(cJSON *object, const char *key, cJSON *item)
{
	if (!item)
		cJSON_DeleteItemFromObjectCaseSensitive(object, key);
	else if (member(object, key))
		cJSON_ReplaceItemInObjectCaseSensitive(object, key, item);
	else
		cJSON_AddItemToObject(object, key, item);
}

/* These return NULL for a value that they cannot take. */

static cJSON *read_credentials(struct edit *edit, const char *path)
{
	uint8_t bytes[SECRET_DIGITS / 2];
	char digits[SECRET_DIGITS + 1];

	if (getentropy(bytes, sizeof(bytes)))
		return NULL;
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
	edit->credentials = path;
	return must(cJSON_CreateString(digits));
}

static cJSON *read_text(struct edit *edit, const char *text)
{
	return must(cJSON_CreateString(text));
}

static cJSON *read_user(struct edit *edit, const char *text)
{
	uint64_t number;
	bool numbered = option_specs[OPT_EXPECTED_COUNT].parse(text, &number) && number < (uid_t)-1;

	return numbered || getpwnam(text) ? read_text(edit, text) : NULL;
}

static cJSON *read_quota(struct edit *edit, const char *text)
{
	uint64_t bytes, mib;

	if (!option_specs[OPT_SIZE].parse(text, &bytes))
		return NULL;
	mib = howmany(bytes, MIB);
	return must(cJSON_CreateNumber((double)mib));
}

static cJSON *read_count(struct edit *edit, const char *text)
{
	uint64_t count;

	if (!option_specs[OPT_EXPECTED_COUNT].parse(text, &count))
		return NULL;
	return must(cJSON_CreateNumber((double)count));
}

static cJSON *read_switch(struct edit *edit, const char *text)
{
	uint64_t on;

	return option_specs[OPT_ORDERED].parse(text, &on) ? must(cJSON_CreateBool(on != 0)) : NULL;
}

static const struct setting {
	const char *start;
	const char *key; /* in the file */
	cJSON *(*read)(struct edit *edit, const char *text);
	const char *expected;
} settings[] = {
	{ "credentials=", "secret", read_credentials, "a new file, and needs random bytes" },
	{ "user=", "user", read_user, "a user of this host, by name or number" },
	{ "certificate=", "certificate", read_text, "a common name" },
	{ "quota=", "quota_mib", read_quota, "a size up to 2T, such as 64M or 1GiB" },
	{ "connections=", "connections", read_count, "a whole number" },
	{ "map=", "map", read_switch, "on or off" },
};

static enum status apply_setting(struct edit *edit, const char *word)
{
	for (const struct setting *one = settings; one < settings + ARRAY_SIZE(settings); one++) {
		size_t len = strlen(one->start);
		cJSON *item;

		if (strncmp(word, one->start, len) != 0)
			continue;
		item = word[len] ? one->read(edit, word + len) : NULL;
		if (word[len] && !item) {
			complain("%s takes %s, not '%s'", one->start, one->expected, word + len);
			return WRONG_USAGE;
		}
		set_member(edit->principal, one->key, item);
		return DONE;
	}
	/* It is not repeated, in case it is a secret. */
	complain(
		"a setting is credentials=FILE, user=, certificate=, quota=, connections= or map=");
	return WRONG_USAGE;
}

static enum status set(struct edit *edit)
{
	enum status status = DONE;

	for (const char *const *word = edit->args; *word && !status; word++)
		status = apply_setting(edit, *word);
	if (!member(edit->principal, "secret"))
		edit->credentials = NULL;
	return status;
}

static enum status add(struct edit *edit)
{
	enum status status;

	if (edit->principal)
		return complain("'%s' exists already; 'pmkvadm access set' changes it", edit->name);
	edit->principal = must(cJSON_AddObjectToObject(edit->file.all, edit->name));
	status = set(edit);
	if (status || edit->credentials || member(edit->principal, "user") ||
	    member(edit->principal, "certificate"))
		return status;
	complain("no client can be '%s' until it has credentials=, user= or certificate=",
		 edit->name);
	return DONE;
}

static enum status remove_principal(struct edit *edit)
{
	set_member(edit->file.all, edit->name, NULL);
	return DONE;
}

/* The rights are words of their own, or joined by commas. Returns 0 after a complaint. */
static unsigned read_rights(const char *const *words)
{
	cJSON *array = must(cJSON_CreateArray());
	unsigned rights;

	for (; *words; words++) {
		char *copy = must(strdup(*words)), *rest = copy;

		while (rest)
			cJSON_AddItemToArray(array, must(cJSON_CreateString(strsep(&rest, ","))));
		free(copy);
	}
	rights = rights_of(array);
	cJSON_Delete(array);
	if (rights <= EVERY_RIGHT)
		return rights;
	complain("the rights are read, write, invoke, administer and create");
	return 0;
}

static void set_rule(cJSON *principal, const char *pool, unsigned rights)
{
	cJSON *pools =
		member(principal, "pools") ?: must(cJSON_AddObjectToObject(principal, "pools"));
	cJSON *array = rights ? must(cJSON_CreateArray()) : NULL;

	for (unsigned i = 0; i < RIGHT_COUNT; i++) {
		if (rights & 1U << i)
			cJSON_AddItemToArray(array, must(cJSON_CreateString(right_names[i])));
	}
	set_member(pools, pool, array);
}

static enum status grant(struct edit *edit)
{
	const char *pool = edit->args[0];
	unsigned rights = read_rights(edit->args + 1);

	if (!rights)
		return WRONG_USAGE;
	set_rule(edit->principal, pool,
		 rights | rights_of(member(member(edit->principal, "pools"), pool)));
	if (memchr(pool, '*', strlen(pool) - !!*pool))
		complain(
			"only a * at its end stands for other text; the rest of '%s' must match exactly",
			pool);
	/* The last of them is create. */
	if (rights >> (RIGHT_COUNT - 1) && !member(edit->principal, "quota_mib"))
		complain("'%s' can create nothing until 'pmkvadm access set' gives it a quota=",
			 edit->name);
	return DONE;
}

/* Whether every pool that @pattern stands for is one of @rule's. */
static bool covers(const char *rule, const char *pattern)
{
	size_t len = strlen(rule) - 1;

	return rule[len] == '*' && !strncmp(rule, pattern, len);
}

static enum status revoke_rights(struct edit *edit)
{
	const char *pool = edit->args[0];
	const cJSON *pools = member(edit->principal, "pools"), *rule = member(pools, pool);
	unsigned rights = edit->args[1] ? read_rights(edit->args + 1) : EVERY_RIGHT;

	if (!rights)
		return WRONG_USAGE;
	if (!rule)
		return complain("'%s' has no rule for '%s'; 'pmkvadm access list' shows its rules",
				edit->name, pool);
	set_rule(edit->principal, pool, rights_of(rule) & ~rights);
	cJSON_ArrayForEach(rule, pools) {
		if (rights_of(rule) & rights &&
		    (covers(rule->string, pool) || covers(pool, rule->string)))
			complain("'%s' still has some of those rights, by its rule for '%s'",
				 edit->name, rule->string);
	}
	return DONE;
}

static bool same_file(const char *left, const char *right)
{
	struct stat a, b;

	return !stat(left, &a) && !stat(right, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* The credentials come first, so that no secret is in force that no one has. */
static enum status commit(const struct edit *edit)
{
	enum status status;
	cJSON *json;

	if (!edit->credentials)
		return principals_save(&edit->file);
	json = must(cJSON_CreateObject());
	must(cJSON_AddStringToObject(json, "principal", edit->name));
	must(cJSON_AddStringToObject(json, "secret",
				     member(edit->principal, "secret")->valuestring));
	status = write_private(edit->credentials, json);
	cJSON_Delete(json);
	if (status)
		return status;
	if (same_file(edit->credentials, edit->file.path))
		status = complain("the credentials need a file of their own, not the access file");
	status = status ?: principals_save(&edit->file);
	if (status)
		unlink(edit->credentials);
	return status;
}

static enum status change(const struct adm *adm, enum status (*how)(struct edit *edit))
{
	struct edit edit = { .name = adm->args[1], .args = adm->args + 2 };
	enum status status = principals_open(&edit.file, adm->args[0], how == add);

	edit.principal = member(edit.file.all, edit.name);
	if (!status && !edit.principal && how != add) {
		complain("no principal is named '%s'; 'pmkvadm access list' shows them", edit.name);
		status = NOT_FOUND;
	}
	status = status ?: how(&edit) ?: principals_check(&edit.file) ?: commit(&edit);
	principals_close(&edit.file);
	return status;
}

enum status cmd_access_add(struct adm *adm)
{
	return change(adm, add);
}

enum status cmd_access_set(struct adm *adm)
{
	return change(adm, set);
}

enum status cmd_access_remove(struct adm *adm)
{
	return change(adm, remove_principal);
}

enum status cmd_access_grant(struct adm *adm)
{
	return change(adm, grant);
}

enum status cmd_access_revoke(struct adm *adm)
{
	return change(adm, revoke_rights);
}

static void print_principal(const cJSON *principal)
{
	const cJSON *item, *right;

	printf("%s", principal->string);
	cJSON_ArrayForEach(item, principal) {
		if (!strcmp(item->string, "secret"))
			printf("  secret");
		else if (!strcmp(item->string, "quota_mib"))
			printf("  quota=%dM", item->valueint);
		else if (cJSON_IsNumber(item))
			printf("  %s=%d", item->string, item->valueint);
		else if (!cJSON_IsObject(item))
			printf("  %s=%s", item->string,
			       cJSON_GetStringValue(item)
				       ?: cJSON_IsTrue(item) ? "on"
							     : "off");
	}
	putchar('\n');
	cJSON_ArrayForEach(item, member(principal, "pools")) {
		printf("    %s:", item->string);
		cJSON_ArrayForEach(right, item)
			printf(" %s", right->valuestring);
		putchar('\n');
	}
}

static cJSON *describe(const cJSON *principal)
{
	cJSON *item = must(cJSON_Duplicate(principal, true));

	set_member(item, "secret", must(cJSON_CreateBool(member(item, "secret") != NULL)));
	report_text(item, "name", principal->string);
	return item;
}

enum status cmd_access_list(struct adm *adm)
{
	struct principals file;
	enum status status = principals_open(&file, adm->args[0], false);
	uint64_t count = 0;

	for (const cJSON *one = status ? NULL : file.all->child; one; one = one->next) {
		if (adm->text[OPT_JSON])
			list_item(stdout, count++, describe(one));
		else
			print_principal(one);
	}
	if (!status && adm->text[OPT_JSON])
		list_end(stdout, count);
	principals_close(&file);
	return status;
}
