/* SPDX-License-Identifier: BSD-3-Clause */
/* Reports: tables for people, JSON for programs. */
#include <bsd/libutil.h>
#include <inttypes.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>

#include "adm.h"
#include "volume/times.h"

#define NAME_COLUMNS	  "15"
#define NUMBER_TEXT_BYTES sizeof("18446744073709551615")

struct size_text human_size(uint64_t bytes)
{
	struct size_text size;

	/* The length that it is given decides how many digits it shows. */
	humanize_number(size.text, sizeof("999 MiB"), (int64_t)bytes, "B", HN_AUTOSCALE,
			HN_DECIMAL | HN_IEC_PREFIXES);
	return size;
}

cJSON *report_begin(const struct adm *adm)
{
	progress_clear();
	return adm->text[OPT_JSON] ? must(cJSON_CreateObject()) : NULL;
}

static void print_row(const char *name, const void *value, size_t len)
{
	printf("%-" NAME_COLUMNS "s ", name);
	print_key(stdout, value, len);
	putchar('\n');
}

void report_text(cJSON *report, const char *name, const char *text)
{
	if (report)
		must(cJSON_AddStringToObject(report, name, text));
	else
		print_row(name, text, strlen(text));
}

void report_number(cJSON *report, const char *name, uint64_t number)
{
	char digits[NUMBER_TEXT_BYTES];

	snprintf(digits, sizeof(digits), "%" PRIu64, number);
	/* Raw, because cJSON's numbers are doubles. */
	if (report)
		must(cJSON_AddRawToObject(report, name, digits));
	else
		report_text(NULL, name, digits);
}

void report_size(cJSON *report, const char *name, uint64_t bytes)
{
	if (report || bytes < 1024)
		report_number(report, name, bytes);
	else
		printf("%-" NAME_COLUMNS "s %" PRIu64 " (%s)\n", name, bytes,
		       human_size(bytes).text);
}

void report_flag(cJSON *report, const char *name, bool flag)
{
	if (report)
		must(cJSON_AddBoolToObject(report, name, flag));
	else
		report_text(NULL, name, flag ? "yes" : "no");
}

void report_bytes(cJSON *report, const char *name, const void *bytes, size_t len)
{
	size_t base64_bytes = (len + 2) / 3 * 4 + 1;
	char base64_name[32];
	char *text;

	if (is_text(bytes, len)) {
		text = must(strndup(bytes, len));
		report_text(report, name, text);
	} else {
		text = must(malloc(base64_bytes));
		b64_ntop(bytes, len, text, base64_bytes);
		snprintf(base64_name, sizeof(base64_name), "%s_base64", name);
		report_text(report, base64_name, text);
	}
	free(text);
}

void report_key(cJSON *report, const void *key, size_t len)
{
	if (report)
		report_bytes(report, "key", key, len);
	else
		print_row("key", key, len);
}

void report_entry(cJSON *report, const struct pmkv_entry *entry)
{
	char text[NUMBER_TEXT_BYTES];

	report_key(report, entry->key, entry->key_len);
	report_size(report, "size", entry->value_len);

	/* A string, because jq and JavaScript would round a number this large. */
	snprintf(text, sizeof(text), "%" PRIu64, entry->version);
	report_text(report, "version", text);
	report_text(report, "written", time_text(entry->version).text);
}

static void print_json(FILE *out, cJSON *json)
{
	char *text = must(cJSON_PrintUnformatted(json));

	fputs(text, out);
	cJSON_free(text);
	cJSON_Delete(json);
}

void report_end(cJSON *report)
{
	if (report) {
		print_json(stdout, report);
		putchar('\n');
	}
	output_failed();
}

void list_item(FILE *out, uint64_t index, cJSON *item)
{
	fputs(index ? ",\n" : "[\n", out);
	print_json(out, item);
}

void list_end(FILE *out, uint64_t count)
{
	fputs(count ? "\n]\n" : "[]\n", out);
}
