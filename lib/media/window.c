// SPDX-License-Identifier: BSD-3-Clause
#include "media/window.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../../kmod/ioctl.h"

/* The most that is added under the lock, for which the shard's thread may be waiting. */
#define STEP_BYTES GIB

void window_init(struct window *window, uint8_t *base)
{
	*window = (struct window){ .base = base, .fd = -1 };
	pthread_mutex_init(&window->lock, NULL);
}

void window_close(struct window *window)
{
	if (window->fd >= 0)
		close(window->fd);
	pthread_mutex_destroy(&window->lock);
}

/* Gives the module all of the pool up to @size. */
static int add_up_to(struct window *window, uint64_t size)
{
	struct pmkv_window_range range = { (uintptr_t)window->base + window->added,
					   size - window->added };

	if (window->fd < 0)
		window->fd = open(PMKV_KMOD_PATH, O_RDWR | O_CLOEXEC);
	if (window->fd < 0)
		return -errno;
	if (size <= window->added)
		return 0;
	if (ioctl(window->fd, PMKV_WINDOW_ADD, &range))
		return -errno;
	window->added = size;
	return 0;
}

void window_resize(struct window *window, uint64_t size, bool prepare)
{
	for (bool more = true; more;) {
		pthread_mutex_lock(&window->lock);
		more = (prepare || window->fd >= 0) && window->added < size &&
		       !add_up_to(window, MIN(size, window->added + STEP_BYTES));
		if (!more)
			window->size = size;
		pthread_mutex_unlock(&window->lock);
	}
}

int window_share(struct window *window, const char *name, bool writable, struct error *err)
{
	bool opened;
	int rc;

	pthread_mutex_lock(&window->lock);
	rc = add_up_to(window, window->size);
	if (!rc) {
		rc = ioctl(window->fd, PMKV_WINDOW_SHARE,
			   (unsigned long)(writable ? O_RDWR : O_RDONLY));
		rc = rc < 0 ? -errno : rc;
	}
	opened = window->fd >= 0;
	pthread_mutex_unlock(&window->lock);
	if (rc >= 0)
		return rc;

	errno = -rc;
	if (opened || rc == -EMFILE || rc == -ENFILE)
		return failure(err, rc, "pool \"%s\": pmkv.ko cannot share it: %m", name);
	return failure(
		err, -EOPNOTSUPP,
		"pool \"%s\" is on devdax, where sharing it needs the module pmkv.ko, and " PMKV_KMOD_PATH
		" cannot be opened: %m; load the module and give this user access: see pmkv-module(4)",
		name);
}
