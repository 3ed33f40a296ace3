/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * libcurl, loaded when a cluster is first used. With its thirty libraries it would
 * otherwise slow every start of pmkvd and pmkvadm, in a cluster or not.
 */
#ifndef CLUSTER_LIBCURL_H
#define CLUSTER_LIBCURL_H

#include <curl/curl.h>

#include "base/error.h"

#define LIBCURL_CALLS(X)  \
	X(easy_cleanup)   \
	X(easy_getinfo)   \
	X(easy_init)      \
	X(easy_perform)   \
	X(easy_setopt)    \
	X(easy_strerror)  \
	X(free)           \
	X(slist_append)   \
	X(slist_free_all) \
	X(url)            \
	X(url_cleanup)    \
	X(url_get)        \
	X(url_set)

extern struct libcurl {
#define DECLARE(name) typeof(curl_##name) *(name);
	LIBCURL_CALLS(DECLARE)
#undef DECLARE
} libcurl;

/* From any thread. Once it has returned 0, the table is filled in for good. */
int libcurl_load(struct error *err);

#endif
