// SPDX-License-Identifier: BSD-3-Clause
/*
 * All that pmkv knows of libibverbs' private interface for drivers, which has no installed
 * header and changes between releases without notice.
 *
 * To check another release, disassemble its libibverbs.a. The relocations of dummy_ops.c.o give
 * the slots; device.c.o and init.c.o the device; ibv_dereg_mr() and ibv_qp_to_qp_ex() how far
 * past an object it reads. Then name it below, and run the tests of the suites dsa and guest.
 */
#include <dlfcn.h>
#include <limits.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

/* The library has no call that gives its version, but its file is named for it. */
#define CHECKED_LIBRARY "libibverbs.so.1.14.44.0"
#define PRIVATE_VERSION "IBVERBS_PRIVATE_34"

/* libibverbs reads fields of its own after a memory region and a queue pair. Zeros suit. */
#define OBJECT_TAIL_BYTES 256

#define OPERATION_SLOTS 76
#define MATCH_BY_ALIAS	2

typedef void operation_fn(void);

struct device {
	struct ibv_device ibv;
	const struct driver *driver;
	atomic_int references;
	void *list_links[2];
	void *sysfs; /* if NULL, libibverbs opens no device node */
	uint64_t core_support;
};
static_assert(offsetof(struct device, sysfs) == 0x2b8, "struct ibv_device has changed");

struct match {
	void *data;
	const char *alias;
	uint16_t pci_ids[2];
	uint8_t kind; /* 0 ends the table */
};

struct driver {
	const char *name;
	uint32_t lowest_abi;
	uint32_t highest_abi;
	const struct match *matches;
	void *unused[2]; /* static linking, and matching by a function */
	struct verbs_context *(*open)(struct ibv_device *device, int fd, void *data);
	void *import;
	struct device *(*device_alloc)(void *sysfs);
	void (*device_free)(void *device);
};

/* Found at run time, so that another release gets our refusal, not the loader's. */
static struct {
	void (*register_driver)(const struct driver *driver);
	void *(*context_alloc)(struct ibv_device *device, int fd, size_t size, size_t offset,
			       uint32_t driver_id);
	void (*context_uninit)(struct verbs_context *context);
	void (*set_operations)(struct verbs_context *context, operation_fn *const *operations);
	int (*get_context)(struct verbs_context *context, void *command, size_t command_size,
			   void *response, size_t response_size);
	int (*create_cq)(struct ibv_context *context, int entries, struct ibv_comp_channel *channel,
			 int vector, struct ibv_cq *cq, void *command, size_t command_size,
			 void *response, size_t response_size);
	int (*notify_cq)(struct ibv_cq *cq, int solicited_only);
	int (*destroy_cq)(struct ibv_cq *cq);
} private;

static void *library;
static bool accepted;

void *abi_object(size_t size)
{
	return calloc(1, size + OBJECT_TAIL_BYTES);
}

void *abi_original(const char *name)
{
	return dlsym(library, name);
}

/* The module's queue holds nothing: it is the way to the channel. */
int abi_cq_create(struct ibv_context *context, struct ibv_comp_channel *channel, struct ibv_cq *cq)
{
	uint64_t command[(sizeof(struct ib_uverbs_cmd_hdr) + sizeof(struct ib_uverbs_create_cq)) /
			 8];
	struct ib_uverbs_create_cq_resp response = { 0 };

	return private.create_cq(context, 1, channel, 0, cq, command, sizeof(command), &response,
				 sizeof(response));
}

/* See kmod/verbs.c. */
void abi_cq_raise(struct ibv_cq *cq, bool overrun)
{
	private.notify_cq(cq, overrun);
}

/* Withdraws the events that have not been read, and waits until the others are acknowledged. */
int abi_cq_destroy(struct ibv_cq *cq)
{
	return private.destroy_cq(cq);
}

/* Older programs ask for less than the whole struct, but never for less than its first member. */
static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			struct ibv_device_attr_ex *attr, size_t size)
{
	if (size < sizeof(attr->orig_attr))
		return EINVAL;
	memset(attr, 0, size);
	return device_query(context, &attr->orig_attr);
}

static void context_free(struct context *context)
{
	private.context_uninit(&context->verbs); /* which closes cmd_fd and async_fd */
	free(context);
}

