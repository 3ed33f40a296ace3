// SPDX-License-Identifier: BSD-3-Clause
/* pmkv.ko in the guest, on /dev/dax0.0: alone, and behind a pool. The argument is the module. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "../../kmod/ioctl.h"
#include "media/device.h"
#include "rig.h"

#define DEVICE	     "/dev/dax0.0"
#define DEVICE_BYTES (8 * MIB)
#define PAGE	     (4 * KIB)
#define RW	     (PROT_READ | PROT_WRITE)
#define FAULTS	     (-1)
#define RACES	     30

/* The window is page LOW of the device, after two pages that straddle a huge page's end. */
#define HIGH	     (4 * MIB - PAGE)
#define LOW	     (5 * PAGE)
#define WINDOW_BYTES (3 * PAGE)

#define assert_fails(call, error)                 \
	do {                                      \
		assert_int_equal((call), -1);     \
		assert_int_equal(errno, (error)); \
	} while (0)

static const char *module;
static uint8_t *device;
static _Thread_local sigjmp_buf escape;

static void on_fault(int signo)
{
	siglongjmp(escape, 1);
}

static int peek(const volatile uint8_t *addr)
{
	signal(SIGBUS, on_fault);
	return sigsetjmp(escape, 1) ? FAULTS : *addr;
}

static uint8_t *map(int fd, size_t len, int prot, off_t offset)
{
	return mmap(NULL, len, prot, MAP_SHARED, fd, offset);
}

static int add(int owner, const void *addr, uint64_t len)
{
	return ioctl(owner, PMKV_WINDOW_ADD, &(struct pmkv_window_range){ (uintptr_t)addr, len });
}

static int share(int owner, unsigned long mode)
{
	return ioctl(owner, PMKV_WINDOW_SHARE, mode);
}

static off_t size_of(int fd)
{
	struct stat st;

	assert_int_equal(fstat(fd, &st), 0);
	return st.st_size;
}

static int open_window(void)
{
	int owner = open(PMKV_KMOD_PATH, O_RDWR);

	if (!device) {
		device = map(open(DEVICE, O_RDWR), DEVICE_BYTES, RW, 0);
		memset(device, 0xee, DEVICE_BYTES);
	}
	device[HIGH] = 1;
	device[HIGH + PAGE] = 2;
	device[LOW] = 3;
	assert_int_equal(add(owner, device + HIGH, 2 * PAGE), 0);
	assert_int_equal(add(owner, device + LOW, PAGE), 0);
	return owner;
}

/* The first case: it loads the module. */
static void a_pool_is_shared_once_the_module_is_there(void **state)
{
	struct rig *rig = &(struct rig){ .flavour = SERVED, .path = DEVICE };
	struct stat st;
	uint8_t *view;
	int fd;

	assert_int_equal(device_format(DEVICE, true, &rig->err), 0);
	assert_int_equal(rig_open(rig), 0);
	assert_int_equal(rig_create(rig, POOL, MIB), 0);
	assert_int_equal(rig_create(rig, "neighbour", MIB), 0);
	assert_refused(rig, rig->media->ops->share(rig->media, true, &rig->err), -EOPNOTSUPP,
		       "pmkv.ko");
	assert_int_equal(syscall(SYS_finit_module, open(module, O_RDONLY), "", 0), 0);
	assert_int_equal(stat(PMKV_KMOD_PATH, &st), 0);
	assert_int_equal(st.st_mode & 0777, 0600);
	assert_int_equal(close(rig->media->ops->share(rig->media, false, &rig->err)), 0);

	assert_int_equal(rig_load(rig, POOL), 0);
	fd = rig->media->ops->share(rig->media, true, &rig->err);
	assert_int_equal(size_of(fd), MIB);
	view = map(fd, 2 * UNIT_BYTES, RW, 0);
	assert_string_equal(view + MARK_AT, MARK);
	assert_int_equal(peek(view + MIB), FAULTS);

	assert_int_equal(rig->media->ops->extend(rig->media, UNIT_BYTES + MIB, &rig->err), 0);
	assert_int_equal(peek(view + UNIT_BYTES + MARK_AT), 0);
	view[UNIT_BYTES] = 8;
	rig_expect(rig, UNIT_BYTES, 8, 1);
	assert_int_equal(peek(view + UNIT_BYTES + MIB), FAULTS);

	rig_close(rig);
	assert_int_equal(peek(view + MARK_AT), FAULTS);
}

