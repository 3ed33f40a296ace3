/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands, their help, and the reading of the command line. */
#include <getopt.h>
#include <string.h>

#include "adm.h"

#define COMMON_OPTIONS (~0U << OPT_URI)
#define MATCH_OPTIONS  (OPT(PREFIX) | OPT(REGEX) | OPT(EXACT))
#define PUT_OPTIONS    (OPT(EXCL) | OPT(IF_VERSION))
#define LOCK_OPTIONS   (OPT(CREATE) | OPT(CREATE_SIZE) | OPT(SHARED) | PUT_OPTIONS)
#define INVOKE_OPTIONS                                                                      \
	(LOCK_OPTIONS | OPT(VALUE) | OPT(DETACHED) | OPT(LINES) | OPT(NULL) | OPT(PLUGIN) | \
	 OPT(PARAM))
#ifdef HAVE_CLUSTER
#define SPREAD_OPTIONS (OPT(REPLICAS) | OPT(MINIMUM) | OPT(PARTITIONS))
#else
#define SPREAD_OPTIONS 0
#endif
#define HELP_COLUMN 32

/* getopt_long() returns this plus the id, for a long option. */
#define LONG_OPTION 256

/* clang-format off */
static const struct command commands[] = {
	{ "pool create", "NAME --size SIZE", 1, 1,
	  .options = OPT(SIZE) | OPT(EXPECTED_COUNT) | OPT(EXCL) | SPREAD_OPTIONS, .required = OPT(SIZE),
	  .access = ACCESS_STORE, cmd_pool_create, "Create a pool, unless it exists" },
	{ "pool list", "", 0, 0,
	  .access = ACCESS_STORE, cmd_pool_list, "List the pools" },
	{ "pool info", "NAME", 1, 1,
	  .access = ACCESS_READ, cmd_pool_info, "Show a pool's size, use and durability" },
	{ "pool grow", "NAME --size SIZE", 1, 1, .options = OPT(SIZE), .required = OPT(SIZE),
	  .access = ACCESS_WRITE, cmd_pool_grow, "Enlarge a pool" },
	{ "pool configure", "NAME", 1, 1, .options = OPT(ORDERED), .required = OPT(ORDERED),
	  .access = ACCESS_WRITE, cmd_pool_configure, "Change a setting of a loaded pool" },
	{ "pool delete", "NAME", 1, 1,
	  .access = ACCESS_STORE, cmd_pool_delete, "Overwrite a pool with zeros and remove it" },
	{ "put", "POOL KEY [VALUE]", 2, 3, .options = PUT_OPTIONS, .exclusive = PUT_OPTIONS,
	  .access = ACCESS_NOTHING, cmd_put, "Store VALUE, or else standard input" },
	{ "get", "POOL KEY", 2, 2,
	  .access = ACCESS_READ, cmd_get, "Write a value's exact bytes" },
	{ "stat", "POOL KEY", 2, 2,
	  .access = ACCESS_READ, cmd_stat, "Show a key's size, version and write time" },
	{ "erase", "POOL KEY", 2, 2, .options = OPT(IF_VERSION),
	  .access = ACCESS_WRITE, cmd_erase, "Remove a key" },
	{ "swap", "POOL KEY KEY", 3, 3,
	  .access = ACCESS_WRITE, cmd_swap, "Exchange two keys' values, atomically" },
	{ "find", "POOL", 1, 1,
	  .options = MATCH_OPTIONS | OPT(SINCE) | OPT(UNTIL) | OPT(NULL), .exclusive = MATCH_OPTIONS,
	  .access = ACCESS_READ, cmd_find, "List keys, in byte order" },
	{ "invoke", "POOL KEY [REQUEST]", 2, 3, .options = INVOKE_OPTIONS,
	  .exclusive = OPT(LINES) | OPT(NULL),
	  .access = ACCESS_NOTHING, cmd_invoke, "Call the plugins, and write their responses" },
	{ "import", "POOL DIR", 2, 2,
	  .access = ACCESS_WRITE, cmd_import, "Store each file of a tree under its path" },
	{ "export", "POOL DIR", 2, 2, .options = OPT(KEYS_ONLY),
	  .access = ACCESS_READ, cmd_export, "Write each key as a file inside DIR" },
	{ "dump", "POOL > FILE", 1, 1,
	  .access = ACCESS_NOTHING, cmd_dump, "Write a pool as a checksummed stream" },
	{ "load", "POOL < FILE", 1, 1,
	  .access = ACCESS_NOTHING, cmd_load, "Store a dump, creating the pool if need be" },
	{ "check", "POOL [DIR]", 1, 2,
	  .access = ACCESS_NOTHING, cmd_check, "Verify every structure and checksum" },
	{ "salvage", "POOL DIR > FILE", 2, 2, .options = OPT(FORCE),
	  .access = ACCESS_NOTHING, cmd_salvage, "Dump what is intact of a damaged pool in DIR" },
	{ "stats", "", 0, 0,
	  .access = ACCESS_STORE, cmd_stats, "Show the shard's counters" },
	{ "metrics", "", 0, 0,
	  .access = ACCESS_STORE, cmd_metrics, "Write the shard's metrics for Prometheus" },
	{ "top", "[SECONDS [COUNT]]", 0, 2,
	  .access = ACCESS_NOTHING, cmd_top, "Watch a daemon's load, latency and pools" },
	{ "volume list", "POOL", 1, 1,
	  .access = ACCESS_READ, cmd_volume_list, "List the volumes that nbdkit has made" },
	{ "volume info", "POOL NAME", 2, 2,
	  .access = ACCESS_NOTHING, cmd_volume_info, "Show a volume's history, use and saving" },
	{ "volume chart", "POOL NAME", 2, 2, .options = OPT(SINCE) | OPT(UNTIL),
	  .access = ACCESS_NOTHING, cmd_volume_chart, "Draw its writes over time" },
	{ "volume restore", "POOL NAME TIME", 3, 3,
	  .access = ACCESS_NOTHING, cmd_volume_restore, "Rewind it, in a way that can be undone" },
	{ "volume keep", "POOL NAME LENGTH", 3, 3,
	  .access = ACCESS_NOTHING, cmd_volume_keep, "Change how much history it keeps" },
	{ "volume delete", "POOL NAME", 2, 2,
	  .access = ACCESS_NOTHING, cmd_volume_delete, "Remove it, with its history" },
#ifdef HAVE_CLUSTER
	{ "cluster try", "DIR", 1, 1, .options = OPT(PLUGIN),
	  .access = ACCESS_NOTHING, cmd_cluster_try, "Run etcd and three nodes here, until Ctrl-C" },
	{ "cluster status", "[POOL]", 0, 1,
	  .access = ACCESS_CLUSTER, cmd_cluster_status, "Show the nodes and pools, or POOL's partitions" },
	{ "cluster add", "NODE...", 1, LIST_MAX,
	  .access = ACCESS_CLUSTER, cmd_cluster_add, "Give nodes their share of every pool" },
	{ "cluster drain", "NODE", 1, 1,
	  .access = ACCESS_CLUSTER, cmd_cluster_drain, "Move a node's share to the others" },
	{ "cluster verify", "[POOL]", 0, 1,
	  .access = ACCESS_CLUSTER, cmd_cluster_verify, "Check that the replicas are identical" },
	{ "cluster broadcast", "MESSAGE", 1, 1,
	  .access = ACCESS_CLUSTER, cmd_cluster_broadcast, "Send it to the plugins of every node" },
#endif
	{ "access add", "FILE NAME [SETTING]...", 2, LIST_MAX,
	  .access = ACCESS_NOTHING, cmd_access_add, "Add a principal: credentials=NEW-FILE, user=" },
	{ "access set", "FILE NAME SETTING...", 3, LIST_MAX,
	  .access = ACCESS_NOTHING, cmd_access_set, "Change those, quota=, connections= or map=" },
	{ "access grant", "FILE NAME POOL RIGHTS", 4, LIST_MAX,
	  .access = ACCESS_NOTHING, cmd_access_grant, "Give read,write,invoke,administer,create" },
	{ "access revoke", "FILE NAME POOL [RIGHTS]", 3, LIST_MAX,
	  .access = ACCESS_NOTHING, cmd_access_revoke, "Take rights away, on open connections too" },
	{ "access remove", "FILE NAME", 2, 2,
	  .access = ACCESS_NOTHING, cmd_access_remove, "Remove a principal" },
	{ "access list", "FILE", 1, 1,
	  .access = ACCESS_NOTHING, cmd_access_list, "List the principals, without their secrets" },
	{ "devices", "", 0, 0,
	  .access = ACCESS_NOTHING, cmd_devices, "Show the RDMA and DAX devices, and what to fix" },
	{ "format", "DEVICE", 1, 1, .options = OPT(FORCE),
	  .access = ACCESS_NOTHING, cmd_format, "Prepare a devdax device to hold pools" },
};
/* clang-format on */

