/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * pmkvadm: the command line of pmkv, built on the public API alone.
 *
 * A function that returns an enum status has already told the user why it failed.
 */
#ifndef PMKVADM_ADM_H
#define PMKVADM_ADM_H

#include <cjson/cJSON.h>
#include <pmkv/snapshot.h>
#include <stdbool.h>
#include <stdio.h>

#define ARRAY_SIZE(array)  (sizeof(array) / sizeof((array)[0]))
#define PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))
#define MIB		   (UINT64_C(1) << 20)
#define NS_PER_S	   UINT64_C(1000000000)
#define NS_PER_MS	   UINT64_C(1000000)

/* The exit statuses. */
enum status {
	DONE = 0,
	FAILED = 1,
	WRONG_USAGE = 2,
	NOT_FOUND = 3, /* no such key or pool, and nothing else */
};

enum option_id {
	OPT_SIZE,
	OPT_EXPECTED_COUNT,
	OPT_REPLICAS,
	OPT_MINIMUM,
	OPT_PARTITIONS,
	OPT_ORDERED,
	OPT_EXCL,
	OPT_IF_VERSION,
	OPT_PREFIX,
	OPT_REGEX,
	OPT_EXACT,
	OPT_SINCE,
	OPT_UNTIL,
	OPT_NULL,
	OPT_FORCE,
	OPT_KEYS_ONLY,
	OPT_CREATE,
	OPT_CREATE_SIZE,
	OPT_SHARED,
	OPT_VALUE,
	OPT_DETACHED,
	OPT_LINES,
	OPT_PLUGIN,
	OPT_PARAM,
	/* Every command takes those from here on. */
	OPT_URI,
	OPT_CREDENTIALS,
	OPT_JSON,
	OPT_TIMEOUT,
	OPT_HELP,
	OPT_VERSION,
	OPT_COUNT,
};

#define OPT(name) (1U << OPT_##name)

#define LIST_MAX 64U

/* Each use of an option that may be repeated, and then NULL. */
struct list {
	const char *items[LIST_MAX + 1];
	size_t count;
};

/* One run of the tool. */
struct adm {
	const struct command *command;
	const char *const *args; /* after the command's name, ended by NULL; the pool is first */
	const char *text[OPT_COUNT]; /* each option as typed, or NULL if it is absent */
	uint64_t number[OPT_COUNT];  /* and what it means, or 0 */
	struct list plugins;
	struct list params;
	struct pmkv_conn *conn;
	struct pmkv_pool *pool;
	bool embedded;
	const struct backend *backend; /* in a cluster, with the two below; else NULL */
	struct pmkv_cluster *cluster;
	struct pmkv_cluster_pool *spread;
};

/* What stands in for the calls on conn and pool. */
struct backend {
	enum status (*open)(struct adm *adm, unsigned flags);
	int (*run)(struct adm *adm, struct pmkv_op *op);
	int (*find)(struct adm *adm, const struct pmkv_query *query, pmkv_visit_fn *visit,
		    void *arg);
	const char *(*errmsg)(const struct adm *adm);
};

/* What is opened before a command runs. */
enum access {
	ACCESS_NOTHING,
	ACCESS_STORE,
	ACCESS_READ,
	ACCESS_WRITE,
	ACCESS_CLUSTER,
};

struct command {
	const char *name;
	const char *operands; /* as the help shows them */
	int min_args;
	int max_args;
	unsigned options; /* OPT() of each that it takes */
	unsigned required;
	unsigned exclusive; /* at most one of these */
	enum access access;
	enum status (*run)(struct adm *adm);
	const char *summary;
};

/* main.c */

enum status adm_connect(struct adm *adm);
enum status adm_open(struct adm *adm, unsigned flags);
enum status adm_disconnect(struct adm *adm);
int adm_run(struct adm *adm, struct pmkv_op *op);
bool is_cluster_uri(const char *uri);

/* Explains the library's last failure. */
enum status adm_failed(const struct adm *adm, int rc);
enum status adm_no_pool(const struct adm *adm);

/* usage.c */

/* Fills in @adm. Its command is NULL if there is nothing more to do. Reorders @argv. */
enum status parse_command_line(struct adm *adm, int argc, char **argv);

/* options.c */

struct option_spec {
	const char *name;
	char letter;
	const char *operand;
	const char *help;
	bool (*parse)(const char *text, uint64_t *out);
	const char *expected; /* what parse() takes, in words */
};

extern const struct option_spec option_specs[OPT_COUNT];

/* output.c */

/* Writes a line to standard error, about a key or path if there is one. Returns FAILED. */
enum status complain(const char *fmt, ...) PRINTF(1, 2);
enum status complain_about(const void *key, size_t len, const char *fmt, ...) PRINTF(3, 4);

/* Returns @allocated, or ends the program if it is NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));

bool is_text(const void *bytes, size_t len);

/* Escaped if standard output is a terminal, else exact. */
void print_key(FILE *out, const void *key, size_t len);

/* Call it straight after writing to standard output; finish_output() gives the message. */
bool output_failed(void);
enum status finish_output(void);

/* report.c */

struct size_text {
	char text[16];
};

struct size_text human_size(uint64_t bytes);

