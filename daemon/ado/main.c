// SPDX-License-Identifier: BSD-3-Clause
/* pmkv-ado: confines itself, loads one pool's plugins, and carries out the shard's orders. */
#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ado.h"

#define EXIT_USAGE 2
#define ERRNO_MAX  4095

#define WATCHER_STACK_BYTES (256 * KIB)

struct layer {
	const struct pmkv_plugin *plugin;
	void *state;
};

struct setup setup;

static struct layer layers[ADO_PLUGINS_MAX];
static uint32_t layer_count; /* started */

static const char *take_string(const char **at)
{
	const char *text = *at;

	*at += strlen(text) + 1;
	return text;
}

/* The order is kept for its strings. */
static int setup_read(const struct order *order, struct error *err)
{
	const char *at = (const char *)order->data + sizeof(setup.fixed);
	const char **list;

	memcpy(&setup.fixed, order->data, MIN(order->len, sizeof(setup.fixed)));
	if (setup.fixed.version != ADO_VERSION)
		return failure(err, -EPROTONOSUPPORT,
			       "pmkv-ado is from another version of pmkv; install them together");
	list = calloc(setup.fixed.plugins + setup.fixed.params + 1, sizeof(*list));
	if (!list)
		return failure(err, -ENOMEM, "out of memory");
	setup.pool_name = take_string(&at);
	setup.directory = take_string(&at);
	if (!*setup.directory)
		setup.directory = NULL;
	for (uint32_t i = 0; i < setup.fixed.plugins + setup.fixed.params; i++)
		list[i] = take_string(&at);
	setup.plugins = list;
	setup.params = list + setup.fixed.plugins;
	return 0;
}

/* The other threads may all be busy in a plugin when the shard goes. */
static void *watch_shard(void *arg)
{
	struct pollfd socket = { .fd = ADO_SOCKET, .events = POLLRDHUP };

	while (poll(&socket, 1, -1) < 1)
		;
	_exit(EXIT_FAILURE);
}

static int watcher_start(struct error *err)
{
	pthread_attr_t attr;
	pthread_t thread;
	int rc;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, WATCHER_STACK_BYTES);
	rc = pthread_create(&thread, &attr, watch_shard, NULL);
	pthread_attr_destroy(&attr);
	return rc ? failure(err, -rc, "cannot start a thread: %s", strerror(rc)) : 0;
}

static int plugin_load(const char *path, struct layer *layer, struct error *err)
{
	void *object = dlopen(path, RTLD_NOW | RTLD_LOCAL);

	if (!object)
		return failure(err, -ENOEXEC, "%s", dlerror());
	layer->plugin = dlsym(object, "pmkv_plugin");
	if (!layer->plugin)
		return failure(err, -ENOEXEC, "%s does not define pmkv_plugin; see pmkv-plugin(7)",
			       path);
	if (layer->plugin->version != PMKV_PLUGIN_VERSION ||
	    layer->plugin->size < sizeof(struct pmkv_plugin))
		return failure(
			err, -ENOEXEC,
			"%s is for version %u of the plugin interface, with size %u; rebuild it for version %u",
			path, layer->plugin->version, layer->plugin->size, PMKV_PLUGIN_VERSION);
	return 0;
}

static int plugins_load(struct error *err)
{
	int rc = 0;

	if (setup.fixed.dies_with_parent)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	rc = mapping_result(err) ?: callbacks_prepare(err);
	rc = rc ?: sandbox_enter(err) ?: watcher_start(err);
	for (uint32_t i = 0; !rc && i < setup.fixed.plugins; i++)
		rc = plugin_load(setup.plugins[i], &layers[i], err);
	return rc ?: sandbox_close(err);
}

/* Makes sense of a plugin's failure, and gives it words if it has none. */
static int plugin_failure(struct slot *slot, int rc)
{
	const char *name = strrchr(setup.plugins[slot->layer], '/') + 1;

	if (rc > 0 || rc < -ERRNO_MAX)
		return slot_fail(slot, -EPROTO, "plugin %s returned %d, which is no -errno", name,
				 rc);
	if (slot->err_rc != rc || !*slot->err.text)
		return slot_fail(slot, rc, "plugin %s: %s", name, strerror(-rc));
	return slot_fail(slot, rc, "plugin %s: %s", name, slot->err.text);
}

