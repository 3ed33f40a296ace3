/* SPDX-License-Identifier: BSD-3-Clause */
/* A progress bar on standard error, for work that lasts, if someone is watching. */
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "adm.h"

#define REDRAW_NS     (100 * NS_PER_MS)
#define USUAL_COLUMNS 80
#define WORDS_COLUMNS 56 /* all but the bar itself */

static const char filled[] = "########################################";
static const char unfilled[] = "........................................";

static struct {
	const char *label; /* NULL if nobody is watching */
	uint64_t total_keys;
	uint64_t began_ns;
	uint64_t drawn_ns;
	int drawn_columns;
} bar;

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The last column stays empty, or the line would wrap. */
static int usable_columns(void)
{
	struct winsize window = { 0 };

	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	return (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1;
}

bool progress_wanted(void)
{
	return isatty(STDERR_FILENO);
}

void progress_begin(const char *label, uint64_t total_keys)
{
	bar.label = progress_wanted() ? label : NULL;
	bar.total_keys = total_keys;
	bar.began_ns = now_ns();
	bar.drawn_ns = bar.began_ns;
}

static void draw(uint64_t keys, uint64_t bytes)
{
	double share = keys < bar.total_keys ? (double)keys / (double)bar.total_keys : 1;
	double seconds = (double)(bar.drawn_ns - bar.began_ns) / NS_PER_S;
	int columns = usable_columns();
	int cells = MIN(MAX(columns - WORDS_COLUMNS, 0), (int)sizeof(filled) - 1);
	int full = (int)(share * cells);
	char line[256];
	int len = snprintf(line, sizeof(line), "%s [%.*s%.*s] %3d%%  %" PRIu64 " keys  %s  %s/s",
			   bar.label, full, filled, cells - full, unfilled, (int)(share * 100),
			   keys, human_size(bytes).text,
			   human_size((uint64_t)((double)bytes / seconds)).text);

	/* Padded to cover the line before. */
	bar.drawn_columns = MIN(MAX(len, bar.drawn_columns), columns);
	fprintf(stderr, "\r%-*.*s", bar.drawn_columns, bar.drawn_columns, line);
}

void progress_show(uint64_t keys, uint64_t bytes)
{
	if (!bar.label || now_ns() - bar.drawn_ns < REDRAW_NS)
		return;
	bar.drawn_ns = now_ns();
	draw(keys, bytes);
}

void progress_clear(void)
{
	if (bar.drawn_columns)
		fprintf(stderr, "\r%*s\r", bar.drawn_columns, "");
	bar.drawn_columns = 0;
}
