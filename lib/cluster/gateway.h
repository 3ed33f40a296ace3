/* SPDX-License-Identifier: BSD-3-Clause */
/* What etcd.c needs of gateway.c. */
#ifndef CLUSTER_GATEWAY_H
#define CLUSTER_GATEWAY_H

#include "cluster/etcd.h"
#include "cluster/libcurl.h"

#define ENDPOINTS_MAX 9U

struct etcd {
	CURL *curl;
	struct error *err;
	char prefix[PMKV_NODE_NAME_MAX + sizeof("/pmkv//")];
	char *endpoints[ENDPOINTS_MAX];
	uint32_t endpoint_count;
	uint32_t current;	  /* the last that answered */
	char *login;		  /* the request that gets a token, or NULL */
	struct curl_slist *token; /* the header that holds one, or NULL */
	uint64_t revision;
	char curl_error[CURL_ERROR_SIZE];
};

/* Posts to /v3/@path at each member until one answers. The caller deletes the reply. */
int gateway_post(struct etcd *etcd, const char *path, const char *request, cJSON **reply);

#endif
