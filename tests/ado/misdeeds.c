// SPDX-License-Identifier: BSD-3-Clause
/* The probe's commands that fail, or try the sandbox. Their targets are the test's own. */
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "ado.h"
#include "probe.h"
#include "shm/shm.h"
#include "store/entry.h"

static int early_open, early_socket;

static int result(long rc)
{
	return rc < 0 ? -errno : 0;
}

static int opened(int fd)
{
	return fd < 0 ? -errno : close(fd);
}

__attribute__((constructor)) static void try_early(void)
{
	char path[PATH_MAX];
	Dl_info self;

	dladdr(&early_open, &self);
	snprintf(path, sizeof(path), "%s", self.dli_fname);
	early_open = opened(open(dirname(path), O_RDONLY));
	early_socket = opened(socket(AF_UNIX, SOCK_STREAM, 0));
}

static int do_early(struct run *run)
{
	return run->number[1] ? early_socket : early_open;
}

static int do_read(struct run *run)
{
	return opened(open(run->word[1], O_RDONLY));
}

static int do_write(struct run *run)
{
	int fd = open(run->word[1], O_WRONLY | O_CREAT, 0600);

	return fd < 0 ? -errno : result(write(fd, "x", 1)) ?: result(fsync(fd)) ?: close(fd);
}

static int do_empty(struct run *run)
{
	return result(truncate(run->word[1], 0)) ? opened(open(run->word[1], O_RDONLY | O_TRUNC))
						 : 0;
}

static int do_unlink(struct run *run)
{
	return result(unlink(run->word[1]));
}

static int do_socket(struct run *run)
{
	return opened(socket((int)run->number[1], SOCK_STREAM, 0));
}

static int do_signal(struct run *run)
{
	pid_t pid = (pid_t)run->number[1];

	return kill(pid, 0) && tgkill(pid, pid, 0) && fcntl(ADO_SOCKET, F_SETOWN, pid) &&
			       ioctl(ADO_SOCKET, FIOSETOWN, &pid)
		       ? -errno
		       : 0;
}

static int do_trace(struct run *run)
{
	pid_t pid = (pid_t)run->number[1];
	struct iovec iov = { &pid, 1 };

	return process_vm_readv(pid, &iov, 1, &iov, 1, 0) < 0 && errno == EPERM
		       ? result(ptrace(PTRACE_SEIZE, pid, 0, 0))
		       : 0;
}

static int do_fork(struct run *run)
{
	pid_t pid = fork();

	if (!pid)
		_exit(0);
	return result(pid);
}

static int do_unlimit(struct run *run)
{
	return result(setrlimit(RLIMIT_AS, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }));
}

static int do_punch(struct run *run)
{
	return result(madvise(run->call->base + 2 * MIB, MIB, MADV_REMOVE));
}

/* As a client of another node: fetch URI POOL KEY */
static int do_fetch(struct run *run)
{
	struct pmkv_pool *pool = NULL;
	struct pmkv_conn *conn;
	char text[64];
	size_t len;
	int rc = pmkv_connect(run->word[1], NULL, &conn);

	if (rc)
		return rc;
	rc = pmkv_pool_open(conn, run->word[2], 0, &pool)
		     ?: pmkv_get_into(pool, run->word[3], strlen(run->word[3]), text, sizeof(text),
				      &len);
	pmkv_pool_close(pool);
	pmkv_disconnect(conn);
	return rc ?: run->ops->respond(run->call, text, len);
}

static int do_abort(struct run *run)
{
	abort();
}

static int do_exit(struct run *run)
{
	_exit((int)run->number[1]);
}

static int do_loop(struct run *run)
{
	for (;;)
		cpu_relax();
	return 0;
}

/* By mmap(), since a sanitizer's malloc() has its address space already. */
static int do_leak(struct run *run)
{
	for (uint64_t mib = 0; mib < run->number[1]; mib++) {
		if (mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
		    MAP_FAILED)
			return -ENOMEM;
	}
	return 0;
}

/* A store to the header (0), to the last segment of the index (1), or to the chunk table (2). */
static int do_stray(struct run *run)
{
	uint64_t chunks = run->call->pool_bytes / CHUNK_BYTES;
	uint64_t table = (chunks - table_chunks(chunks)) * CHUNK_BYTES;
	uint64_t offset = run->number[1] ? table : HEADER_OFFSET;

	for (uint64_t chunk = 0; run->number[1] == 1 && chunk < chunks; chunk++) {
		if (run->call->base[table + chunk * sizeof(uint64_t)] == CHUNK_SEGMENT)
			offset = chunk * CHUNK_BYTES;
	}
	signal(SIGSEGV, SIG_DFL); /* or a sanitizer would catch it */
	*(volatile uint8_t *)(run->call->base + offset) = 0;
	return 0;
}

