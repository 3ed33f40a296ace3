// SPDX-License-Identifier: BSD-3-Clause
#include "media/poison.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>

static bool catching;
static LIST_HEAD(, poison) watched;

/* Of that list and of adding covers. Its holder has SIGBUS blocked, so the handler may take it. */
static atomic_flag busy = ATOMIC_FLAG_INIT;

static void lock(sigset_t *saved)
{
	sigset_t bus;

	sigemptyset(&bus);
	sigaddset(&bus, SIGBUS);
	pthread_sigmask(SIG_BLOCK, &bus, saved);
	while (atomic_flag_test_and_set(&busy))
		sched_yield();
}

static void unlock(const sigset_t *saved)
{
	atomic_flag_clear(&busy);
	pthread_sigmask(SIG_SETMASK, saved, NULL);
}

static bool map_zeros(const struct poison *poison, struct span span)
{
	return mmap(poison->base + span.offset, span.len, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static bool abandon(struct poison *poison)
{
	atomic_store(&poison->abandoned, true);
	if (!atomic_load(&poison->count))
		atomic_store(&poison->count, 1);
	return map_zeros(poison, (struct span){ 0, poison->reserved });
}

static bool cover(struct poison *poison, struct span bad)
{
	uint32_t count = atomic_load(&poison->count);
	uint64_t start = bad.offset & ~(poison->granule - 1);
	uint64_t end = MIN(align_up(bad.offset + bad.len, poison->granule), poison->reserved);

	if (start >= end)
		return true;
	for (uint32_t i = 0; i < count; i++) {
		const struct span *known = &poison->covers[i];

		/* Again, since the mapping may have grown over it. */
		if (known->offset <= start && end <= known->offset + known->len)
			return map_zeros(poison, (struct span){ start, end - start });
	}
	if (count == POISON_COVERS_MAX)
		return abandon(poison);

	/* It is counted first: a thread that has stored into the cover must then find it. */
	poison->covers[count] = (struct span){ start, end - start };
	atomic_store(&poison->count, count + 1);
	return map_zeros(poison, poison->covers[count]) || abandon(poison);
}

static void on_sigbus(int signo, siginfo_t *info, void *context)
{
	int saved_errno = errno;
	struct poison *poison;
	bool covered = false;
	sigset_t saved;

	lock(&saved);
	LIST_FOREACH(poison, &watched, link) {
		uint64_t offset = (uintptr_t)info->si_addr - (uintptr_t)poison->base;

		/* A code above zero is the kernel's, and only then is there an address. */
		if (info->si_code > 0 && offset < poison->reserved)
			covered = cover(poison, (struct span){ offset, 1 });
	}
	unlock(&saved);
	if (!covered) {
		signal(SIGBUS, SIG_DFL);
		raise(SIGBUS);
	}
	errno = saved_errno;
}

void poison_catch(void)
{
	struct sigaction action = { .sa_sigaction = on_sigbus,
				    .sa_flags = SA_SIGINFO | SA_RESTART };

	catching = true;
	sigaction(SIGBUS, &action, NULL);
}

void poison_watch(struct poison *poison, uint8_t *base, uint64_t reserved, uint64_t granule)
{
	sigset_t saved;

	poison->base = base;
	poison->reserved = reserved;
	poison->granule = granule;
	if (!catching)
		return;
	lock(&saved);
	LIST_INSERT_HEAD(&watched, poison, link);
	unlock(&saved);
}

void poison_unwatch(struct poison *poison)
{
	sigset_t saved;

	if (!catching || !poison->base)
		return;
	lock(&saved);
	LIST_REMOVE(poison, link);
	unlock(&saved);
}

void poison_cover(struct poison *poison, struct span bad)
{
	sigset_t saved;

	lock(&saved);
	cover(poison, bad);
	unlock(&saved);
}

void poison_abandon(struct poison *poison)
{
	sigset_t saved;

	lock(&saved);
	if (!atomic_load(&poison->abandoned))
		abandon(poison);
	unlock(&saved);
}

bool poison_search(const struct poison *poison, struct span span)
{
	uint32_t count = atomic_load(&poison->count);

	if (atomic_load(&poison->abandoned))
		return true;
	for (uint32_t i = 0; i < count && span.len; i++) {
		const struct span *bad = &poison->covers[i];

		if (span.offset < bad->offset + bad->len && bad->offset < span.offset + span.len)
			return true;
	}
	return false;
}
