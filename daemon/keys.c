// SPDX-License-Identifier: BSD-3-Clause
/* Every key here is described in pmkvd.conf(5) or pmkv-access(5). */
#include "keys.h"

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "log.h"
#include "shard/access.h"

static const char *const providers[] = { "sockets", "verbs", NULL };
static const char *const backends[] = {
	"hstore", "hstore-cc", "hstore-mc", "hstore-mr", "mapstore", NULL,
};
static const char *const signals[] = { "post-put", "post-get", "post-erase", NULL };
static const char *const security_modes[] = { "none", "tls-auth", "tls:auth", "tls-hmac", NULL };

static const struct key a_text = { .type = KEY_TEXT };
static const struct key a_name = { .type = KEY_NAME };
static const struct key a_signal = { .type = KEY_CHOICE, .choices = signals };

static const struct key dax_keys[] = {
	{ "path", KEY_NAME, .required = true },
	{ "addr", .type = KEY_ADDRESS },
	{ "region_id", KEY_INTEGER, .max = INT_MAX },
	{ 0 },
};
static const struct key a_dax = { .type = KEY_OBJECT, .inner = dax_keys };

static const struct key shard_keys[] = {
	{ "data", .type = KEY_NAME },
	{ "listen", KEY_ARRAY, .inner = &a_name },
	{ "core", KEY_INTEGER, .max = CORE_MAX },
	{ "port", KEY_INTEGER, .max = UINT16_MAX },
	{ "addr", .type = KEY_NAME },
	{ "net", .type = KEY_NAME },
	{ "default_backend", KEY_CHOICE, .choices = backends },
	{ "dax_config", KEY_ARRAY, .inner = &a_dax },
	{ "index", .type = KEY_TEXT },
	{ "ado_plugins", KEY_ARRAY, .inner = &a_name },
	{ "ado_cores", .type = KEY_CORES },
	{ "ado_core_count", KEY_NUMBER, .max = CORE_MAX + 1 },
	{ "ado_params", KEY_MAP, .inner = &a_text },
	{ "ado_signals", KEY_ARRAY, .inner = &a_signal },
	{ "ado_memory_mib", KEY_INTEGER, .max = 1 << 21 },
	{ "ado_timeout_ms", KEY_INTEGER, .max = INT_MAX },
	{ "ado_directory", .type = KEY_NAME },
	{ "ado_network", .type = KEY_BOOLEAN },
	{ "ado_unconfined", .type = KEY_BOOLEAN },
	{ "security_mode", KEY_CHOICE, .choices = security_modes },
	{ "security_port", KEY_INTEGER, .max = UINT16_MAX },
	{ 0 },
};
static const struct key a_shard = { .type = KEY_OBJECT, .inner = shard_keys };

static const struct key resources_keys[] = {
	{ "ado_cores", .type = KEY_CORES },
	{ "ado_manager_core", KEY_INTEGER, .max = CORE_MAX },
	{ 0 },
};

static const struct key security_keys[] = {
	{ "access_path", .type = KEY_NAME },
	{ "cert_path", .type = KEY_NAME },
	{ "key_path", .type = KEY_NAME },
	{ "ca_path", .type = KEY_NAME },
	{ 0 },
};

static const struct key limits_keys[] = {
	{ "connections", KEY_INTEGER, .max = INT_MAX },
	{ "handshake_ms", KEY_INTEGER, .max = INT_MAX },
	{ "pools", KEY_INTEGER, .max = INT_MAX },
	{ 0 },
};

static const struct key cluster_keys[] = {
	{ "group", KEY_NAME, .required = true },
	{ "addr", .type = KEY_NAME },
	{ "name", .type = KEY_NAME },
	{ "port", KEY_INTEGER, .max = UINT16_MAX },
	{ "etcd", .type = KEY_NAME },
	{ "etcd_ca_path", .type = KEY_NAME },
	{ "etcd_cert_path", .type = KEY_NAME },
	{ "etcd_key_path", .type = KEY_NAME },
	{ "etcd_user", .type = KEY_NAME },
	{ "etcd_password_path", .type = KEY_NAME },
	{ "credentials_path", .type = KEY_NAME },
	{ "lease_seconds", KEY_INTEGER, .max = 3600 },
	{ "silence_ms", KEY_INTEGER, .max = INT_MAX },
	{ 0 },
};

static const struct key root_keys[] = {
	{ "shards", KEY_ARRAY, .required = true, .inner = &a_shard },
	{ "net_providers", KEY_CHOICE, .choices = providers },
	{ "debug_level", KEY_INTEGER, .max = INT_MAX },
	{ "log_level", KEY_CHOICE, .choices = log_levels },
	{ "metrics", .type = KEY_NAME },
	{ "ado_path", .type = KEY_TEXT },
	{ "resources", KEY_OBJECT, .inner = resources_keys },
	{ "security", KEY_OBJECT, .inner = security_keys },
	{ "limits", KEY_OBJECT, .inner = limits_keys },
	{ "cluster", KEY_OBJECT, .inner = cluster_keys },
	{ 0 },
};

const struct key root_key = { .type = KEY_OBJECT, .inner = root_keys };

static const struct key a_right = { .type = KEY_CHOICE, .choices = right_names };
static const struct key some_rights = { .type = KEY_ARRAY, .inner = &a_right };

static const struct key principal_keys[] = {
	{ "secret", .type = KEY_NAME },
	{ "user", .type = KEY_NAME },
	{ "certificate", .type = KEY_NAME },
	{ "pools", KEY_MAP, .inner = &some_rights },
	{ "quota_mib", KEY_INTEGER, .max = INT_MAX },
	{ "connections", KEY_INTEGER, .max = INT_MAX },
	{ "map", .type = KEY_BOOLEAN },
	{ 0 },
};
static const struct key a_principal = { .type = KEY_OBJECT, .inner = principal_keys };

static const struct key access_keys[] = {
	{ "principals", KEY_MAP, .required = true, .inner = &a_principal },
	{ 0 },
};

const struct key access_key = { .type = KEY_OBJECT, .inner = access_keys };

const char *const stray_keys[] = { "ado_core_number", "ado_core", "pm_path", "cert", NULL };
