/* SPDX-License-Identifier: BSD-3-Clause */
/* import: a tree of regular files into a pool. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "adm.h"

/*
 * The walk goes by descriptors, so it follows no link even while the tree changes, and is not
 * bound by PATH_MAX as fts(3) and nftw(3) are.
 */
struct importer {
	struct batch batch;
	bool counting; /* a quiet first walk, for the progress bar */
	uint64_t files;
	uint64_t skipped;
	uint64_t failed;
	size_t key_len;
	char key[PMKV_KEY_MAX + 1 + PATH_MAX]; /* the path being visited; one name may overshoot */
};

/* The walk goes on, and the command fails at its end. */
static enum status cannot_import(struct importer *importer, const char *why)
{
	if (importer->counting)
		return DONE;
	importer->failed++;
	if (importer->key_len)
		complain_about(importer->key, importer->key_len, "not imported: %s", why);
	else
		complain("cannot read '%s': %s", importer->batch.adm->args[1], why);
	return DONE;
}

static enum status import_file(struct importer *importer, int folder, const char *name)
{
	/* O_NONBLOCK, in case a FIFO has just taken the file's place. */
	int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	void *value;
	size_t len;
	int rc;

	if (fd < 0)
		return cannot_import(importer, strerror(errno));
	rc = read_value(fd, &value, &len);
	close(fd);
	if (rc)
		return cannot_import(importer, read_value_error(rc));
	return batch_put(&importer->batch, importer->key, importer->key_len, value, len);
}

/* NOLINTBEGIN(misc-no-recursion): the limit on a key bounds the depth. */
static enum status walk(struct importer *importer, int parent, const char *name);

static enum status visit(struct importer *importer, int folder, const struct dirent *entry)
{
	struct stat st = { .st_mode = DTTOIF(entry->d_type) };

	if (importer->key_len > PMKV_KEY_MAX)
		return cannot_import(importer, "the path is longer than a key's 64 KiB");
	if (entry->d_type == DT_UNKNOWN && fstatat(folder, entry->d_name, &st, AT_SYMLINK_NOFOLLOW))
		return cannot_import(importer, strerror(errno));
	if (S_ISDIR(st.st_mode))
		return walk(importer, folder, entry->d_name);
	if (importer->counting) {
		importer->files += S_ISREG(st.st_mode);
		return DONE;
	}
	if (S_ISREG(st.st_mode))
		return import_file(importer, folder, entry->d_name);
	importer->skipped++;
	return DONE;
}

static enum status visit_all(struct importer *importer, DIR *dir)
{
	size_t folder_len = importer->key_len;
	enum status status = DONE;

	while (!status) {
		const struct dirent *entry;
		size_t len;

		errno = 0;
		entry = readdir(dir);
		if (!entry)
			return errno ? cannot_import(importer, strerror(errno)) : DONE;
		if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
			continue;

		if (folder_len)
			importer->key[importer->key_len++] = '/';
		len = strlen(entry->d_name);
		memcpy(importer->key + importer->key_len, entry->d_name, len);
		importer->key_len += len;
		status = visit(importer, dirfd(dir), entry);
		importer->key_len = folder_len;
	}
	return status;
}

static enum status walk(struct importer *importer, int parent, const char *name)
{
	int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	enum status status;
	DIR *dir;

	if (fd < 0)
		return cannot_import(importer, strerror(errno));
	dir = must(fdopendir(fd));
	status = visit_all(importer, dir);
	closedir(dir);
	return status;
}
/* NOLINTEND(misc-no-recursion) */

enum status cmd_import(struct adm *adm)
{
	int root = open(adm->args[1], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct importer importer = { .batch.adm = adm, .counting = true };
	enum status status;
	cJSON *report;

	if (root < 0)
		return complain("cannot open the folder '%s': %s", adm->args[1], strerror(errno));
	if (progress_wanted())
		walk(&importer, root, ".");
	importer.counting = false;

	progress_begin(adm->command->name, importer.files);
	status = walk(&importer, root, ".");
	if (!status)
		status = batch_flush(&importer.batch);
	close(root);
	if (status)
		return complain(
			"the import stopped early; what it stored stays, and it is safe to repeat");

	report = report_begin(adm);
	report_number(report, "keys", importer.batch.done.keys);
	report_size(report, "bytes", importer.batch.done.bytes);
	report_number(report, "skipped", importer.skipped);
	report_number(report, "failed", importer.failed);
	report_end(report);
	return importer.failed ? FAILED : DONE;
}
