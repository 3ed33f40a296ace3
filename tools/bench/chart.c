// SPDX-License-Identifier: BSD-3-Clause
/*
 * The charted rows as an SVG: a pair of bars for each, on the pair's own scale.
 * Its text is the program's own, or letters and digits, so none needs escaping.
 */
#include "report.h"

#define WIDTH	   760
#define BARS_LEFT  300
#define BAR_LENGTH 320
#define BAR_HEIGHT 15
#define BAR_PITCH  17
#define PAIR_PITCH 48
#define TOP	   36
#define FOOT	   22

/* Mid tones, with no background: each has a contrast of 4 or more on white and on near-black. */
#define PMKV_COLOUR "#2a7ae2"
#define GREY	    "#737b85"

static void write_bar(FILE *file, int y, const char *name, const char *colour, enum unit unit,
		      double figure, double longest)
{
	double length = MAX(BAR_LENGTH * figure / longest, 1);
	char text[TEXT_BYTES];

	format_figure(text, unit, figure);
	fprintf(file, "<rect x='%d' y='%d' width='%.1f' height='%d' rx='2' fill='%s'/>\n",
		BARS_LEFT, y, length, BAR_HEIGHT, colour);
	fprintf(file, "<text x='%.1f' y='%d' fill='%s'>%s %s</text>\n", BARS_LEFT + length + 6,
		y + BAR_HEIGHT - 3, colour, name, text);
}

static void write_pair(FILE *file, int y, const struct outcome *outcome)
{
	const struct row *row = outcome->row;
	double value = series_median(&outcome->value), base = series_median(&outcome->base);

	fprintf(file, "<g text-anchor='end' transform='translate(%d %d)'>\n", BARS_LEFT - 12, y);
	fprintf(file, "<text y='%d'>%s</text>\n", BAR_HEIGHT - 3, row->title);
	fprintf(file, "<text y='%d' fill='%s' font-weight='bold'>%.1f&#215; %s</text>\n</g>\n",
		BAR_PITCH + BAR_HEIGHT - 3, PMKV_COLOUR, series_median(&outcome->score),
		outcome->against);
	write_bar(file, y, "pmkv", PMKV_COLOUR, row->unit, value, MAX(value, base));
	write_bar(file, y + BAR_PITCH, outcome->against, GREY, row->unit, base, MAX(value, base));
}

int report_write_chart(FILE *file, const struct report *report)
{
	int y = TOP, height = TOP + FOOT;

	for (size_t i = 0; i < report->outcome_count; i++)
		height += report->outcomes[i].row->charted ? PAIR_PITCH : 0;
	fprintf(file,
		"<svg xmlns='http://www.w3.org/2000/svg' role='img' width='%d' height='%d' "
		"viewBox='0 0 %d %d' font-family='Helvetica, Arial, sans-serif' font-size='13' "
		"fill='%s'>\n<title>The throughput of pmkv and its peers</title>\n",
		WIDTH, height, WIDTH, height, GREY);
	fprintf(file,
		"<text x='%d' y='18' text-anchor='middle' font-weight='bold'>Operations a second: "
		"one client, %zu keys, %d-byte values</text>\n",
		WIDTH / 2, report->options.keys, DEFAULT_VALUE_BYTES);

	for (size_t i = 0; i < report->outcome_count; i++) {
		if (report->outcomes[i].row->charted) {
			write_pair(file, y, &report->outcomes[i]);
			y += PAIR_PITCH;
		}
	}

	fprintf(file, "<text x='%d' y='%d' text-anchor='middle' font-size='12'>", WIDTH / 2,
		y + 10);
	for (size_t i = 0; i < report->program_count; i++)
		fprintf(file, "%s %s. ", report->programs[i].name, report->programs[i].version);
	fputs("Each pair has its own scale. Local is shared memory, or Valkey's Unix socket."
	      "</text>\n</svg>\n",
	      file);
	return 0;
}
