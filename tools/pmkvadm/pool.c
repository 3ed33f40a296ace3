/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands on a whole pool or shard. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "adm.h"

const char *durability_name(uint32_t durability)
{
	static const char *const names[] = {
		[PMKV_DURABILITY_NONE] = "none",
		[PMKV_DURABILITY_PROCESS] = "process",
		[PMKV_DURABILITY_POWER] = "power",
	};

	return durability < ARRAY_SIZE(names) ? names[durability] : "unknown";
}

static const char *medium_name(uint32_t medium)
{
	static const char *const names[] = {
		[PMKV_MEDIUM_MEMORY] = "memory",
		[PMKV_MEDIUM_FILE] = "file",
		[PMKV_MEDIUM_PMEM] = "pmem",
	};

	return medium < ARRAY_SIZE(names) ? names[medium] : "unknown";
}

enum status cmd_pool_info(struct adm *adm)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(adm->pool, &info);
	cJSON *report;

	if (rc)
		return adm_failed(adm, rc);
	report = report_begin(adm);
	report_text(report, "name", adm->args[0]);
	report_size(report, "size", info.total_bytes);
	report_size(report, "used", info.used_bytes);
	report_size(report, "index", info.index_bytes);
	report_number(report, "count", info.count);
	if (report || info.allocations)
		report_number(report, "allocations", info.allocations);
	report_text(report, "durability", durability_name(info.durability));
	report_text(report, "medium", medium_name(info.medium));
	report_flag(report, "ordered", info.flags & PMKV_POOL_ORDERED);
	report_flag(report, "damaged", info.flags & PMKV_POOL_DAMAGED);
	if (report || info.flags & PMKV_POOL_UNSAFE_SHUTDOWN)
		report_flag(report, "unsafe_shutdown", info.flags & PMKV_POOL_UNSAFE_SHUTDOWN);
	report_end(report);
	return DONE;
}

/* A change is silent for people; a program is told the pool's new state. */
static enum status changed(struct adm *adm, int rc)
{
	if (rc)
		return adm_failed(adm, rc);
	return adm->text[OPT_JSON] ? cmd_pool_info(adm) : DONE;
}

enum status cmd_pool_create(struct adm *adm)
{
	struct pmkv_pool_opts opts = {
		.size = sizeof(opts),
		.expected_count = adm->number[OPT_EXPECTED_COUNT],
	};
	const char *name = adm->args[0];
	int rc = pmkv_pool_create(adm->conn, name, adm->number[OPT_SIZE], PMKV_EXCL, &opts,
				  &adm->pool);

	if (rc == -EEXIST && !adm->text[OPT_EXCL]) {
		rc = pmkv_pool_open(adm->conn, name, PMKV_RDONLY, &adm->pool);
		if (!rc)
			complain(
				"pool '%s' exists, and is left as it is; 'pmkvadm pool grow' enlarges it",
				name);
	}
	return changed(adm, rc);
}

enum status cmd_pool_grow(struct adm *adm)
{
	/* Too small a size is no misuse of the tool: it depends on the pool. */
	return changed(adm, pmkv_pool_grow(adm->pool, adm->number[OPT_SIZE])) ? FAILED : DONE;
}

enum status cmd_pool_configure(struct adm *adm)
{
	return changed(adm,
		       pmkv_pool_configure(adm->pool, PMKV_SET_ORDERED, adm->number[OPT_ORDERED]));
}

enum status cmd_pool_delete(struct adm *adm)
{
	int rc = pmkv_pool_delete(adm->conn, adm->args[0]);

	if (rc == -ENOENT)
		return adm_no_pool(adm);
	return rc ? adm_failed(adm, rc) : DONE;
}

void advise_growth(struct adm *adm)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };

	if (!pmkv_pool_info(adm->pool, &info))
		complain(
			"to make room, erase keys or grow the pool, for example: pmkvadm pool grow '%s' --size %" PRIu64
			"M",
			adm->args[0], 2 * info.total_bytes / MIB);
}

enum status check_copy_is_whole(const struct adm *adm)
{
	struct pmkv_pool_info info = { .size = sizeof(info) };
	int rc = pmkv_pool_info(adm->pool, &info);

	if (rc)
		return adm_failed(adm, rc);
	if (!info.allocations || adm->text[OPT_KEYS_ONLY])
		return DONE;
	return complain(
		"%s cannot carry what plugins have allocated in pool '%s' (allocations: %" PRIu64
		"); for a backup, use dump; or give --keys-only",
		adm->command->name, adm->args[0], info.allocations);
}

int list_pool(const char *name, uint64_t size, void *arg)
{
	struct listing *listing = arg;
	cJSON *item = report_begin(listing->adm);

	if (item) {
		report_text(item, "name", name);
		report_size(item, "size", size);
		list_item(stdout, listing->count, item);
	} else {
		if (!listing->count)
			printf("%8s  %s\n", "SIZE", "NAME");
		printf("%8s  ", human_size(size).text);
		print_key(stdout, name, strlen(name));
		putchar('\n');
	}
	listing->count++;
	return output_failed();
}

enum status cmd_pool_list(struct adm *adm)
{
	struct listing listing = { .adm = adm };
	int rc = pmkv_pool_list(adm->conn, list_pool, &listing);

	if (rc)
		return rc < 0 ? adm_failed(adm, rc) : FAILED;
	if (adm->text[OPT_JSON])
		list_end(stdout, listing.count);
	return DONE;
}

enum status cmd_stats(struct adm *adm)
{
	struct pmkv_stats stats = { .size = sizeof(stats) };
	int rc = pmkv_stats(adm->conn, &stats);
	cJSON *report;

	if (rc)
		return adm_failed(adm, rc);
	report = report_begin(adm);
	report_text(report, "durability", durability_name(stats.durability));
	report_number(report, "uptime_ms", stats.uptime_ns / NS_PER_MS);
	report_number(report, "clients", stats.clients);
	report_number(report, "pools", stats.pools);
	report_number(report, "requests", stats.requests);
	report_number(report, "failures", stats.failures);
	report_number(report, "puts", stats.puts);
	report_number(report, "gets", stats.gets);
	report_number(report, "erases", stats.erases);
	report_number(report, "direct_puts", stats.direct_puts);
	report_number(report, "direct_gets", stats.direct_gets);
	report_size(report, "bytes_in", stats.bytes_in);
	report_size(report, "bytes_out", stats.bytes_out);
	report_number(report, "commits", stats.commits);
	report_size(report, "zero_copy_bytes", stats.zero_copy_bytes);
	report_end(report);
	return DONE;
}