static void close_device(struct ibv_context *ibv)
{
	context_fini(context_of(ibv));
	context_free(context_of(ibv));
}

/* libibverbs answers EOPNOTSUPP for the slots that are empty. */
static operation_fn *const operations[OPERATION_SLOTS] = {
	[5] = (operation_fn *)pd_alloc,	      [15] = (operation_fn *)cq_create,
	[19] = (operation_fn *)qp_create,     [26] = (operation_fn *)pd_dealloc,
	[28] = (operation_fn *)mr_deregister, [31] = (operation_fn *)cq_destroy,
	[34] = (operation_fn *)qp_destroy,    [39] = (operation_fn *)close_device,
	[47] = (operation_fn *)qp_modify,     [53] = (operation_fn *)cq_poll,
	[54] = (operation_fn *)qp_post_recv,  [55] = (operation_fn *)qp_post_send,
	[58] = (operation_fn *)query_device,  [60] = (operation_fn *)port_query,
	[61] = (operation_fn *)qp_query,      [68] = (operation_fn *)mr_register,
	[69] = (operation_fn *)cq_arm,
};

static int greet_module(struct context *context)
{
	uint64_t command[(sizeof(struct ib_uverbs_cmd_hdr) + sizeof(struct ib_uverbs_get_context)) /
			 8];
	struct ib_uverbs_get_context_resp response = { 0 };

	return private.get_context(&context->verbs, command, sizeof(command), &response,
				   sizeof(response));
}

/* @fd is the module's device node, or -1. */
static struct verbs_context *open_device(struct ibv_device *device, int fd, void *data)
{
	struct context *context = private.context_alloc(
		device, fd, sizeof(*context), offsetof(struct context, verbs), RDMA_DRIVER_UNKNOWN);
	int rc;

	if (!context)
		return NULL;
	rc = (fd >= 0 ? greet_module(context) : 0) ?: context_init(context);
	if (rc) {
		context_free(context);
		return refuse(rc);
	}
	private.set_operations(&context->verbs, operations);
	return &context->verbs;
}

static struct device *device_alloc(void *sysfs)
{
	return calloc(1, sizeof(struct device));
}

static const struct driver driver = {
	.name = "pmkv",
	.lowest_abi = 1,
	.highest_abi = 1,
	.matches =
		(const struct match[]){ { .alias = "rdma_device:Npmkv*", .kind = MATCH_BY_ALIAS },
					{ 0 } },
	.open = open_device,
	.device_alloc = device_alloc,
	.device_free = free,
};

/* ibv_free_device_list() gives the reference back. */
struct ibv_device *abi_device_hold(void)
{
	static struct device device = {
		.ibv = { .node_type = IBV_NODE_UNSPECIFIED,
			 .transport_type = IBV_TRANSPORT_UNSPECIFIED,
			 .name = PMKV_DSA_DEVICE },
		.driver = &driver,
		.references = 1,
	};

	if (!accepted)
		return NULL;
	device.references++;
	return &device.ibv;
}

#define FIND(field, name) (private.field = dlvsym(library, name, PRIVATE_VERSION))

static bool find_private(void)
{
	return FIND(register_driver, "verbs_register_driver_34") &&
	       FIND(context_alloc, "_verbs_init_and_alloc_context") &&
	       FIND(context_uninit, "verbs_uninit_context") &&
	       FIND(set_operations, "verbs_set_ops") && FIND(get_context, "ibv_cmd_get_context") &&
	       FIND(create_cq, "ibv_cmd_create_cq") && FIND(notify_cq, "ibv_cmd_req_notify_cq") &&
	       FIND(destroy_cq, "ibv_cmd_destroy_cq");
}

__attribute__((constructor)) static void driver_register(void)
{
	char path[PATH_MAX] = "";
	Dl_info info;

	library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
	accepted = dladdr(abi_original("ibv_open_device"), &info) &&
		   realpath(info.dli_fname, path) && !strcmp(basename(path), CHECKED_LIBRARY) &&
		   find_private();
	if (accepted)
	private.register_driver(&driver);
	else fprintf(stderr,
		     "pmkv: " PMKV_DSA_DEVICE
		     " is left out: its driver was checked against " CHECKED_LIBRARY
		     " alone, and this program has %s; "
		     "use that libibverbs, or a pmkv that knows this one\n",
		     path);
}
