/* SPDX-License-Identifier: BSD-3-Clause */
/* Calling a pool's plugins. As in keys.c, the store is open only between input and output. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adm.h"

struct input {
	void *data;
	size_t len;
};

/* @path is "-" for standard input. */
static enum status read_input(const char *what, const char *path, struct input *input)
{
	bool standard = !strcmp(path, "-");
	int fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
	int rc = fd < 0 ? -errno : 0;

	if (standard && isatty(fd))
		complain("type the %s, then Ctrl-D", what);
	rc = rc ? rc : read_value(fd, &input->data, &input->len);
	if (!standard && fd >= 0)
		close(fd);
	if (!rc)
		return DONE;
	return complain("cannot read the %s from %s: %s", what, standard ? "standard input" : path,
			read_value_error(rc));
}

/* Returns what is wrong with the options together, or NULL. */
static const char *conflict(const struct adm *adm)
{
	const char *const *text = adm->text;
	bool creates = text[OPT_CREATE] || text[OPT_CREATE_SIZE] || text[OPT_EXCL];

	if (text[OPT_DETACHED] && !text[OPT_VALUE])
		return "--detached needs --value FILE";
	if (text[OPT_PARAM] && !text[OPT_PLUGIN])
		return "--param needs --plugin NAME";
	if (text[OPT_SHARED] && (creates || text[OPT_VALUE]))
		return "--shared only reads, so it cannot create a key or take a value";
	if (text[OPT_IF_VERSION] && creates)
		return "--if-version is for a key that exists, so it cannot create one";
	if (!*adm->args[1] && (creates || text[OPT_IF_VERSION]))
		return "a call with no key cannot create one, or check its version";
	if (!adm->args[2] && text[OPT_VALUE] && !strcmp(text[OPT_VALUE], "-"))
		return "standard input cannot be both the request and the value; give REQUEST";
	return NULL;
}

static enum status read_inputs(const struct adm *adm, struct input *request, struct input *value)
{
	const char *value_path = adm->text[OPT_VALUE];

	if (adm->args[2])
		*request = (struct input){ must(strdup(adm->args[2])), strlen(adm->args[2]) };
	else if (read_input("request", "-", request))
		return FAILED;
	return value_path ? read_input("value", value_path, value) : DONE;
}

static unsigned flags_of(const struct adm *adm)
{
	unsigned flags = 0;

	if (adm->text[OPT_CREATE] || adm->text[OPT_CREATE_SIZE])
		flags |= PMKV_CREATE;
	if (adm->text[OPT_EXCL])
		flags |= PMKV_CREATE | PMKV_EXCL;
	if (adm->text[OPT_SHARED])
		flags |= PMKV_SHARED;
	if (adm->text[OPT_DETACHED])
		flags |= PMKV_DETACHED;
	if (adm->text[OPT_IF_VERSION])
		flags |= PMKV_IF_VERSION;
	return flags;
}

/* A plugin may give any error, so the library's words say what it means. */
static enum status explain(struct adm *adm, const struct pmkv_op *op, int rc)
{
	struct pmkv_op stat = { sizeof(stat), PMKV_OP_STAT, .pool = op->pool, .key = op->key,
				.key_len = op->key_len };
	enum status status;

	if (rc == -EOPNOTSUPP && adm->embedded && !adm->text[OPT_PLUGIN])
		return complain("a file: store has no plugins of its own; give --plugin NAME");
	status = adm_failed(adm, rc);
	if (rc == -ENOSPC)
		advise_growth(adm);
	if (rc != -ENOENT)
		return status;
	if (op->key_len && adm_run(adm, &stat) == -ENOENT)
		complain("--create makes a key that is missing");
	return NOT_FOUND;
}

static enum status print_responses(const struct adm *adm, const struct pmkv_op *op)
{
	struct pmkv_response response = { .size = sizeof(response) };
	uint64_t count = 0;

	while (!output_failed() && !pmkv_response_next(op->buf, op->responses_len, &response)) {
		cJSON *item = report_begin(adm);

		if (item) {
			report_number(item, "layer", response.layer);
			report_bytes(item, "data", response.data, response.len);
			list_item(stdout, count++, item);
			continue;
		}
		fwrite(response.data, 1, response.len, stdout);
		if (adm->text[OPT_LINES] || adm->text[OPT_NULL])
			putchar(adm->text[OPT_NULL] ? '\0' : '\n');
	}
	if (adm->text[OPT_JSON])
		list_end(stdout, count);
	return output_failed() ? FAILED : DONE;
}

static enum status invoke(struct adm *adm, const struct input *request, const struct input *value)
{
	struct pmkv_op op = {
		.size = sizeof(op),
		.opcode = adm->text[OPT_VALUE] ? PMKV_OP_INVOKE_PUT : PMKV_OP_INVOKE,
		.flags = flags_of(adm),
		.pool = adm->pool,
		.key = adm->args[1],
		.key_len = strlen(adm->args[1]),
		.value = value->data,
		.value_len = value->len,
		.expected = adm->number[OPT_IF_VERSION],
		.request = request->data,
		.request_len = request->len,
		.create_len = adm->number[OPT_CREATE_SIZE],
	};
	int rc = adm_run(adm, &op);
	enum status status = rc ? explain(adm, &op, rc) : adm_disconnect(adm);

	if (!status)
		status = print_responses(adm, &op);
	pmkv_free(op.buf);
	return status;
}

enum status cmd_invoke(struct adm *adm)
{
	struct input request = { 0 }, value = { 0 };
	enum status status;

	if (conflict(adm)) {
		complain("%s", conflict(adm));
		return WRONG_USAGE;
	}
	status = read_inputs(adm, &request, &value);
	if (!status)
		status = adm_open(adm, 0);
	if (!status)
		status = invoke(adm, &request, &value);
	free(request.data);
	free(value.data);
	return status;
}
