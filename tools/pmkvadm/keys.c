/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The commands on keys.
 *
 * An embedded store admits one process at a time. So that pipelines such as "get | put" and
 * "find | xargs" work on one, it is opened after the input ends and closed before output starts.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "adm.h"

static enum status explain(struct adm *adm, const struct pmkv_op *op, int rc)
{
	const char *pool = adm->args[0];

	switch (rc) {
	case -ENOENT:
		if (op->opcode == PMKV_OP_SWAP)
			complain("pool '%s' lacks '%s' or '%s'; swap needs both keys", pool,
				 adm->args[1], adm->args[2]);
		else
			complain_about(op->key, op->key_len, "no such key in pool '%s'", pool);
		return NOT_FOUND;
	case -EEXIST:
		return complain_about(op->key, op->key_len,
				      "the key exists; leave out --excl to replace it");
	case -ECANCELED:
		return complain_about(
			op->key, op->key_len,
			"the key is not at version %s; 'pmkvadm stat' shows its version",
			adm->text[OPT_IF_VERSION]);
	case -ENOSPC:
		adm_failed(adm, rc);
		advise_growth(adm);
		return FAILED;
	default:
		return adm_failed(adm, rc);
	}
}

/* Runs @op on the command line's key, under the command line's conditions. */
static enum status run_op(struct adm *adm, struct pmkv_op *op)
{
	int rc;

	op->size = sizeof(*op);
	op->pool = adm->pool;
	op->key = adm->args[1];
	op->key_len = strlen(adm->args[1]);
	op->expected = adm->number[OPT_IF_VERSION];
	if (adm->text[OPT_EXCL])
		op->flags |= PMKV_EXCL;
	if (adm->text[OPT_IF_VERSION])
		op->flags |= PMKV_IF_VERSION;
	rc = adm_run(adm, op);
	return rc ? explain(adm, op, rc) : DONE;
}

static void report_op(const struct adm *adm, const struct pmkv_op *op)
{
	struct pmkv_entry entry = {
		.key = op->key,
		.key_len = op->key_len,
		.value_len = op->value_len,
		.version = op->version,
	};
	cJSON *report = report_begin(adm);

	report_entry(report, &entry);
	report_end(report);
}

static enum status put(struct adm *adm, const void *value, size_t len)
{
	struct pmkv_op op = { .opcode = PMKV_OP_PUT, .value = value, .value_len = len };
	enum status status = adm_open(adm, 0);

	if (!status)
		status = run_op(adm, &op);
	if (!status && adm->text[OPT_JSON])
		report_op(adm, &op);
	return status;
}

enum status cmd_put(struct adm *adm)
{
	enum status status;
	void *value;
	size_t len;
	int rc;

	if (adm->args[2])
		return put(adm, adm->args[2], strlen(adm->args[2]));
	if (isatty(STDIN_FILENO))
		complain("type the value, then Ctrl-D");
	rc = read_value(STDIN_FILENO, &value, &len);
	if (rc)
		return complain("cannot read the value from standard input: %s",
				read_value_error(rc));
	status = put(adm, value, len);
	free(value);
	return status;
}

enum status cmd_get(struct adm *adm)
{
	struct pmkv_op op = { .opcode = PMKV_OP_GET };
	enum status status = run_op(adm, &op);

	if (!status)
		status = adm_disconnect(adm);
	if (!status) {
		fwrite(op.buf, 1, op.value_len, stdout);
		status = output_failed() ? FAILED : DONE;
	}
	pmkv_free(op.buf);
	return status;
}

enum status cmd_stat(struct adm *adm)
{
	struct pmkv_op op = { .opcode = PMKV_OP_STAT };
	enum status status = run_op(adm, &op);

	if (!status)
		report_op(adm, &op);
	return status;
}

enum status cmd_erase(struct adm *adm)
{
	struct pmkv_op op = { .opcode = PMKV_OP_ERASE };

	return run_op(adm, &op);
}

enum status cmd_swap(struct adm *adm)
{
	struct pmkv_op op = {
		.opcode = PMKV_OP_SWAP,
		.value = adm->args[2],
		.value_len = strlen(adm->args[2]),
	};

	return run_op(adm, &op);
}

struct search {
	const struct adm *adm;
	FILE *out;
	uint64_t count;
};

static int print_match(const struct pmkv_entry *entry, void *arg)
{
	struct search *search = arg;
	cJSON *item = report_begin(search->adm);

	if (item) {
		report_entry(item, entry);
		list_item(search->out, search->count, item);
	} else {
		print_key(search->out, entry->key, entry->key_len);
		fputc(search->adm->text[OPT_NULL] ? '\0' : '\n', search->out);
	}
	search->count++;
	return output_failed();
}

static void match_if_given(struct pmkv_query *query, enum pmkv_match match, const char *pattern)
{
	if (!pattern)
		return;
	query->match = match;
	query->pattern = pattern;
	query->pattern_len = strlen(pattern);
}

static enum status find(struct adm *adm, FILE *out)
{
	struct search search = { .adm = adm, .out = out };
	struct pmkv_query query = {
		.size = sizeof(query),
		.since_ns = adm->number[OPT_SINCE],
		.until_ns = adm->number[OPT_UNTIL],
	};
	int rc;

	match_if_given(&query, PMKV_MATCH_EXACT, adm->text[OPT_EXACT]);
	match_if_given(&query, PMKV_MATCH_PREFIX, adm->text[OPT_PREFIX]);
	match_if_given(&query, PMKV_MATCH_REGEX, adm->text[OPT_REGEX]);
	rc = adm->backend ? adm->backend->find(adm, &query, print_match, &search)
			  : pmkv_find(adm->pool, &query, print_match, &search);
	if (rc)
		return rc < 0 ? adm_failed(adm, rc) : FAILED;
	if (adm->text[OPT_JSON])
		list_end(out, search.count);
	return DONE;
}

static enum status print_held(FILE *held)
{
	char bytes[BUFSIZ];
	size_t len;

	if (fflush(held) || ferror(held))
		return complain("cannot hold the list of keys in memory: %s", strerror(errno));
	rewind(held);
	while (!output_failed() && (len = fread(bytes, 1, sizeof(bytes), held)))
		fwrite(bytes, 1, len, stdout);
	return DONE;
}

enum status cmd_find(struct adm *adm)
{
	enum status found;
	enum status status;
	FILE *held;

	if (!adm->embedded)
		return find(adm, stdout);

	/* Not open_memstream(), whose failed writes ferror() does not show. */
	held = must(fdopen(memfd_create("keys", MFD_CLOEXEC), "w+"));
	found = find(adm, held);
	status = adm_disconnect(adm);
	if (!status)
		status = print_held(held);
	fclose(held);
	return found ? found : status;
}