static uint64_t random_state;

static uint64_t random_word(void)
{
	random_state++;
	return key_hash(&random_state, sizeof(random_state), 0);
}

/* Small as often as large. */
static uint64_t random_size(void)
{
	return random_word() >> random_word() % 64;
}

/* rings ADDRESS SEED: junk, in which every line passes for the start of a record. */
static int do_rings(struct run *run)
{
	struct shm_layout *shared = (void *)run->number[1];

	random_state = run->number[2] << 32;
	for (uint64_t at = 0; at < RING_BYTES; at += LINE_BYTES) {
		uint64_t *line = (void *)(shared->rings[SHM_CLIENT] + at);

		for (size_t i = 1; i < LINE_BYTES / sizeof(*line); i++)
			line[i] = random_word();
		line[0] = (uint64_t)ring_stamp(at) << 32 | (run->number[2] % 2 ? 56 : UINT32_MAX);
	}
	send(ADO_SOCKET, "", 1, MSG_NOSIGNAL);
	return do_loop(run);
}

/* Puts a request that is whole, and otherwise random, into the host's next message. */
static int do_babble(struct run *run)
{
	struct slot *slot = slot_of(run->call);
	struct wire_request *request = (void *)(slot->out + slot->out_bytes);

	random_state = run->number[1] << 32;
	*request = (struct wire_request){
		.opcode = (uint16_t)(WIRE_POOL_INFO + run->number[1] % 30),
		.flags = (uint16_t)(random_word() % 2 ? random_size() : 0),
		.tag = (uint16_t)(1 + random_word() % 3),
		.handle = (uint16_t)(random_word() % 3 - 1),
		.key_len = (uint32_t)(random_word() % 2),
		.data_len = (uint32_t)(random_word() % 5 * 8),
		.expected = random_size(),
		.arg = random_size(),
	};
	slot->out_bytes += (uint32_t)wire_request_size(request);
	slot->last = NULL;
	return 0;
}

/* An entry whose checksum holds, and which names what is not its own. */
static void forge(uint8_t *base, uint64_t size, uint64_t offset)
{
	struct bucket *bucket = (void *)(base + offset);
	uint64_t kind = random_word();

	if (kind % 8 == 0)
		bucket->hop = word_seal(offset, random_word() & kind >> 8 & 0xff);
	if (kind % 8 == 1)
		bucket->shape ^= 1U << (22 + random_word() % 5);
	bucket->value.offset = align_up(random_word() % size, BIT(random_word() % 17));
	bucket->value.len = (uint32_t)(random_word() % BIT(random_word() % 19));
	bucket->sum = entry_sum(bucket);
}

static struct {
	uint8_t *base;
	uint64_t size;
	uint64_t kind;
} victim;

/* Kind 0: forged entries. 1: junk in the header and the index. 2: junk anywhere. */
static void *scribbler(void *arg)
{
	uint64_t span = victim.kind == 2 ? victim.size : 8 * CHUNK_BYTES;

	for (;;) {
		uint64_t offset = random_word() % (span - HEADER_OFFSET) + HEADER_OFFSET;

		/* The host goes on guarding new segments. */
		if (!mprotect(victim.base, victim.size, PROT_READ | PROT_WRITE) && victim.kind)
			*(uint64_t *)(victim.base + offset / 8 * 8) = random_size();
		else if (offset >= CHUNK_BYTES)
			forge(victim.base, victim.size, offset / LINE_BYTES * LINE_BYTES);
		if (random_word() % 256 == 0)
			sched_yield();
	}
	return NULL;
}

/* It goes on behind the shard's back, for as long as the host lives. */
static int do_scribble(struct run *run)
{
	pthread_t thread;

	victim.base = run->call->base;
	victim.size = run->call->pool_bytes;
	victim.kind = run->number[1];
	random_state = run->number[2] << 32;
	return -pthread_create(&thread, NULL, scribbler, NULL);
}

#define IS(name)                 \
	{                        \
#name, do_##name \
	}

const struct command misdeeds[] = {
	IS(abort),  IS(babble), IS(early), IS(empty),	IS(exit),   IS(fetch),	  IS(fork),
	IS(leak),   IS(loop),	IS(punch), IS(read),	IS(rings),  IS(scribble), IS(signal),
	IS(socket), IS(stray),	IS(trace), IS(unlimit), IS(unlink), IS(write),	  { 0 },
};
