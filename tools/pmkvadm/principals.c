/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading, checking and replacing the access file. No message quotes a secret. */
#include "principals.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wctype.h>

#define FILE_BYTES_MAX MIB
#define ITEMS_MAX      256
#define NAME_BYTES_MAX 64
#define DIGITS	       "0123456789"
#define NAME_CHARS     "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz._@-" DIGITS

const char *const right_names[RIGHT_COUNT] = { "read", "write", "invoke", "administer", "create" };

unsigned rights_of(const cJSON *array)
{
	unsigned rights = 0;
	const cJSON *item;

	cJSON_ArrayForEach(item, array) {
		unsigned i = 0;

		while (i < RIGHT_COUNT &&
		       strcmp(cJSON_GetStringValue(item) ?: "", right_names[i]) != 0)
			i++;
		rights |= 1U << i;
	}
	return rights;
}

/* UTF-8 with no control character, and not empty. */
static bool is_plain(const char *text, size_t len_max)
{
	size_t len = text ? strlen(text) : 0;
	wchar_t code;

	if (!len || len > len_max || !is_text(text, len))
		return false;
	while (*text) {
		text += mbtowc(&code, text, MB_LEN_MAX);
		if (code <= UCHAR_MAX && iswcntrl((wint_t)code))
			return false;
	}
	return true;
}

/* An object of no more members than pmkvd takes, each with a key of its own. */
static bool is_table(const cJSON *object)
{
	const cJSON *item;

	if (!cJSON_IsObject(object) || cJSON_GetArraySize(object) > ITEMS_MAX)
		return false;
	cJSON_ArrayForEach(item, object) {
		if (member(object, item->string) != item)
			return false;
	}
	return true;
}

static int is_secret(const cJSON *item)
{
	const char *text = cJSON_GetStringValue(item) ?: "";

	return strspn(text, DIGITS "abcdefABCDEF") == SECRET_DIGITS && !text[SECRET_DIGITS];
}

static int is_user(const cJSON *item)
{
	return is_plain(cJSON_GetStringValue(item), FILE_BYTES_MAX);
}

static int is_common_name(const cJSON *item)
{
	return is_plain(cJSON_GetStringValue(item), NAME_BYTES_MAX);
}

static int is_count(const cJSON *item)
{
	return cJSON_IsNumber(item) && item->valueint >= 0 && item->valueint == item->valuedouble;
}

static int are_rules(const cJSON *pools)
{
	const cJSON *rule;

	if (!is_table(pools))
		return false;
	cJSON_ArrayForEach(rule, pools) {
		const char *star = strrchr(rule->string, '*');

		if (!is_plain(rule->string, PMKV_NAME_MAX + (star && !star[1])) ||
		    strchr(rule->string, '/') || !cJSON_IsArray(rule) ||
		    cJSON_GetArraySize(rule) > ITEMS_MAX || rights_of(rule) >> RIGHT_COUNT)
			return false;
	}
	return true;
}

static const struct field {
	const char *key;
	int (*fits)(const cJSON *item);
	const char *expected;
} fields[] = {
	{ "secret", is_secret, "64 hexadecimal digits" },
	{ "user", is_user, "a user's name or number, in a string" },
	{ "certificate", is_common_name, "a common name of at most 64 bytes" },
	{ "pools", are_rules,
	  "at most 256 names of pools (1 to 255 bytes of text with no '/'), each with an array of \"read\", \"write\", \"invoke\", \"administer\" and \"create\"" },
	{ "quota_mib", is_count, "a whole number below 2^31" },
	{ "connections", is_count, "a whole number below 2^31" },
	{ "map", cJSON_IsBool, "true or false" },
};

static enum status check_fields(const char *path, const cJSON *principal)
{
	int known = 0;

	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++) {
		const cJSON *item = member(principal, field->key);

		if (item && !field->fits(item))
			return complain("%s: principals.%s.%s: expected %s", path,
					principal->string, field->key, field->expected);
		known += item != NULL;
	}
	if (cJSON_IsObject(principal) && known == cJSON_GetArraySize(principal))
		return DONE;
	return complain("%s: principals.%s: expected an object with the keys of pmkv-access(5)",
			path, principal->string);
}

/* Negative if it names no user of this host. */
static long user_of(const cJSON *principal)
{
	const char *text = cJSON_GetStringValue(member(principal, "user"));
	const struct passwd *entry = text ? getpwnam(text) : NULL;

	if (entry)
		return entry->pw_uid;
	return text && !text[strspn(text, DIGITS)] ? strtol(text, NULL, 10) : -1;
}

enum status principals_check(const struct principals *file)
{
	const cJSON *principal;
	long users[ITEMS_MAX];
	size_t count = 0;

