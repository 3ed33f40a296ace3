// SPDX-License-Identifier: BSD-3-Clause
#include "store/salvage.h"

#include "client/internal.h"

int pmkv_salvage(const char *path, const char *name, struct pmkv_salvage_report *report,
		 pmkv_piece_fn *visit, void *arg)
{
	struct error *err = thread_error();
	struct remains remains;
	int rc;

	if (!path || !visit)
		return failure(err, -EINVAL, "the path or the visitor is NULL");
	rc = sized_check(report, sizeof(*report), "pmkv_salvage_report", err)
		     ?: wire_check_name(name, name ? strnlen(name, PMKV_NAME_MAX + 1) : 0, err);
	rc = rc ?: remains_open(&remains, path, name, err);
	if (rc)
		return rc;
	rc = store_salvage(&remains, report, visit, arg, err);
	remains_close(&remains);
	return rc;
}
