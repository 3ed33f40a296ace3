// SPDX-License-Identifier: BSD-3-Clause
#include "cluster/libcurl.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

struct libcurl libcurl;
static struct error fault;

static void load(void)
{
	void *library = dlopen("libcurl.so.4", RTLD_LAZY | RTLD_NODELETE);

#define FOUND(name) &&(libcurl.name = dlsym(library, "curl_" #name))
	if (!(library LIBCURL_CALLS(FOUND)))
		error_set(&fault, "a cluster needs libcurl; install it: %s", dlerror());
}

int libcurl_load(struct error *err)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return *fault.text ? failure(err, -ELIBACC, "%s", fault.text) : 0;
}
