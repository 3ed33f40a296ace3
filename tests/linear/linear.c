// SPDX-License-Identifier: BSD-3-Clause
/*
 * A depth-first search for an order of one key's operations, after Wing and Gong, which
 * remembers the positions that it has been in. Three rules keep it short and lose no order:
 *
 * - An operation that changes nothing is placed as soon as it fits, with no alternative.
 * - One of unknown outcome is placed only just before another that needs it.
 * - Of several such that nothing tells apart, only the earliest is tried.
 *
 * To refute a history, it would still try each set of the unknown ones. So a lenient search
 * comes first, in which they may take effect many times; few bad histories pass even that.
 */
#include "linear.h"

#include <bsd/sys/queue.h>
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

#include "base/base.h"
#include "base/hash.h"

#define UNSEEN	     UINT64_MAX /* stands for every value that no operation saw or expected */
#define SPARE_STEPS  2000000U
#define STEPS_PER_OP 200U
#define REPORT_OPS   24U

struct node {
	const struct linear_op *op;
	uint64_t result; /* the key's value after it, if it changes that */
	TAILQ_ENTRY(node) link;
};
TAILQ_HEAD(nodes, node);

/* A place in the order. */
struct level {
	uint64_t value;
	uint64_t placed;      /* a hash of the set of operations before it */
	uint64_t horizon_ns;  /* one that starts later cannot come next */
	struct node *choice;  /* the one that is being tried here */
	struct node *follows; /* the choice's successor in its list */
};

struct search {
	struct nodes known, unknown; /* those not yet placed, in order of their starts */
	struct level *levels;
	size_t depth, room;
	bool lenient;
	void *visited;
	const struct node *stuck; /* the furthest operation that the search had to place next */
};

static void *must(void *memory)
{
	if (!memory)
		abort();
	return memory;
}

static bool is_unknown(const struct linear_op *op)
{
	return op->outcome == LINEAR_UNKNOWN;
}

static bool changes(const struct linear_op *op)
{
	return op->kind != LINEAR_GET && op->outcome != LINEAR_REFUSED;
}

static bool fits(const struct linear_op *op, uint64_t value)
{
	bool refused = op->outcome == LINEAR_REFUSED;

	switch (op->kind) {
	case LINEAR_GET:
		return value == op->value;
	case LINEAR_ERASE:
		return (value == LINEAR_ABSENT) == refused;
	case LINEAR_CAS:
		return (value != op->expected) == refused;
	default:
		return true;
	}
}

static struct nodes *list_of(struct search *search, const struct node *node)
{
	return is_unknown(node->op) ? &search->unknown : &search->known;
}

/* Whether @op fits now, and did not before any of the unknown ones that were just placed. */
static bool may_come_next(const struct search *search, const struct linear_op *op)
{
	const struct level *level = &search->levels[search->depth];

	if (!fits(op, level->value))
		return false;
	while (level-- > search->levels && is_unknown(level->choice->op))
		if (fits(op, level->value))
			return false;
	return true;
}

static bool has_earlier_twin(const struct search *search, const struct node *node)
{
	for (const struct node *other = TAILQ_FIRST(&search->unknown); other != node;
	     other = TAILQ_NEXT(other, link))
		if (other->op->kind == node->op->kind && other->result == node->result &&
		    (node->op->kind != LINEAR_CAS || other->op->expected == node->op->expected))
			return true;
	return false;
}

static struct node *first_candidate(const struct search *search, struct node *node)
{
	uint64_t horizon_ns = search->levels[search->depth].horizon_ns;

	for (; node && node->op->start_ns <= horizon_ns; node = TAILQ_NEXT(node, link))
		if (may_come_next(search, node->op) &&
		    !(is_unknown(node->op) && has_earlier_twin(search, node)))
			return node;
	return NULL;
}

/* The first choice at a new level; it also sets the horizon. */
static struct node *first_choice(struct search *search)
{
	struct level *level = &search->levels[search->depth];
	struct node *node, *due = TAILQ_FIRST(&search->known);

	for (node = due; node && node->op->start_ns <= due->op->end_ns;
	     node = TAILQ_NEXT(node, link))
		if (node->op->end_ns < due->op->end_ns)
			due = node;
	level->horizon_ns = due->op->end_ns;
	if (!search->stuck || due->op->end_ns > search->stuck->op->end_ns)
		search->stuck = due;

	for (node = first_candidate(search, TAILQ_FIRST(&search->known)); node;
	     node = first_candidate(search, TAILQ_NEXT(node, link)))
		if (!changes(node->op))
			return node;
	return first_candidate(search, TAILQ_FIRST(&search->known))
		       ?: first_candidate(search, TAILQ_FIRST(&search->unknown));
}

static struct node *next_choice(const struct search *search, const struct node *tried)
{
	struct node *node;

	if (!changes(tried->op))
		return NULL;
	node = first_candidate(search, TAILQ_NEXT(tried, link));
	if (node || is_unknown(tried->op))
		return node;
	return first_candidate(search, TAILQ_FIRST(&search->unknown));
}

static int by_address(const void *a, const void *b)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void keep(void *hash)
{
}

/* Two positions with one hash could raise a false alarm, but never hide a fault. */
static bool first_visit(struct search *search)
{
	const struct level *level = &search->levels[search->depth];
	void *hash = (void *)hash64(&level->value, sizeof(level->value), level->placed);

	if (tfind(hash, &search->visited, by_address))
		return false;
	must(tsearch(hash, &search->visited, by_address));
	return true;
}

static bool is_used_up(const struct search *search, const struct node *node)
{
	return !search->lenient || !is_unknown(node->op);
}