static void a_holder_stays_inside(void **state)
{
	int owner = open_window(), fd = share(owner, O_RDWR);
	uint8_t *view = map(fd, 4 * PAGE, RW, 0);
	char path[32];

	assert_int_equal(size_of(fd), WINDOW_BYTES);
	for (int page = 0; page < 3; page++)
		assert_int_equal(peek(view + page * PAGE), page + 1);
	view[2 * PAGE] = 4;
	assert_int_equal(device[LOW], 4);

	assert_int_equal(peek(view + WINDOW_BYTES), FAULTS);
	assert_int_equal(peek(map(fd, PAGE, RW, WINDOW_BYTES)), FAULTS);
	assert_int_equal(peek(map(fd, PAGE, RW, INT64_C(1) << 44)), FAULTS);
	assert_ptr_equal(map(fd, 2 * PAGE, RW, -PAGE), MAP_FAILED);
	assert_ptr_equal(mremap(map(fd, PAGE, RW, 0), PAGE, MIB, MREMAP_MAYMOVE), MAP_FAILED);
	assert_ptr_equal(mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0), MAP_FAILED);
	assert_int_equal(remap_file_pages(view, PAGE, 0, 1, 0), 0);
	assert_int_equal(peek(view), 2);
	assert_int_equal(remap_file_pages(view, PAGE, 0, 3, 0), 0);
	assert_int_equal(peek(view), FAULTS);

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	assert_fails(open(path, O_RDWR), ENXIO);
	assert_fails(ftruncate(fd, 0), EPERM);
	assert_fails(add(fd, device, PAGE), ENOTTY);
	close(owner);
}

static void a_reader_cannot_write(void **state)
{
	int owner = open_window(), fd = share(owner, O_RDONLY);
	uint8_t *view = map(fd, PAGE, PROT_READ, 0);

	assert_int_equal(peek(view), 1);
	assert_ptr_equal(map(fd, PAGE, RW, 0), MAP_FAILED);
	assert_fails(mprotect(view, PAGE, RW), EACCES);
	assert_fails(pwrite(open("/proc/self/mem", O_RDWR), "x", 1, (off_t)view), EIO);
	assert_int_equal(device[HIGH], 1);
	close(owner);
}

static void an_owner_gives_only_what_it_has(void **state)
{
	int owner = open_window(), reader = open(PMKV_KMOD_PATH, O_RDONLY),
	    fd = share(owner, O_RDWR);
	uint8_t *read_only = map(open(DEVICE, O_RDONLY), 4 * MIB, PROT_READ, 0);

	assert_fails(add(owner, read_only, PAGE), EFAULT);
	assert_fails(add(owner, mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0), PAGE),
		     EOPNOTSUPP);
	assert_fails(add(owner, map(fd, PAGE, RW, 0), PAGE), EFAULT);
	assert_fails(add(owner, device + 1, PAGE), EINVAL);
	assert_fails(add(owner, device, 0), EINVAL);
	assert_fails(add(owner, device, -PAGE), EFAULT);
	assert_fails(share(owner, O_WRONLY), EINVAL);
	assert_int_equal(size_of(fd), WINDOW_BYTES);

	assert_int_equal(mprotect(read_only + 2 * MIB, 2 * MIB, PROT_NONE), 0);
	assert_fails(add(reader, read_only, 2 * MIB + PAGE), EFAULT);
	assert_int_equal(add(reader, read_only + LOW, PAGE), 0);
	assert_fails(share(reader, O_RDWR), EACCES);
	assert_int_equal(size_of(share(reader, O_RDONLY)), PAGE);
	close(reader);
	close(owner);
}