	if (!is_table(file->all) || cJSON_GetArraySize(file->root) != 1)
		return complain(
			"%s: expected only \"principals\", with at most %d of them, each named once",
			file->path, ITEMS_MAX);
	cJSON_ArrayForEach(principal, file->all) {
		const char *name = principal->string;
		const cJSON *other = file->all->child;

		if (!is_plain(name, NAME_BYTES_MAX) || name[strspn(name, NAME_CHARS)])
			return complain(
				"%s: a principal's name has 1 to %d letters, digits and ._@-",
				file->path, NAME_BYTES_MAX);
		if (check_fields(file->path, principal))
			return FAILED;
		users[count] = user_of(principal);
		for (size_t i = 0; i < count; i++, other = other->next) {
			if ((users[i] >= 0 && users[i] == users[count]) ||
			    cJSON_Compare(member(other, "certificate"),
					  member(principal, "certificate"), true))
				return complain(
					"%s: '%s' and '%s' cannot have the same user or certificate",
					file->path, other->string, name);
		}
		count++;
	}
	return DONE;
}

static enum status parse(struct principals *file, FILE *in)
{
	char *text = must(calloc(1, FILE_BYTES_MAX + 2));
	size_t len = fread(text, 1, FILE_BYTES_MAX + 1, in);
	enum status status = DONE;

	if (ferror(in))
		status = complain("cannot read %s: %m", file->path);
	else if (len > FILE_BYTES_MAX)
		status = complain("%s is larger than the limit of 1 MiB", file->path);
	else if (!is_text(text, len) || !(file->root = cJSON_ParseWithOpts(text, NULL, true)))
		status = complain("%s is not JSON in UTF-8; pmkvd --check names the line",
				  file->path);
	free(text);
	return status;
}

static enum status read_file(struct principals *file, bool may_create)
{
	FILE *in = fopen(file->path, "re");
	enum status status;
	struct stat st;

	if (!in && errno == ENOENT && may_create) {
		file->root = must(cJSON_Parse("{ \"principals\": {} }"));
		return DONE;
	}
	if (!in)
		return complain("cannot open %s: %m", file->path);
	if (!fstat(fileno(in), &st) && S_ISREG(st.st_mode) && st.st_mode & (S_IWGRP | S_IRWXO))
		status = complain("%s is open to other users; run chmod 600 on it", file->path);
	else
		status = parse(file, in);
	fclose(in);
	return status;
}

enum status principals_open(struct principals *file, const char *path, bool may_create)
{
	char *copy;

	*file = (struct principals){ .path = realpath(path, NULL) ?: must(strdup(path)) };
	copy = must(strdup(file->path));
	file->folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	free(copy);
	if (file->folder < 0 || flock(file->folder, LOCK_EX))
		return complain("cannot open the folder of %s: %m", path);
	if (read_file(file, may_create))
		return FAILED;
	file->all = member(file->root, "principals");
	return principals_check(file);
}

void principals_close(struct principals *file)
{
	if (file->folder >= 0)
		close(file->folder);
	cJSON_Delete(file->root);
	free(file->path);
}

/* Closes @fd. If it returns false, errno says why. */
static bool write_json(int fd, const cJSON *json)
{
	char *text = must(cJSON_Print(json));
	bool fits = strlen(text) < FILE_BYTES_MAX;
	bool written = fits && dprintf(fd, "%s\n", text) > 0 && !fsync(fd);
	int error = fits ? errno : EFBIG;

	close(fd);
	cJSON_free(text);
	errno = error;
	return written;
}

enum status write_private(const char *path, const cJSON *json)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);

	if (fd < 0)
		return complain("cannot create %s: %m; name a new file", path);
	if (write_json(fd, json))
		return DONE;
	complain("cannot write %s: %m", path);
	unlink(path);
	return FAILED;
}

/* The daemon's user must still be able to read what root has changed. */
static bool inherit(int fd, const char *path)
{
	struct stat old;

	if (stat(path, &old))
		return errno == ENOENT;
	return !fchown(fd, old.st_uid, old.st_gid) && !fchmod(fd, old.st_mode & ACCESSPERMS);
}

enum status principals_save(const struct principals *file)
{
	enum status status = DONE;
	char *draft;
	int fd;

	draft = must(asprintf(&draft, "%s.XXXXXX", file->path) < 0 ? NULL : draft);
	fd = mkostemp(draft, O_CLOEXEC);
	if (fd < 0 || !inherit(fd, file->path) || !write_json(dup(fd), file->root) ||
	    rename(draft, file->path) || fsync(file->folder))
		status = complain("cannot replace %s: %m", file->path);
	if (status && fd >= 0)
		unlink(draft);
	if (fd >= 0)
		close(fd);
	free(draft);
	return status;
}
