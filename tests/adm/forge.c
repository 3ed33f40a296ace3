/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A second writer of pmkv-dump(5), sharing no code with pmkvadm, whose checksums hold whatever
 * the records say.
 *
 *   forge VERSION FEATURES [TYPE KEY VALUE]...
 *
 * A VALUE is text, or "=N,N..." for 64-bit numbers, or "+N" to claim N bytes and stop there.
 * The first '%' of a KEY stands for NUL.
 */
#include <endian.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define NUMBERS_MAX 4

static uint64_t sum;

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 0);
}

static void emit(const void *bytes, size_t len)
{
	sum = XXH3_64bits_withSeed(bytes, len, sum);
	fwrite(bytes, 1, len, stdout);
}

static void emit_sum(void)
{
	uint64_t stored = htole64(sum);

	fwrite(&stored, sizeof(stored), 1, stdout);
}

static void emit_head(uint64_t first, uint64_t second)
{
	uint64_t words[] = { htole64(first), htole64(second) };

	emit(words, sizeof(words));
	emit_sum();
}

static void emit_record(uint64_t type, char *key, char *text)
{
	size_t key_len = strlen(key);
	char *nul = strchr(key, '%');
	uint64_t numbers[NUMBERS_MAX];
	const void *value = text;
	size_t len = strlen(text);

	if (nul)
		*nul = '\0';
	if (*text == '+') {
		emit_head(type | key_len << 32, number(text));
		return;
	}
	if (*text == '=') {
		size_t count = 0;

		for (text++; text && count < NUMBERS_MAX; count++)
			numbers[count] = htole64(number(strsep(&text, ",")));
		value = numbers;
		len = count * sizeof(*numbers);
	}
	emit_head(type | key_len << 32, len);
	emit(key, key_len);
	emit(value, len);
	emit_sum();
}

int main(int argc, char **argv)
{
	uint64_t magic;

	if (argc < 3 || argc % 3)
		return 2;
	memcpy(&magic, "PMKVDUMP", sizeof(magic));
	emit_head(le64toh(magic), number(argv[1]) | number(argv[2]) << 32);
	for (int i = 3; i < argc; i += 3)
		emit_record(number(argv[i]), argv[i + 1], argv[i + 2]);
	return fclose(stdout) != 0;
}