static void end_help_line(int column, const char *text)
{
	if (column >= HELP_COLUMN) {
		putchar('\n');
		column = 0;
	}
	printf("%*s%s\n", HELP_COLUMN - column, "", text);
}

static void list_options(const char *heading, unsigned options)
{
	if (options)
		printf("\n%s:\n", heading);
	for (int id = 0; id < OPT_COUNT; id++) {
		const struct option_spec *spec = &option_specs[id];
		int column;

		if (!(options & 1U << id))
			continue;
		column = spec->letter ? printf("  -%c, ", spec->letter) : printf("      ");
		column += printf("--%s %s", spec->name, spec->operand ? spec->operand : "");
		end_help_line(column, spec->help);
	}
}

static void show_help(void)
{
	puts("Usage: pmkvadm [-u URI] COMMAND [OPTION]... [--] [ARGUMENT]...\n\nCommands:");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		end_help_line(printf("  %s %s", commands[i].name, commands[i].operands),
			      commands[i].summary);
	list_options("Options of every command", COMMON_OPTIONS);
	puts("\nWithout -u the store is $PMKV_URI, or else file:$XDG_DATA_HOME/pmkv.\n"
	     "Exit status: 0 done, 1 failed, 2 wrong usage, 3 no such key or pool.\n"
	     "See 'pmkvadm COMMAND --help' and pmkvadm(1).");
}