/* Named fields. Each call prints a table row if @report is NULL, else adds to the object. */
cJSON *report_begin(const struct adm *adm);
void report_text(cJSON *report, const char *name, const char *text);
void report_number(cJSON *report, const char *name, uint64_t number);
void report_size(cJSON *report, const char *name, uint64_t bytes);
void report_flag(cJSON *report, const char *name, bool flag);
/* In JSON alone: as text if it can be, else under NAME_base64. */
void report_bytes(cJSON *report, const char *name, const void *bytes, size_t len);
void report_key(cJSON *report, const void *key, size_t len);
void report_entry(cJSON *report, const struct pmkv_entry *entry);
void report_end(cJSON *report);

/* A JSON array, printed as it grows. @index counts the items before; @item is freed. */
void list_item(FILE *out, uint64_t index, cJSON *item);
void list_end(FILE *out, uint64_t count);

/* progress.c */

bool progress_wanted(void);
void progress_begin(const char *label, uint64_t total_keys);
void progress_show(uint64_t keys, uint64_t bytes);

/* Removes the bar, until the next progress_show(). */
void progress_clear(void);

/* files.c */

/* Reads to the end, into memory for free(). Returns 0 or -errno: -EFBIG past PMKV_VALUE_MAX. */
int read_value(int fd, void **value, size_t *len);
const char *read_value_error(int rc);

/* As mkdir -p. Returns 0 or -errno. */
int make_folders(const char *path);

/* batch.c */

#define BATCH_OPS   512U
#define BATCH_BYTES (8U << 20)

struct tally {
	uint64_t keys;
	uint64_t bytes; /* of values */
};

/* Operations that travel together, and so share a sync. */
struct batch {
	struct adm *adm;
	struct pmkv_op ops[BATCH_OPS];
	size_t count;
	size_t bytes;
	bool may_grow; /* enlarge the pool if it fills */
	struct tally done;
};

/* Queues a put. The key is copied; @value is the batch's to free, whatever the result. */
enum status batch_put(struct batch *batch, const void *key, size_t key_len, void *value,
		      size_t value_len);
enum status batch_flush(struct batch *batch);

/* A pass over every key and value of the open pool. */
struct sweep {
	/* Optional. Given a finished get; anything but DONE ends the pass. */
	enum status (*visit)(const struct pmkv_op *get, void *arg);
	void *arg;
	cJSON *damaged_list; /* optional: an array to which damaged keys are added */
	/* The results. Damage is named on standard error, and does not end the pass. */
	struct tally read;
	uint64_t damaged_keys;
	bool damaged_index;
};

enum status sweep_pool(struct adm *adm, struct sweep *sweep);
void sweep_note_damage(struct sweep *sweep, const void *key, size_t key_len);

/* dump.c */

void explain_damage(const struct pmkv_salvage_report *found);

/* cluster.c */

/* Whether the command was one for a cluster, and has been run or refused. */
bool cluster_takes(struct adm *adm, enum status *status);

/* The commands. */

enum status cmd_pool_create(struct adm *adm);
enum status cmd_pool_list(struct adm *adm);
enum status cmd_pool_info(struct adm *adm);
enum status cmd_pool_grow(struct adm *adm);
enum status cmd_pool_configure(struct adm *adm);
enum status cmd_pool_delete(struct adm *adm);
enum status cmd_check(struct adm *adm);
enum status cmd_stats(struct adm *adm);
enum status cmd_metrics(struct adm *adm);
enum status cmd_top(struct adm *adm);
enum status cmd_put(struct adm *adm);
enum status cmd_get(struct adm *adm);
enum status cmd_stat(struct adm *adm);
enum status cmd_erase(struct adm *adm);
enum status cmd_swap(struct adm *adm);
enum status cmd_find(struct adm *adm);
enum status cmd_invoke(struct adm *adm);
enum status cmd_import(struct adm *adm);
enum status cmd_export(struct adm *adm);
enum status cmd_dump(struct adm *adm);
enum status cmd_load(struct adm *adm);
enum status cmd_salvage(struct adm *adm);
enum status cmd_access_add(struct adm *adm);
enum status cmd_access_set(struct adm *adm);
enum status cmd_access_remove(struct adm *adm);
enum status cmd_access_grant(struct adm *adm);
enum status cmd_access_revoke(struct adm *adm);
enum status cmd_access_list(struct adm *adm);
enum status cmd_format(struct adm *adm);
enum status cmd_devices(struct adm *adm);
enum status cmd_cluster_status(struct adm *adm);
enum status cmd_cluster_add(struct adm *adm);
enum status cmd_cluster_drain(struct adm *adm);
enum status cmd_cluster_verify(struct adm *adm);
enum status cmd_cluster_broadcast(struct adm *adm);
enum status cmd_cluster_try(struct adm *adm);
enum status cmd_volume_list(struct adm *adm);
enum status cmd_volume_info(struct adm *adm);
enum status cmd_volume_chart(struct adm *adm);
enum status cmd_volume_restore(struct adm *adm);
enum status cmd_volume_keep(struct adm *adm);
enum status cmd_volume_delete(struct adm *adm);

struct listing {
	struct adm *adm;
	uint64_t count;
};

/* Prints one pool of a struct listing. */
int list_pool(const char *name, uint64_t size, void *arg);

const char *durability_name(uint32_t durability);

/* Tells how to grow the open pool, which is full. */
void advise_growth(struct adm *adm);

/* Refuses to copy the open pool if that would leave out more than the user has allowed. */
enum status check_copy_is_whole(const struct adm *adm);

#endif
