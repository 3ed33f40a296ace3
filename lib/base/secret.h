/* SPDX-License-Identifier: BSD-3-Clause */
/* Principals' secrets, and the files that hold them. */
#ifndef BASE_SECRET_H
#define BASE_SECRET_H

#include "base/base.h"
#include "base/error.h"

#define SECRET_BYTES	   32U
#define PRINCIPAL_NAME_MAX 64U

/* In files, a secret is 64 hexadecimal digits. False if @text, which may be NULL, is not. */
bool secret_read(const char *text, uint8_t secret[SECRET_BYTES]);

/* 1 to 64 ASCII letters, digits and "._@-". @name may be NULL. */
bool principal_name_valid(const char *name);

/* Refuses a file that others may use, or that its group may change. The message omits @path. */
int secret_check_file(const char *path, struct error *err);

#endif