static void show_command_help(const struct command *command)
{
	printf("Usage: pmkvadm [OPTION]... %s%s%s\n\n%s.\n", command->name,
	       *command->operands ? " " : "", command->operands, command->summary);
	list_options("Options", command->options);
	list_options("Options of every command", COMMON_OPTIONS);
}

static enum status refer_to_help(const struct command *command)
{
	fprintf(stderr, "Try 'pmkvadm %s%s--help'.\n", command ? command->name : "",
		command ? " " : "");
	return WRONG_USAGE;
}

static bool list_add(struct list *list, const char *name, const char *text)
{
	if (list->count == LIST_MAX) {
		complain("--%s can be given at most %u times", name, LIST_MAX);
		return false;
	}
	list->items[list->count++] = text;
	return true;
}

static bool take_option(struct adm *adm, int id, const char *text)
{
	const struct option_spec *spec = &option_specs[id];

	adm->text[id] = text ? text : "";
	if (id == OPT_PLUGIN || id == OPT_PARAM)
		return list_add(id == OPT_PLUGIN ? &adm->plugins : &adm->params, spec->name, text);
	if (!spec->parse || spec->parse(text, &adm->number[id]))
		return true;
	complain("--%s takes %s, not '%s'", spec->name, spec->expected, adm->text[id]);
	return false;
}

static int option_id(int found)
{
	for (int id = 0; id < OPT_COUNT; id++)
		if (found == LONG_OPTION + id || found == option_specs[id].letter)
			return id;
	return -1;
}

