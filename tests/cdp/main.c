// SPDX-License-Identifier: BSD-3-Clause
/* What the tests in the real host share. */
#include <inttypes.h>

#include "suite.h"

void model_fail(const struct pmkv_cdp *index, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vprint_error(format, args);
	va_end(args);
	fail_msg("\nthe last failure was: %s", pmkv_errmsg(index->conn));
	abort();
}

struct pmkv_cdp index_named(const char *key)
{
	return (struct pmkv_cdp){
		.size = sizeof(struct pmkv_cdp),
		.conn = rig.conn,
		.pool = rig.pool,
		.key = key,
		.key_len = strlen(key),
	};
}

struct pmkv_cdp index_made(const char *key, const struct pmkv_cdp_policy *policy)
{
	struct pmkv_cdp index = index_named(key);

	assert_ok(pmkv_cdp_configure(&index, policy, PMKV_CREATE | PMKV_EXCL));
	return index;
}

struct pmkv_cdp_info info_of(const struct pmkv_cdp *index)
{
	struct pmkv_cdp_info info = { .size = sizeof(info) };

	assert_ok(pmkv_cdp_info(index, &info));
	return info;
}

int write_one(const struct pmkv_cdp *index, uint64_t block, uint64_t count, uint64_t address)
{
	struct pmkv_cdp_write write = { sizeof(write), 0, block, count, address };

	return pmkv_cdp_update(index, &write, 1, NULL);
}

int write_many(const struct pmkv_cdp *index, uint64_t first, uint64_t stride, uint64_t blocks)
{
	struct pmkv_cdp_write writes[PMKV_CDP_WRITES_MAX];

	for (uint64_t i = 0; i < PMKV_CDP_WRITES_MAX; i++)
		writes[i] = (struct pmkv_cdp_write){ sizeof(*writes), 0,
						     (first + i) * stride % blocks, 1, first + i };
	return pmkv_cdp_update(index, writes, PMKV_CDP_WRITES_MAX, NULL);
}

static int print_run(uint64_t block, uint64_t count, uint64_t address, void *arg)
{
	const char **so_far = arg;

	*so_far = text("%s%" PRIu64 "+%" PRIu64 "@%" PRIu64 " ", *so_far, block, count, address);
	return 0;
}

const char *runs_at(const struct pmkv_cdp *index, uint64_t time_ns)
{
	const char *runs = "";
	int rc = pmkv_cdp_query(index, time_ns, 0, PMKV_CDP_END, print_run, &runs);

	return rc ? strerrorname_np(-rc) : runs;
}

int main(int argc, char **argv)
{
	if (argc < 5 || argc > 6) {
		fprintf(stderr,
			"usage: %s PMKVD SCRIBBLE file|shm|tcp disk|tmpfs|lines [TEST-GLOB]\n",
			argv[0]);
		return 2;
	}
	rig_aim(argv[1], argv[3], argv[4], argv[5]);
	target.probe = argv[2];
	return test_history() + test_refusals() + test_tier() != 0;
}
