// SPDX-License-Identifier: BSD-3-Clause
/* The dedup plugin, which keeps equal blocks once. A store recovers when it is next written. */
#include <openssl/crypto.h>

#include "dedup.h"

static int start(struct pmkv_call *call, void **state)
{
	/* The sandbox would not let it read openssl.cnf. */
	if (OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
		return 0;
	return call->ops->fail(call, -ENOMEM, "libcrypto cannot start");
}

const struct pmkv_plugin pmkv_plugin = {
	.size = sizeof(pmkv_plugin),
	.version = PMKV_PLUGIN_VERSION,
	.start = start,
	.invoke = dedup_invoke,
};
