/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * export: a pool's keys as files, inside one folder and nowhere else.
 *
 * Each step down is one name, opened from a descriptor without following links. A file is written
 * under a new name and then renamed, so that what an old one is hard-linked to never changes.
 */
#include <bsd/stdlib.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "adm.h"

#define TEMPORARY_PREFIX ".pmkvadm-"

struct exporter {
	int root;
	struct tally done;
	uint64_t failed;
};

/* Returns why @path cannot name a file below a folder, or NULL if it can. */
static const char *path_fault(const char *path, size_t path_len)
{
	if (strlen(path) != path_len)
		return "a path cannot hold a NUL byte";
	if (*path == '/')
		return "it is an absolute path";
	do {
		size_t len = strcspn(path, "/");

		if (len <= 2 && strspn(path, ".") == len)
			return "a part of the path is empty, '.' or '..'";
		if (len > NAME_MAX)
			return "a part of the path is longer than a file name's 255 bytes";
		path += len;
	} while (*path++);
	return NULL;
}

/* Returns a descriptor or -errno. */
static int enter_folder(int parent, const char *name)
{
	const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	int fd = openat(parent, name, flags);

	if (fd < 0 && errno == ENOENT && (!mkdirat(parent, name, 0777) || errno == EEXIST))
		fd = openat(parent, name, flags);
	return fd < 0 ? -errno : fd;
}

/* Makes and opens the folders of *@path, and leaves its last name there. */
static int enter_parents(int root, char **path)
{
	int folder = enter_folder(root, ".");

	while (folder >= 0 && strchr(*path, '/')) {
		int parent = folder;

		folder = enter_folder(parent, strsep(path, "/"));
		close(parent);
	}
	return folder;
}

static int write_and_close(int fd, const char *bytes, size_t len)
{
	int rc = 0;

	for (size_t at = 0; at < len && !rc;) {
		ssize_t written = write(fd, bytes + at, len - at);

		if (written < 0)
			rc = -errno;
		else
			at += (size_t)written;
	}
	return close(fd) && !rc ? -errno : rc;
}

static int replace_file(int folder, const char *name, const struct pmkv_op *get)
{
	char temporary[sizeof(TEMPORARY_PREFIX) + 16];
	mode_t mode = 0666;
	struct stat old;
	int fd;
	int rc;

	if (!fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW)) {
		if (!S_ISREG(old.st_mode))
			return -EISDIR;
		mode = old.st_mode & 0777; /* a private file stays private */
	}
	snprintf(temporary, sizeof(temporary), TEMPORARY_PREFIX "%08x%08x", arc4random(),
		 arc4random());
	fd = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (fd < 0)
		return -errno;
	rc = write_and_close(fd, get->buf, get->value_len);
	if (!rc && renameat(folder, temporary, folder, name))
		rc = -errno;
	if (rc)
		unlinkat(folder, temporary, 0);
	return rc;
}

static int write_path(int root, char *path, const struct pmkv_op *get)
{
	int folder = enter_parents(root, &path);
	sigset_t all;
	sigset_t before;
	int rc;

	if (folder < 0)
		return folder;
	/* Ctrl-C waits for this one file, and so leaves no temporary behind. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	rc = replace_file(folder, path, get);
	sigprocmask(SIG_SETMASK, &before, NULL);
	close(folder);
	return rc;
}

static const char *write_fault(int rc)
{
	if (rc == -ENOTDIR)
		return "a file or a symbolic link is where its path needs a folder";
	if (rc == -EISDIR)
		return "a folder, a symbolic link or a special file has its name";
	return rc ? strerror(-rc) : NULL;
}

static enum status export_key(const struct pmkv_op *get, void *arg)
{
	struct exporter *exporter = arg;
	char *path = must(strndup(get->key, get->key_len));
	const char *fault = path_fault(path, get->key_len);

	if (!fault)
		fault = write_fault(write_path(exporter->root, path, get));
	free(path);
	if (fault) {
		complain_about(get->key, get->key_len, "not exported: %s", fault);
		exporter->failed++;
	} else {
		exporter->done.keys++;
		exporter->done.bytes += get->value_len;
	}
	return DONE;
}

enum status cmd_export(struct adm *adm)
{
	const char *folder = adm->args[1];
	struct exporter exporter = { 0 };
	struct sweep sweep = { .visit = export_key, .arg = &exporter };
	enum status status = check_copy_is_whole(adm);
	cJSON *report;
	int rc;

	if (status)
		return status;
	rc = make_folders(folder);
	if (rc)
		return complain("cannot make the folder '%s': %s", folder, strerror(-rc));
	exporter.root = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (exporter.root < 0)
		return complain("cannot open the folder '%s': %s", folder, strerror(errno));
	status = sweep_pool(adm, &sweep);
	if (!status && syncfs(exporter.root))
		status = complain("cannot sync '%s': %s", folder, strerror(errno));
	close(exporter.root);
	if (status)
		return status;

	exporter.failed += sweep.damaged_keys;
	report = report_begin(adm);
	report_number(report, "keys", exporter.done.keys);
	report_size(report, "bytes", exporter.done.bytes);
	report_number(report, "failed", exporter.failed);
	report_end(report);
	return exporter.failed || sweep.damaged_index ? FAILED : DONE;
}