static void place(struct search *search, struct node *node)
{
	struct level *level;

	if (search->depth + 1 == search->room) {
		search->room *= 2;
		search->levels = must(reallocarray(search->levels, search->room, sizeof(*level)));
	}
	level = &search->levels[search->depth++];
	level->choice = node;
	level->follows = TAILQ_NEXT(node, link);
	level[1].value = changes(node->op) ? node->result : level->value;
	level[1].placed = level->placed;
	if (is_used_up(search, node)) {
		TAILQ_REMOVE(list_of(search, node), node, link);
		level[1].placed += hash64(&node, sizeof(node), 0);
	}
}

static struct node *take_back(struct search *search)
{
	struct level *level = &search->levels[--search->depth];

	if (!is_used_up(search, level->choice))
		return level->choice;
	if (level->follows)
		TAILQ_INSERT_BEFORE(level->follows, level->choice, link);
	else
		TAILQ_INSERT_TAIL(list_of(search, level->choice), level->choice, link);
	return level->choice;
}

static int find_order(struct search *search, uint64_t steps)
{
	bool fresh = true;

	while (!TAILQ_EMPTY(&search->known)) {
		struct node *node = fresh ? first_choice(search) : NULL;

		while (!node && search->depth)
			node = next_choice(search, take_back(search));
		if (!node)
			return -EILSEQ;
		if (!steps--)
			return -E2BIG;
		place(search, node);
		/* What may follow an unknown one depends on the path, so that is no position. */
		fresh = is_unknown(node->op) || first_visit(search);
	}
	return 0;
}

static void print_op(FILE *to, const struct linear_op *op, uint64_t origin_ns, bool mark)
{
	static const char *const kinds[] = { "get", "put", "erase", "cas" };

	fprintf(to, "%c client %3u: %12" PRId64 " to ", mark ? '>' : ' ', op->client,
		(int64_t)(op->start_ns - origin_ns));
	if (is_unknown(op))
		fprintf(to, "%12s", "unknown");
	else
		fprintf(to, "%12" PRId64, (int64_t)(op->end_ns - origin_ns));
	fprintf(to, " ns  %s", kinds[op->kind]);
	if (op->kind == LINEAR_CAS)
		fprintf(to, " %#" PRIx64 " ->", op->expected);
	if (op->kind != LINEAR_ERASE)
		fprintf(to, " %#" PRIx64, op->value);
	fputs(op->outcome == LINEAR_REFUSED ? ", refused\n" : "\n", to);
}

/* Its neighbours, and whatever wrote the value that it names. */
static void print_failure(FILE *to, int rc, const struct node *nodes, size_t count,
			  const struct node *stuck)
{
	const struct linear_op *op = stuck->op;
	uint64_t named = op->kind == LINEAR_CAS ? op->expected : op->value;

	fprintf(to, "key %u: %s the marked operation\n", op->key,
		rc == -E2BIG ? "the search gave up at" : "no order has a place for");
	for (const struct node *node = nodes; node < nodes + count; node++)
		if ((node + REPORT_OPS >= stuck && node->op->start_ns <= op->end_ns &&
		     node <= stuck + REPORT_OPS) ||
		    (named && changes(node->op) && node->op->value == named))
			print_op(to, node->op, op->start_ns, node == stuck);
}

static bool is_named(const struct node *nodes, size_t count, uint64_t value)
{
	for (const struct node *node = nodes; node < nodes + count; node++)
		if ((node->op->kind == LINEAR_GET && node->op->value == value) ||
		    (node->op->kind == LINEAR_CAS && node->op->expected == value))
			return true;
	return false;
}

static int check_key(struct node *nodes, size_t count, bool lenient, FILE *report)
{
	struct search search = { .room = 1, .lenient = lenient };
	int rc;

	search.levels = must(calloc(search.room, sizeof(*search.levels)));
	TAILQ_INIT(&search.known);
	TAILQ_INIT(&search.unknown);
	for (struct node *node = nodes; node < nodes + count; node++) {
		node->result = node->op->kind == LINEAR_ERASE ? LINEAR_ABSENT : node->op->value;
		if (is_unknown(node->op) && node->result && !is_named(nodes, count, node->result))
			node->result = UNSEEN;
		TAILQ_INSERT_TAIL(list_of(&search, node), node, link);
	}
	rc = find_order(&search, SPARE_STEPS + STEPS_PER_OP * (uint64_t)count);
	if (rc && report)
		print_failure(report, rc, nodes, count, search.stuck);
	tdestroy(search.visited, keep);
	free(search.levels);
	return rc;
}

static int by_key_then_start(const void *left, const void *right)
{
	const struct linear_op *a = ((const struct node *)left)->op;
	const struct linear_op *b = ((const struct node *)right)->op;

	if (a->key != b->key)
		return a->key < b->key ? -1 : 1;
	return (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns);
}

int linear_check(const struct linear_op *ops, size_t count, FILE *report)
{
	struct node *nodes = must(calloc(count + 1, sizeof(*nodes)));
	size_t kept = 0;
	int rc = 0;

	for (const struct linear_op *op = ops; op < ops + count; op++)
		if (op->outcome != LINEAR_VOID && (changes(op) || !is_unknown(op)))
			nodes[kept++].op = op;
	qsort(nodes, kept, sizeof(*nodes), by_key_then_start);
	for (size_t first = 0, end = 0; first < kept && !rc; first = end) {
		while (end < kept && nodes[end].op->key == nodes[first].op->key)
			end++;
		rc = check_key(nodes + first, end - first, true, report)
			     ?: check_key(nodes + first, end - first, false, report);
	}
	free(nodes);
	return rc;
}
