// SPDX-License-Identifier: BSD-3-Clause
#include "json.h"

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"

#define TEXT_MAX_BYTES MIB
#define DEPTH_MAX      16
#define BLANKS	       " \t\r\n"

static const char *skip_blanks(const char *at)
{
	return at + strspn(at, BLANKS);
}

static int bad_text(struct error *err, const char *text, const char *at, const char *what)
{
	const char *line_start = text;
	unsigned int line = 1;

	for (const char *c = text; c < at; c++) {
		if (*c == '\n' || (*c == '\r' && c[1] != '\n')) {
			line++;
			line_start = c + 1;
		}
	}
	return failure(err, -EINVAL, "line %u, column %td: %s", line, at - line_start + 1, what);
}

/* cJSON takes any bytes, and a path in another encoding would name another directory. */
static int check_encoding(char *text, size_t len, struct error *err)
{
	iconv_t utf8 = iconv_open("UTF-8", "UTF-8");
	size_t left = strlen(text), room = left;
	char *copy, *in = text, *out;

	if (utf8 == (iconv_t)-1)
		return failure(err, -errno, "cannot check the encoding: %m");
	out = copy = or_exit(malloc(room + 1));
	iconv(utf8, &in, &left, &out, &room);
	iconv_close(utf8);
	free(copy);
	if (in != text + len)
		return bad_text(err, text, in, "expected UTF-8 text; save the file as UTF-8");
	return 0;
}

/* Leaves @at on the closing quote, or on the fault whose description it returns. */
static const char *scan_string(const char **at)
{
	for ((*at)++; **at != '"'; (*at)++) {
		if (!**at || **at == '\n' || **at == '\r')
			return "expected a closing quote before the end of the line";
		if (**at != '\\')
			continue;
		if (!strncmp(*at, "\\u0000", 6))
			return "a string cannot hold \\u0000"; /* cJSON would cut it there */
		if (!(*at)[1] || !strchr("\"\\/bfnrtu", (*at)[1]))
			return "expected a JSON escape; write a backslash as \\\\";
		(*at)++;
	}
	return NULL;
}

/*
 * cJSON says only roughly where it stopped, and never why. This finds the
 * common slips: it returns the first one's description, and leaves @at on it.
 */
static const char *find_slip(const char **at)
{
	int depth = 0;

	for (; **at; (*at)++) {
		const char *slip = NULL;

		if (**at == '"')
			slip = scan_string(at);
		else if (strchr("{[", **at) && ++depth > DEPTH_MAX)
			slip = "nested more than 16 deep";
		else if (strchr("}]", **at) && --depth == 0)
			return NULL;
		else if (**at == ',' && strspn(skip_blanks(*at + 1), "}]"))
			slip = "expected no comma after the last item";
		else if (strchr("/#", **at))
			slip = "expected a string in double quotes; JSON has no comments";
		else if (**at == '\'')
			slip = "expected double quotes, not single ones";
		if (slip)
			return slip;
	}
	return depth > 0 ? "the text ends early; expected a closing bracket or brace" : NULL;
}

static int parse(char *text, size_t len, cJSON **out, struct error *err)
{
	const char *slip, *slip_at = text, *end = text;
	int rc = check_encoding(text, len, err);
	cJSON *root;

	if (rc)
		return rc;
	if (!*skip_blanks(text))
		return failure(err, -EINVAL, "it is empty; expected a JSON object");

	slip = find_slip(&slip_at);
	root = cJSON_ParseWithOpts(text, &end, false);
	if (root && !slip && !*skip_blanks(end)) {
		*out = root;
		return 0;
	}

	if (slip && (root || slip_at <= end + strcspn(end, "\r\n")))
		rc = bad_text(err, text, slip_at, slip);
	else if (root)
		rc = bad_text(err, text, skip_blanks(end), "expected nothing after the JSON value");
	else
		rc = bad_text(
			err, text, end,
			"invalid JSON; expected a comma, a colon, a quoted key, a value or a closing bracket");
	cJSON_Delete(root);
	return rc;
}

/* Reads one byte past the limit, so that the caller sees a file that is too long. */
static int read_file(const char *path, char *text, size_t *len, struct error *err)
{
	FILE *file = fopen(path, "re");
	int rc = 0;

	if (!file)
		return failure(err, -errno, "cannot open it: %m");
	*len = fread(text, 1, TEXT_MAX_BYTES + 1, file);
	if (ferror(file))
		rc = failure(err, -errno, "cannot read it: %m");
	fclose(file);
	return rc;
}

bool json_is_inline(const char *source)
{
	return *skip_blanks(source) == '{';
}

int json_load(const char *source, cJSON **out, struct error *err)
{
	char *text = or_exit(calloc(1, TEXT_MAX_BYTES + 2));
	size_t len = 0;
	int rc = 0;

	if (json_is_inline(source))
		len = snprintf(text, TEXT_MAX_BYTES + 1, "%s", source);
	else
		rc = read_file(source, text, &len, err);
	if (!rc && len > TEXT_MAX_BYTES)
		rc = failure(err, -E2BIG, "it is larger than the limit of 1 MiB");
	if (!rc)
		rc = parse(text, len, out, err);
	free(text);
	return rc;
}
