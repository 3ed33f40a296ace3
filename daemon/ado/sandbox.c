// SPDX-License-Identifier: BSD-3-Clause
/* The host's limits, its privileges, and the files that it can open. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ado.h"
#include "media/names.h"

#define FOLDER_WAIT_MS 2000U

/* Every right of Landlock's first version. The later ones are left to the filter. */
#define RIGHTS_ALL  ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define RIGHTS_FILE (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE)
#define RIGHTS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define RIGHTS_STORE                                                    \
	(RIGHTS_READ | RIGHTS_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |      \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR | \
	 LANDLOCK_ACCESS_FS_REMOVE_DIR)

/* Stacks count against the memory limit whether they are used or not. */
#define THREAD_STACK_BYTES MIB

static const char *const library_paths[] = {
	"/etc/ld.so.cache", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", NULL,
};

/* What the resolver and libibverbs read. */
static const char *const network_paths[] = {
	"/etc/gai.conf",      "/etc/host.conf",	  "/etc/hosts", "/etc/libibverbs.d",
	"/etc/nsswitch.conf", "/etc/resolv.conf", "/sys",	NULL,
};

static int closing_rules = -1;

/* A rule is for an inode, and 9p and its like keep one only while it is in use. */
static int held[ADO_PLUGINS_MAX + 2 * (ARRAY_SIZE(library_paths) + ARRAY_SIZE(network_paths) + 1)];
static size_t held_count;
static size_t held_for_ever;

static bool unconfined(void)
{
	return setup.fixed.flags & PMKV_PLUGINS_UNCONFINED;
}

/* A path that is missing needs no rule. */
static int allow(int rules, const char *path, uint64_t rights)
{
	struct landlock_path_beneath_attr rule = { rights, open(path, O_PATH | O_CLOEXEC) };
	struct stat st;
	int rc = 0;

	if (rule.parent_fd < 0)
		return 0;
	if (!fstat(rule.parent_fd, &st) && !S_ISDIR(st.st_mode))
		rule.allowed_access &= RIGHTS_FILE;
	if (syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0))
		rc = -errno;
	held[held_count++] = rule.parent_fd;
	return rc;
}

static int allow_reading(int rules, const char *const *paths, size_t max)
{
	int rc = 0;

	for (size_t i = 0; !rc && i < max && paths[i]; i++)
		rc = allow(rules, paths[i], RIGHTS_READ);
	return rc;
}

/* Returns a rule set's descriptor, or -errno. */
static int rules_create(bool loading)
{
	struct landlock_ruleset_attr attr = { .handled_access_fs = RIGHTS_ALL };
	int rules = (int)syscall(SYS_landlock_create_ruleset, &attr, sizeof(attr), 0);
	bool network = setup.fixed.flags & PMKV_PLUGINS_NETWORK;
	int rc = 0;

	if (rules < 0)
		return -errno;
	if (loading)
		rc = allow_reading(rules, setup.plugins, setup.fixed.plugins);
	if (!rc && (loading || network))
		rc = allow_reading(rules, library_paths, SIZE_MAX);
	if (!rc && network)
		rc = allow_reading(rules, network_paths, SIZE_MAX)
			     ?: allow(rules, "/dev/infiniband", RIGHTS_FILE);
	if (!rc && setup.directory)
		rc = allow(rules, ".", RIGHTS_STORE);
	if (rc)
		close(rules);
	return rc ?: rules;
}

/* Takes @rules, which may be -errno. */
static int rules_apply(int rules, struct error *err)
{
	int rc = MIN(rules, 0);

	if (!rc) {
		rc = syscall(SYS_landlock_restrict_self, rules, 0) ? -errno : 0;
		close(rules);
	}
	if (!rc || unconfined())
		return 0;
	return failure(err, rc,
		       "the kernel cannot confine plugins with Landlock (%s); " ADO_CURE_SANDBOX,
		       strerror(-rc));
}

