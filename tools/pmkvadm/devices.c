/* SPDX-License-Identifier: BSD-3-Clause */
/* The commands on this host's hardware. */
#include <pmkv/device.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "adm.h"

#define ROW_FORMAT "%-14s %-7s %8s  %-10s %s"

/* Below this, a few clients' buffers and one large transfer use it up. */
#define MEMLOCK_AMPLE_BYTES (4096 * MIB)

struct inventory {
	cJSON *devices; /* NULL for a table */
	cJSON *advice;
	unsigned count[PMKV_DEVICE_OTHER + 1];
};

enum status cmd_format(struct adm *adm)
{
	if (pmkv_device_format(adm->args[0], adm->text[OPT_FORCE] ? PMKV_FORMAT_FORCE : 0))
		return complain("%s", pmkv_errmsg(NULL));
	return DONE;
}

static void advise(struct inventory *inventory, const char *subject, const char *text)
{
	cJSON *item = must(cJSON_CreateObject());

	report_text(item, "subject", subject);
	report_text(item, "text", text);
	cJSON_AddItemToArray(inventory->advice, item);
}

static const char *state_name(const struct pmkv_device *device)
{
	if (device->advice)
		return "needs attention";
	return device->flags & PMKV_DEVICE_BUSY ? "in use" : "ready";
}

static void print_device(const struct pmkv_device *device, const char *kind)
{
	bool rdma = device->kind == PMKV_DEVICE_RDMA;

	printf(ROW_FORMAT, device->name, kind, rdma ? "-" : human_size(device->bytes).text,
	       rdma ? "-" : durability_name(device->durability), state_name(device));
	if (device->flags & PMKV_DEVICE_ODP)
		fputs(", with on-demand paging", stdout);
	if (device->mount) {
		fputs(", on ", stdout);
		print_key(stdout, device->mount, strlen(device->mount));
	}
	putchar('\n');
}

static int add_device(const struct pmkv_device *device, void *arg)
{
	static const char *const kinds[] = { "rdma", "devdax", "fsdax", "other" };
	uint32_t kind = device->kind < ARRAY_SIZE(kinds) ? device->kind : PMKV_DEVICE_OTHER;
	struct inventory *inventory = arg;
	cJSON *item;

	inventory->count[kind]++;
	if (device->advice)
		advise(inventory, device->name, device->advice);
	if (!inventory->devices) {
		print_device(device, kinds[kind]);
		return 0;
	}
	item = must(cJSON_CreateObject());
	report_text(item, "name", device->name);
	report_text(item, "kind", kinds[kind]);
	report_text(item, "state", state_name(device));
	if (kind == PMKV_DEVICE_RDMA) {
		report_flag(item, "on_demand_paging", device->flags & PMKV_DEVICE_ODP);
	} else {
		report_size(item, "size", device->bytes);
		report_text(item, "durability", durability_name(device->durability));
	}
	if (device->mount && is_text(device->mount, strlen(device->mount)))
		report_text(item, "mount", device->mount);
	cJSON_AddItemToArray(inventory->devices, item);
	return 0;
}

static void advise_on_host(struct inventory *inventory, rlim_t memlock)
{
	const unsigned *count = inventory->count;

	if (!count[PMKV_DEVICE_RDMA])
		advise(inventory, "rdma",
		       "no device, so use shm: or tcp://; for a software one, run: rdma link add rxe0 type rxe netdev INTERFACE");
	else if (memlock < MEMLOCK_AMPLE_BYTES)
		advise(inventory, "memlock",
		       "RDMA locks 512 KiB for each connection, and each large value in transfer; raise the limit with ulimit -l unlimited, or LimitMEMLOCK=infinity");
	if (!count[PMKV_DEVICE_DEVDAX] && !count[PMKV_DEVICE_FSDAX])
		advise(inventory, "dax",
		       "no device, so use a directory: on a disk it gives durability power, and on tmpfs process");
	if (count[PMKV_DEVICE_DEVDAX] && access("/dev/pmkv", R_OK | W_OK))
		advise(inventory, "pmkv.ko",
		       "plugins on devdax need /dev/pmkv: load the module, and give pmkvd's user access; see pmkv-module(4)");
}

enum status cmd_devices(struct adm *adm)
{
	cJSON *report = report_begin(adm), *item;
	struct inventory inventory = {
		.devices = report ? must(cJSON_AddArrayToObject(report, "devices")) : NULL,
		.advice = must(cJSON_CreateArray()),
	};
	struct rlimit memlock;

	if (!report)
		printf(ROW_FORMAT "\n", "DEVICE", "KIND", "SIZE", "DURABILITY", "STATE");
	if (pmkv_device_list(add_device, &inventory)) {
		cJSON_Delete(inventory.advice);
		cJSON_Delete(report);
		return complain("%s", pmkv_errmsg(NULL));
	}
	getrlimit(RLIMIT_MEMLOCK, &memlock);
	advise_on_host(&inventory, memlock.rlim_cur);

	if (!report)
		putchar('\n');
	if (memlock.rlim_cur != RLIM_INFINITY)
		report_size(report, "memlock", memlock.rlim_cur);
	else if (report)
		must(cJSON_AddNullToObject(report, "memlock"));
	else
		report_text(NULL, "memlock", "unlimited");
	if (report) {
		cJSON_AddItemToObjectCS(report, "advice", inventory.advice);
	} else {
		cJSON_ArrayForEach(item, inventory.advice)
			report_text(NULL, item->child->valuestring, item->child->next->valuestring);
		cJSON_Delete(inventory.advice);
	}
	report_end(report);
	return DONE;
}