/* Takes the options, wherever they stand, and gathers the other words at the start of @argv. */
static bool take_options(struct adm *adm, int argc, char **argv)
{
	struct option longs[OPT_COUNT + 1] = { 0 };
	int words = 0;
	int found;

	for (int id = 0; id < OPT_COUNT; id++)
		longs[id] = (struct option){
			.name = option_specs[id].name,
			.has_arg = option_specs[id].operand ? required_argument : no_argument,
			.val = LONG_OPTION + id,
		};

	/* With the leading '-', words come back in order as option 1, even if POSIXLY_CORRECT. */
	for (int at = 1; (found = getopt_long(argc, argv, "-:0hu:", longs, NULL)) != -1;
	     at = optind) {
		int id = option_id(found);

		if (found == 1) {
			argv[words++] = optarg;
		} else if (id < 0) {
			complain(
				found == ':'
					? "%s needs a value"
					: "'%s' is not an option; put -- before a key or value that starts with '-'",
				argv[at]);
			return false;
		} else if (!take_option(adm, id, optarg)) {
			return false;
		}
	}
	while (optind < argc)
		argv[words++] = argv[optind++];
	argv[words] = NULL;
	adm->args = (const char *const *)argv;
	return true;
}

/* Returns how many words @name has, or 0 if @words does not start with them. */
static size_t match_name(const char *name, const char *const *words)
{
	size_t count = 0;

	while (*name) {
		const char *word = words[count++];
		size_t len = strcspn(name, " ");

		if (!word || strlen(word) != len || strncmp(word, name, len) != 0)
			return 0;
		name += len + strspn(name + len, " ");
	}
	return count;
}

static const struct command *take_command(struct adm *adm)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		size_t words = match_name(commands[i].name, adm->args);

		adm->args += words;
		if (words)
			return &commands[i];
	}
	return NULL;
}

static enum status check_options(const struct adm *adm, const struct command *command)
{
	const char *rival = NULL;

	for (int id = 0; id < OPT_COUNT; id++) {
		const char *name = option_specs[id].name;
		unsigned bit = 1U << id;

		if (!adm->text[id] && command->required & bit)
			return complain("%s needs --%s %s", command->name, name,
					option_specs[id].operand);
		if (!adm->text[id])
			continue;
		if (!((command->options | COMMON_OPTIONS) & bit))
			return complain("%s does not take --%s", command->name, name);
		if (command->exclusive & bit && rival)
			return complain("give --%s or --%s, not both", rival, name);
		if (command->exclusive & bit)
			rival = name;
	}
	return DONE;
}

static enum status check_args(const struct adm *adm, const struct command *command)
{
	int count = 0;

	while (adm->args[count])
		count++;
	if (count < command->min_args)
		return complain("%s needs %s", command->name, command->operands);
	if (count > command->max_args)
		return complain("'%s' is one argument too many for %s",
				adm->args[command->max_args], command->name);
	return DONE;
}

static enum status no_command(const struct adm *adm)
{
	const char *word = adm->args[0];
	bool pool = word && !strcmp(word, "pool");
	bool volume = word && !strcmp(word, "volume");
	bool cluster = word && !strcmp(word, "cluster");
	bool access = word && !strcmp(word, "access");

	if (adm->text[OPT_HELP] && (!word || pool || access || cluster || volume)) {
		show_help();
		return DONE;
	}
	if (pool)
		complain("pool is followed by create, list, info, grow, configure or delete");
	else if (volume)
		complain("volume is followed by list, info, chart, restore, keep or delete");
#ifdef HAVE_CLUSTER
	else if (cluster)
		complain("cluster is followed by try, status, add, drain, verify or broadcast");
#endif
	else if (access)
		complain("access is followed by add, set, grant, revoke, remove or list");
	else if (word)
		complain("'%s' is not a command", word);
	else
		complain("no command was given");
	return refer_to_help(NULL);
}

enum status parse_command_line(struct adm *adm, int argc, char **argv)
{
	const struct command *command;

	if (!take_options(adm, argc, argv))
		return refer_to_help(NULL);
	if (adm->text[OPT_VERSION]) {
		puts("pmkvadm " PMKV_VERSION);
		return DONE;
	}
	command = take_command(adm);
	if (!command)
		return no_command(adm);
	if (adm->text[OPT_HELP]) {
		show_command_help(command);
		return DONE;
	}
	if (check_args(adm, command) || check_options(adm, command))
		return refer_to_help(command);
	adm->command = command;
	return DONE;
}
