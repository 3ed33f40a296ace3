/* SPDX-License-Identifier: BSD-3-Clause */
/* A shard's metrics, which pmkv-metrics(7) lists. */
#ifndef PMKV_METRICS_H
#define PMKV_METRICS_H

#include <pmkv/pmkv.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * pmkv_metrics() - read the shard's metrics, in the text format of Prometheus
 * @text: receives a string, which the caller frees with pmkv_free()
 */
PMKV_API int pmkv_metrics(struct pmkv_conn *conn, char **text);

#ifdef __cplusplus
}
#endif

#endif
