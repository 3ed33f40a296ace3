/* SPDX-License-Identifier: BSD-3-Clause */
/* What the libFuzzer targets share. The script "run" builds and runs them. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct input {
	const uint8_t *at;
	size_t left;
};

/* Each target has these two. The first runs once, and saves the seeds. */
void fuzz_setup(void);
void fuzz_one(struct input input);

void seed_save(const void *bytes, size_t len);

/* Copies the next @len bytes, and zeros for any that are missing. False if none was left. */
bool take(struct input *input, void *to, size_t len);

/* A private folder in memory; and a path in it, which lasts for the next few calls. */
extern const char *scratch_folder;
const char *scratch(const char *name);
void file_store(const char *path, const void *bytes, size_t len);
/* Returns how many bytes the file had; it must fit. */
size_t file_fetch(const char *path, void *bytes, size_t room);

/* Up to NOISE_BYTES that depend on @salt alone. */
#define NOISE_BYTES (1U << 20)
const uint8_t *noise(uint32_t salt);

/* A message must say something, and be safe to show. */
bool is_message(const char *text, size_t len);

__attribute__((noreturn)) void broken(const char *file, int line, const char *claim);
#define require(claim) ((claim) ? (void)0 : broken(__FILE__, __LINE__, #claim))

#endif