/* The limit is on address space, beyond what is mapped or reserved already. */
static int limit_memory(struct error *err)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	struct rlimit limit, none = { 0, 0 };
	pthread_attr_t attr;
	char pages[32] = "";

	if (!statm || !fgets(pages, sizeof(pages), statm))
		return failure(err, -errno, "cannot read /proc/self/statm: %m");
	fclose(statm);

	mallopt(M_ARENA_MAX, 1); /* each further one would reserve 64 MiB */
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, THREAD_STACK_BYTES);
	pthread_setattr_default_np(&attr);
	pthread_attr_destroy(&attr);

	getrlimit(RLIMIT_AS, &limit);
	limit.rlim_max = MIN(limit.rlim_max, strtoull(pages, NULL, 10) * (uint64_t)getpagesize() +
						     setup.fixed.memory_bytes);
	limit.rlim_cur = limit.rlim_max;
	if (setrlimit(RLIMIT_AS, &limit) || setrlimit(RLIMIT_CORE, &none))
		return failure(err, -errno, "cannot limit its memory: %m");
	return 0;
}

/* If the machine runs out of memory, this process goes before the daemon does. */
static void offer_to_oom_killer(void)
{
	FILE *score = fopen("/proc/self/oom_score_adj", "we");

	if (score) {
		fputs("1000", score);
		fclose(score);
	}
}

/* Root keeps what it needs to reach the files that the rules allow, and to register memory. */
static int drop_privileges(struct error *err)
{
	struct __user_cap_header_struct head = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct had[2] = { 0 }, kept[2] = { 0 };

	syscall(SYS_capget, &head, had);
	kept[0].permitted =
		had[0].permitted & (CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_IPC_LOCK));
	kept[0].effective = had[0].effective & kept[0].permitted;
	if (syscall(SYS_capset, &head, kept) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return failure(err, -errno, "cannot give up its privileges: %m");
	return 0;
}

/* The plugins cannot reach the parent, so they could not make their folder's name durable. */
static int folder_make(const char *name)
{
	int parent = open(setup.directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int folder = -1;
	int rc;

	if (parent < 0)
		return -errno;
	if ((!mkdirat(parent, name, S_IRWXU) || errno == EEXIST) && !fsync(parent))
		folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	rc = folder < 0 ? -errno : folder;
	close(parent);
	return rc;
}

/* It is held until the process ends. The host of a daemon that died may not have ended yet. */
static int folder_lock(int folder, struct error *err)
{
	for (uint32_t ms = 0; flock(folder, LOCK_EX | LOCK_NB); ms += 10) {
		if (errno != EWOULDBLOCK)
			return failure(err, -errno, "cannot lock its folder in %.300s: %m",
				       setup.directory);
		if (ms == FOLDER_WAIT_MS)
			return failure(
				err, -EBUSY,
				"a pool of the same name is using its folder in %.200s; give each store a directory of its own",
				setup.directory);
		usleep(10000);
	}
	return 0;
}

/* Each pool has a folder of its own, which is named like its image. */
static int enter_directory(struct error *err)
{
	struct names names;
	int folder;

	if (!setup.directory)
		return chdir("/") ? failure(err, -errno, "cannot enter /: %m") : 0;
	names_of_pool(&names, setup.pool_name);
	names.image[strlen(names.image) - strlen(SUFFIX_IMAGE)] = '\0';
	folder = folder_make(names.image);
	if (folder < 0)
		return failure(err, folder, "cannot make a folder in %.300s: %s", setup.directory,
			       strerror(-folder));
	if (fchdir(folder))
		return failure(err, -errno, "cannot enter its folder in %.300s: %m",
			       setup.directory);
	return folder_lock(folder, err);
}

int sandbox_enter(struct error *err)
{
	int rc;

	if (CPU_COUNT(&setup.fixed.cores) &&
	    sched_setaffinity(0, sizeof(setup.fixed.cores), &setup.fixed.cores))
		return failure(err, -errno,
			       "its cores are not available; choose some that lscpu shows online");
	offer_to_oom_killer();
	rc = enter_directory(err) ?: limit_memory(err) ?: drop_privileges(err);
	if (rc)
		return rc;

	/* Made now, while its paths can still be reached. */
	closing_rules = rules_create(false);
	held_for_ever = held_count;
	rc = rules_apply(rules_create(true), err);
	if (rc)
		return rc;
	rc = syscalls_restrict(err);
	return unconfined() ? 0 : rc;
}

int sandbox_close(struct error *err)
{
	while (held_count > held_for_ever)
		close(held[--held_count]);
	return rules_apply(closing_rules, err);
}
