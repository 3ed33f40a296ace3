// SPDX-License-Identifier: BSD-3-Clause
/* The system calls that the host may make. Any other fails with EPERM. */
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ado.h"

/* They reach only this process and the descriptors that it has. */
static const char own[] =
	"brk clock_getres clock_gettime clock_nanosleep close epoll_ctl epoll_pwait epoll_wait "
	"epoll_create1 eventfd2 exit exit_group fstat futex getcpu getegid geteuid getgid getpid "
	"getrandom getrusage gettid gettimeofday getuid landlock_restrict_self lseek mmap mprotect "
	"mremap munmap nanosleep newfstatat pause poll ppoll pread64 pselect6 read readv recvmsg "
	"restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity "
	"sched_yield select sendmsg sendto set_robust_list shutdown sigaltstack sysinfo time "
	"timerfd_create timerfd_settime uname write writev";

/* With a directory; Landlock keeps them within it. */
static const char files[] =
	"fdatasync fsync getcwd getdents64 mkdir mkdirat pwrite64 pwritev rename "
	"renameat renameat2 rmdir unlink unlinkat";

static const char network[] = "bind connect getdents64 getpeername getsockname getsockopt "
			      "recvfrom sendmmsg setsockopt";

static const int advice[] = {
	MADV_NORMAL,   MADV_RANDOM,   MADV_SEQUENTIAL,	  MADV_WILLNEED, MADV_DONTNEED,
	MADV_FREE,     MADV_HUGEPAGE, MADV_NOHUGEPAGE,	  MADV_DONTDUMP, MADV_DODUMP,
	MADV_DONTFORK, MADV_DOFORK,   MADV_POPULATE_READ,
};

static const int fcntl_commands[] = { F_GETFD, F_SETFD, F_GETFL };

struct filter {
	scmp_filter_ctx context;
	int rc; /* the first failure */
};

#define IS(arg, value)	     SCMP_CMP(arg, SCMP_CMP_EQ, (scmp_datum_t)(value))
#define HAS(arg, mask, bits) SCMP_CMP(arg, SCMP_CMP_MASKED_EQ, mask, bits)

#define allow_if(filter, name, ...)                                                              \
	do {                                                                                     \
		const struct scmp_arg_cmp tests[] = { __VA_ARGS__ };                             \
		(filter)->rc = (filter)->rc                                                      \
				       ?: seccomp_rule_add_array((filter)->context,              \
								 SCMP_ACT_ALLOW, SCMP_SYS(name), \
								 ARRAY_SIZE(tests), tests);      \
	} while (0)

static void allow_all(struct filter *filter, const char *names)
{
	while (*names && !filter->rc) {
		size_t len = strcspn(names, " ");
		char name[32] = "";

		memcpy(name, names, len);
		filter->rc = seccomp_rule_add(filter->context, SCMP_ACT_ALLOW,
					      seccomp_syscall_resolve_name(name), 0);
		names += len + !!names[len];
	}
}

static void allow_self(struct filter *filter)
{
	allow_all(filter, own);
	/* Threads, but no process. A filter cannot see clone3's flags, so libc must not use it. */
	allow_if(filter, clone, HAS(0, CLONE_THREAD, CLONE_THREAD));
	filter->rc = filter->rc
			     ?: seccomp_rule_add(filter->context, SCMP_ACT_ERRNO(ENOSYS),
						 SCMP_SYS(clone3), 0);
	allow_if(filter, tgkill, IS(0, getpid()));
	allow_if(filter, prlimit64, IS(0, 0), IS(2, 0));
	allow_if(filter, prctl, IS(0, PR_SET_NAME));
	for (size_t i = 0; i < ARRAY_SIZE(fcntl_commands); i++)
		allow_if(filter, fcntl, IS(1, fcntl_commands[i]));
	/* Not MADV_REMOVE, which would take pages from under the daemon. */
	for (size_t i = 0; i < ARRAY_SIZE(advice); i++)
		allow_if(filter, madvise, IS(2, advice[i]));
	/* Not with O_TRUNC: Landlock's first version would take that for reading. */
	allow_if(filter, openat, HAS(2, O_ACCMODE | O_TRUNC | O_CREAT, O_RDONLY));
}

/* Not AF_UNIX, by which the daemon's own clients come. */
static void allow_network(struct filter *filter)
{
	static const int families[] = { AF_INET, AF_INET6 };
	/* Not those that have a socket signal another process. */
	static const unsigned long ioctls[] = { RDMA_VERBS_IOCTL, FIONREAD, FIONBIO, SIOCGIFINDEX,
						SIOCGIFNAME };

	allow_all(filter, network);
	for (size_t i = 0; i < ARRAY_SIZE(ioctls); i++)
		allow_if(filter, ioctl, HAS(1, UINT32_MAX, ioctls[i]));
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		allow_if(filter, socket, IS(0, families[i]), HAS(1, 0xf, SOCK_STREAM));
		allow_if(filter, socket, IS(0, families[i]), HAS(1, 0xf, SOCK_DGRAM));
	}
	allow_if(filter, socket, IS(0, AF_NETLINK), IS(2, NETLINK_ROUTE));
	allow_if(filter, socket, IS(0, AF_NETLINK), IS(2, NETLINK_RDMA));
	allow_if(filter, fcntl, IS(1, F_SETFL), HAS(2, O_ASYNC, 0));
}

int syscalls_restrict(struct error *err)
{
	struct filter filter = { .context = seccomp_init(SCMP_ACT_ERRNO(EPERM)) };
	bool networked = setup.fixed.flags & PMKV_PLUGINS_NETWORK;

	if (!filter.context)
		return failure(err, -ENOMEM, "cannot set up libseccomp");
	allow_self(&filter);
	if (networked)
		allow_network(&filter);
	if (setup.directory)
		allow_all(&filter, files);
	if (networked || setup.directory) {
		allow_if(&filter, openat, HAS(2, O_ACCMODE, O_WRONLY));
		allow_if(&filter, openat, HAS(2, O_ACCMODE, O_RDWR));
	}
	filter.rc = filter.rc ?: seccomp_load(filter.context);
	seccomp_release(filter.context);
	if (!filter.rc)
		return 0;
	return failure(err, filter.rc,
		       "the kernel cannot confine plugins with seccomp (%s); " ADO_CURE_SANDBOX,
		       strerror(-filter.rc));
}
