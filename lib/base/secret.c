// SPDX-License-Identifier: BSD-3-Clause
#include "base/secret.h"

#include <openssl/crypto.h>
#include <string.h>
#include <sys/stat.h>

#define NAME_CHARS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._@-"

bool secret_read(const char *text, uint8_t secret[SECRET_BYTES])
{
	size_t len;

	return text && OPENSSL_hexstr2buf_ex(secret, SECRET_BYTES, &len, text, '\0') &&
	       len == SECRET_BYTES;
}

bool principal_name_valid(const char *name)
{
	size_t len = name ? strspn(name, NAME_CHARS) : 0;

	return len && len <= PRINCIPAL_NAME_MAX && !name[len];
}

int secret_check_file(const char *path, struct error *err)
{
	struct stat st;

	if (stat(path, &st))
		return failure(err, -errno, "cannot open it: %m");
	if (st.st_mode & (S_IWGRP | S_IRWXO))
		return failure(err, -EACCES,
			       "its mode %03o opens it to other users; run chmod 600 on it",
			       st.st_mode & ACCESSPERMS);
	return 0;
}