static int start(struct slot *slot, const struct order *order)
{
	int rc = setup_read(order, &slot->err) ?: plugins_load(&slot->err);

	slot_begin(slot);
	for (; !rc && layer_count < setup.fixed.plugins; layer_count++) {
		struct layer *layer = &layers[layer_count];

		slot->layer = layer_count;
		rc = layer->plugin->start ? layer->plugin->start(&slot->call, &layer->state) : 0;
		if (rc)
			return plugin_failure(slot, rc);
	}
	return rc;
}

static void stop(struct slot *slot)
{
	while (layer_count--) {
		const struct layer *layer = &layers[layer_count];

		if (layer->plugin->stop)
			layer->plugin->stop(&slot->call, layer->state);
	}
}

static int work_prepare(struct slot *slot, const struct ado_work *work)
{
	const struct ado_place *place = &work->value;
	struct pmkv_call *call = &slot->call;

	call->flags = work->flags;
	call->request = work + 1;
	call->request_len = work->request_len;
	call->key = (const uint8_t *)call->request + work->request_len;
	call->key_len = work->key_len;
	call->detached = work->detached_offset ? pool_base + work->detached_offset : NULL;
	call->detached_len = work->detached_len;
	if (!work->key_len || work->event >= PMKV_EVENT_JOIN)
		return 0;

	if (unlikely(place->flags & ADO_STALE)) {
		int rc =
			slot_ask(slot, &(struct wire_request){ .opcode = ADO_RESOLVE }, NULL, NULL);

		if (rc)
			return rc;
		place = answer_data(slot);
	}
	return slot_value(slot, place, work->event ? PMKV_SHARED : work->flags, &call->value);
}

static int run(struct slot *slot, const struct ado_work *work)
{
	int rc = work_prepare(slot, work);

	slot->responds = !work->event;
	for (slot->layer = 0; !rc && slot->layer < layer_count; slot->layer++) {
		const struct layer *layer = &layers[slot->layer];

		if (work->event && layer->plugin->notify)
			layer->plugin->notify(&slot->call, layer->state, work->event);
		else if (!work->event && layer->plugin->invoke)
			rc = layer->plugin->invoke(&slot->call, layer->state);
		if (rc)
			return rc == PMKV_HANDLED ? 0 : plugin_failure(slot, rc);
	}
	return rc;
}

/* The shard has this before the next call begins, so it knows whom a crash is to fail. */
static void done(struct slot *slot, int rc)
{
	struct wire_request request = { .opcode = ADO_DONE, .arg = (uint64_t)-rc };

	if (rc)
		request.data_len = (uint32_t)strlen(slot->err.text);
	if (slot->dirty)
		callbacks_drain();
	slot_add(slot, &request, NULL, slot->err.text);
	channel_send(slot, false);
	slot_finish(slot);
}

static int serve(void)
{
	struct slot *slot = slots;
	int rc = start(slot, channel_next_order());

	done(slot, rc);
	while (!rc) {
		struct order *order = channel_next_order();
		int result;

		slot_begin(slot);
		if (order->type == ADO_STOP) {
			stop(slot);
			done(slot, 0);
			return EXIT_SUCCESS;
		}
		result = run(slot, (const void *)order->data);
		/* What it has leaked comes back only with a new process. */
		if (result == -ENOMEM)
			return ADO_EXIT_MEMORY;
		done(slot, result);
		free(order);
	}
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	struct error err;
	struct stat st;

	if (fstat(ADO_SOCKET, &st) || !S_ISSOCK(st.st_mode)) {
		if (argc == 2 && !strcmp(argv[1], "--version"))
			return printf("pmkv-ado %s\n", pmkv_version()) < 0;
		fputs("pmkv-ado: pmkvd and libpmkv start this program themselves; see pmkv-ado(8)\n",
		      stderr);
		return EXIT_USAGE;
	}
	/* Plugins' threads may still be running, so no destructor may. */
	_exit(channel_open(&err) ? EXIT_FAILURE : serve());
}
