/* SPDX-License-Identifier: BSD-3-Clause */
/* check: of a pool in use, through its shard; or of a stopped one, from its files. */
#include <errno.h>
#include <pmkv/snapshot.h>

#include "adm.h"

static int count_piece(const struct pmkv_piece *piece, void *arg)
{
	struct sweep *sweep = arg;

	if (piece->flags & PMKV_PIECE_LOST) {
		sweep_note_damage(sweep, piece->key, piece->key_len);
	} else if (!(piece->flags & PMKV_PIECE_DOUBTFUL)) {
		sweep->read.keys += piece->key_len && piece->flags & PMKV_PIECE_LAST;
		sweep->read.bytes += piece->flags & PMKV_PIECE_ALLOCATION ? 0 : piece->len;
	} else {
		sweep->damaged_index = true;
	}
	return 0;
}

static enum status sweep_files(const struct adm *adm, struct sweep *sweep)
{
	struct pmkv_salvage_report found = { .size = sizeof(found) };
	int rc = pmkv_salvage(adm->args[1], adm->args[0], &found, count_piece, sweep);

	if (rc)
		return rc == -ENOENT ? adm_no_pool(adm) : adm_failed(adm, rc);
	explain_damage(&found);
	sweep->damaged_index |= found.flags != 0;
	if (sweep->damaged_index)
		complain("'pmkvadm salvage' copies out what is intact");
	return DONE;
}

enum status cmd_check(struct adm *adm)
{
	struct sweep sweep = {
		.damaged_list = adm->text[OPT_JSON] ? must(cJSON_CreateArray()) : NULL,
	};
	enum status status = adm->args[1] ? sweep_files(adm, &sweep)
					  : adm_open(adm, PMKV_RDONLY) ?: sweep_pool(adm, &sweep);
	bool ok = !sweep.damaged_keys && !sweep.damaged_index;
	cJSON *report;

	if (status) {
		cJSON_Delete(sweep.damaged_list);
		return status;
	}
	report = report_begin(adm);
	report_number(report, "keys", sweep.read.keys);
	report_size(report, "bytes", sweep.read.bytes);
	report_number(report, "damaged", sweep.damaged_keys);
	if (report)
		cJSON_AddItemToObjectCS(report, "damaged_keys", sweep.damaged_list);
	report_flag(report, "index_damaged", sweep.damaged_index);
	report_flag(report, "ok", ok);
	report_end(report);
	return ok ? DONE : FAILED;
}
