/* SPDX-License-Identifier: BSD-3-Clause */
/* Local files and folders. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "adm.h"

#define GROWTH_MIN_BYTES 4096

/* The size is only a hint: pipes and the files of /proc have none, and files change. */
static int read_to_end(int fd, size_t size_hint, void **value, size_t *len)
{
	size_t wanted = size_hint + 1; /* one more, in which to see the end */
	size_t room = 0;

	while (*len <= PMKV_VALUE_MAX) {
		ssize_t got;

		if (*len == room) {
			void *grown = realloc(*value, wanted);

			if (!grown)
				return -ENOMEM;
			*value = grown;
			room = wanted;
			wanted = MIN(2 * room + GROWTH_MIN_BYTES, (size_t)PMKV_VALUE_MAX + 1);
		}
		got = read(fd, (char *)*value + *len, room - *len);
		if (got <= 0)
			return got ? -errno : 0;
		*len += (size_t)got;
	}
	return -EFBIG;
}

int read_value(int fd, void **value, size_t *len)
{
	struct stat st;
	int rc;

	*value = NULL;
	*len = 0;
	if (fstat(fd, &st))
		return -errno;
	if (st.st_size > PMKV_VALUE_MAX)
		return -EFBIG;
	rc = read_to_end(fd, (size_t)st.st_size, value, len);
	if (rc) {
		free(*value);
		*value = NULL;
	}
	return rc;
}

const char *read_value_error(int rc)
{
	return rc == -EFBIG ? "a value holds at most 2 GiB; split it" : strerror(-rc);
}

int make_folders(const char *path)
{
	char *prefix = must(strdup(path));
	size_t len = 0;
	int rc = 0;

	while (!rc && path[len]) {
		len += strspn(path + len, "/");
		len += strcspn(path + len, "/");
		prefix[len] = '\0';
		if (mkdir(prefix, 0777) && errno != EEXIST)
			rc = -errno;
		prefix[len] = path[len];
	}
	free(prefix);
	return rc;
}