static void revocation_is_final(void **state)
{
	int owner = open_window(), other = open_window(), copy = dup(owner);
	int fd = share(owner, O_RDWR), pipes[2];
	uint8_t *writer = map(fd, PAGE, RW, 0);
	uint8_t *reader = map(share(owner, O_RDONLY), PAGE, PROT_READ, 0);
	uint8_t *bystander = map(share(other, O_RDWR), PAGE, RW, 0);

	assert_int_equal(peek(writer) + peek(reader) + peek(bystander), 3);
	/* A pin would keep the page. */
	assert_int_equal(pipe(pipes), 0);
	assert_fails(vmsplice(pipes[1], &(struct iovec){ writer, PAGE }, 1, 0), EFAULT);

	close(owner);
	assert_int_equal(peek(writer), FAULTS);
	assert_int_equal(peek(map(fd, PAGE, PROT_READ, 0)), FAULTS);
	assert_int_equal(peek(reader), 0);
	assert_fails(mprotect(reader, PAGE, RW), EACCES);
	assert_fails(share(copy, O_RDWR), ESTALE);
	assert_fails(add(copy, device, PAGE), ESTALE);
	assert_int_equal(peek(bystander), 1);
	close(copy);
	close(other);
}

static void *write_until_revoked(void *view)
{
	if (!sigsetjmp(escape, 1)) {
		for (;;) {
			*(volatile uint8_t *)view = 7;
			/* So that the next store faults again. */
			assert_int_equal(remap_file_pages(view, PAGE, 0, 0, MAP_NONBLOCK), 0);
		}
	}
	return NULL;
}

static void revocation_wins_a_race_with_faults(void **state)
{
	signal(SIGBUS, on_fault);
	for (int i = 0; i < RACES; i++) {
		int owner = open_window();
		pthread_t thread;

		assert_int_equal(pthread_create(&thread, NULL, write_until_revoked,
						map(share(owner, O_RDWR), PAGE, RW, 0)),
				 0);
		while (peek(device + HIGH) != 7)
			sched_yield();
		close(owner);
		device[HIGH] = 1;
		pthread_join(thread, NULL);
		assert_int_equal(device[HIGH], 1);
	}
}

/* The holder is the owner's child, so it even has a copy of the owner's descriptor. */
static void own_and_die(int verdict)
{
	int owner = open_window(), alive[2];
	uint8_t *view = map(share(owner, O_RDWR), PAGE, RW, 0);
	int seen[2];

	if (pipe(alive) || peek(view) != 1)
		_exit(1);
	if (fork()) {
		close(alive[0]);
		pause();
	}
	close(alive[1]);
	close(dup(owner));
	seen[0] = peek(view);
	kill(getppid(), SIGKILL);
	if (read(alive[0], &seen[1], 1))
		_exit(1);
	seen[1] = peek(view);
	_exit(write(verdict, seen, sizeof(seen)) < 0);
}

static void the_owners_death_revokes(void **state)
{
	int verdict[2], seen[2];

	assert_int_equal(pipe(verdict), 0);
	if (!fork())
		own_and_die(verdict[1]);
	close(verdict[1]);
	assert_int_equal(read(verdict[0], seen, sizeof(seen)), sizeof(seen));
	assert_int_equal(seen[0], 1);
	assert_int_equal(seen[1], FAULTS);
	assert_true(wait(NULL) > 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pool_is_shared_once_the_module_is_there),
		cmocka_unit_test(a_holder_stays_inside),
		cmocka_unit_test(a_reader_cannot_write),
		cmocka_unit_test(an_owner_gives_only_what_it_has),
		cmocka_unit_test(revocation_is_final),
		cmocka_unit_test(revocation_wins_a_race_with_faults),
		cmocka_unit_test(the_owners_death_revokes),
	};

	module = argv[1];
	return cmocka_run_group_tests(tests, NULL, NULL);
}
