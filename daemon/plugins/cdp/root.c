// SPDX-License-Identifier: BSD-3-Clause
/* Opening, making and committing the root. One word commits each change, so a crash needs no
 * repair. */
#include <stdlib.h>
#include <string.h>

#include "index.h"

#define WORD_BITS   48U
#define WORD_MASK   ((UINT64_C(1) << WORD_BITS) - 1)
#define MAGIC	    UINT64_C(0x72706463b7ab)
#define MAGIC_WORD  (MAGIC | UINT64_C(1) << WORD_BITS)
#define MAGIC_EARLY (~MAGIC_WORD) /* while the root is being made */

/* A number with check bits above it. Zero is never the result. */
static uint64_t seal(uint64_t number)
{
	return number | ((number + 1) * UINT64_C(0x9e3779b97f4a7c15) & ~WORD_MASK);
}

static void store(uint64_t *word, uint64_t value)
{
	*(volatile uint64_t *)word = value;
}

static void persist(const struct index *index, uint64_t *word, uint64_t value)
{
	store(word, value);
	flush(index, word, sizeof(*word));
	fence(index);
}

static uint64_t holds_sum(const struct slot *slot)
{
	return XXH3_64bits(slot->holds, sizeof(slot->holds));
}

int index_allocation(const struct index *index, uint64_t first, uint64_t last,
		     struct pmkv_allocation *found)
{
	int rc;

	*found = (struct pmkv_allocation){ .size = sizeof(*found) };
	rc = index->call->ops->allocation(index->call, index->value, first, found);
	return !rc && found->id > last ? -ENOENT : rc;
}

/* Says what a value is that is no index of this format. */
static int stranger(const struct index *index, uint64_t magic)
{
	const uint8_t *bytes = index->value->data;
	size_t len = index->value->len;
	bool fits = len == sizeof(struct root);
	struct pmkv_allocation found;
	int rc;

	if (!len || (!bytes[0] && !memcmp(bytes, bytes + 1, len - 1)) ||
	    (fits && magic == MAGIC_EARLY)) {
		rc = index_allocation(index, 0, UINT64_MAX, &found) ?: -EUCLEAN;
		return rc == -ENOENT ? refuse(index, rc, "the key has no index yet") : rc;
	}
	if (fits) {
		struct root *root = index->value->data;
		uint64_t words[] = { MAGIC_WORD, 0, 0, 0, 0 };

		/* Only the magic is wrong, if the sum holds for the right one. */
		memcpy(words + 1, (uint8_t *)root + sizeof(magic), sizeof(words) - sizeof(magic));
		if (words[4] == XXH3_64bits(words, offsetof(struct root, sum)))
			return -EUCLEAN;
	}
	if (magic == MAGIC_WORD)
		return -EUCLEAN;
	if ((magic & WORD_MASK) == MAGIC)
		return refuse(index, -EPROTONOSUPPORT, "a newer pmkv wrote the index; upgrade");
	return refuse(index, -EMEDIUMTYPE,
		      "the key holds something else; use another key, or erase it");
}

static bool positions_sound(const struct index *index)
{
	const struct state *state = &index->state;

	return index->quantum && index->quantum <= PMKV_CDP_QUANTUM_MAX &&
	       index->base <= state->released && state->released <= state->aged &&
	       state->aged <= index->count && index->base <= state->spilled &&
	       state->spilled <= index->count && index->count - state->spilled <= TAIL_RECORDS &&
	       state->restored <= index->count;
}

static int root_read(struct index *index)
{
	struct root *root = index->root;
	uint64_t head = root->head & WORD_MASK;

	if (root->sum != sum_of(root, 0))
		return -EUCLEAN;
	if (root->features)
		return refuse(index, -EPROTONOSUPPORT, "a newer pmkv wrote the index; upgrade");
	index->quantum = root->quantum;
	index->base = root->base & WORD_MASK;
	index->count = head / 2;
	index->slot = head % 2;
	index->state = root->slots[index->slot].state;
	if (root->head != seal(head) || root->base != seal(index->base) ||
	    index->state.sum != sum_of(&index->state, 0) || !positions_sound(index))
		return -EUCLEAN;

	/* A host died in a commit. The line before the head has the magic. */
	if (root->unsettled) {
		flush(index, root, offsetof(struct root, base));
		fence(index);
	}
	return 0;
}

int index_open(struct index *index, struct pmkv_call *call, struct pmkv_value *value)
{
	uint64_t magic = 0;

	*index = (struct index){ .call = call, .value = value, .root = value->data };
	if (value->len >= sizeof(magic))
		memcpy(&magic, value->data, sizeof(magic));
	if (magic != MAGIC_WORD || value->len != sizeof(struct root))
		return stranger(index, magic);

	/* Only a plain value, which is open for reading, can be out of line. */
	if ((uintptr_t)value->data % sizeof(uint64_t)) {
		index->aligned = malloc(value->len);
		if (!index->aligned)
			return -ENOMEM;
		index->root = memcpy(index->aligned, value->data, value->len);
	}
	return root_read(index);
}

void index_close(struct index *index)
{
	free(index->aligned);
}

int index_create(struct index *index, const struct state *policy, uint64_t quantum, uint64_t now_ns)
{
	uint64_t fixed[] = { MAGIC_WORD, 0, quantum, now_ns };
	struct state *state;
	struct root *root;

	if (index->value->len != sizeof(*root)) {
		int rc = index->call->ops->resize(index->call, index->value, sizeof(*root));

		if (rc)
			return rc;
	}
	root = index->root = index->value->data;
	persist(index, &root->magic, MAGIC_EARLY);

	root->quantum = quantum;
	root->created_ns = now_ns;
	root->sum = XXH3_64bits(fixed, sizeof(fixed));
	root->head = root->base = seal(0);
	state = &root->slots[0].state;
	*state = *policy;
	state->oldest_ns = now_ns;
	state->holds_sum = holds_sum(&root->slots[0]);
	state->sum = sum_of(state, 0);
	flush(index, root, offsetof(struct root, slots) + sizeof(*state));
	fence(index);

	store(&root->unsettled, true);
	persist(index, &root->magic, MAGIC_WORD);
	store(&root->unsettled, false);
	return root_read(index);
}

const struct hold *index_holds(const struct index *index)
{
	const struct slot *slot = &index->root->slots[index->slot];

	return holds_sum(slot) == index->state.holds_sum ? slot->holds : NULL;
}

struct hold *index_draft_holds(struct index *index)
{
	struct slot *draft = &index->root->slots[!index->slot];
	const struct hold *holds = index_holds(index);

	if (!holds)
		return NULL;
	index->holds_drafted = true;
	return memcpy(draft->holds, holds, sizeof(draft->holds));
}

void index_commit(struct index *index)
{
	struct root *root = index->root;
	const struct slot *old = &root->slots[index->slot];
	struct slot *new = &root->slots[!index->slot];

	if (index->holds_drafted || memcmp(&old->state, &index->state, sizeof(old->state))) {
		if (index->holds_drafted)
			index->state.holds_sum = holds_sum(new);
		else
			memcpy(new->holds, old->holds, sizeof(new->holds));
		index->state.sum = sum_of(&index->state, 0);
		new->state = index->state;
		flush(index, new, offsetof(struct slot, reserved));
		index->slot = !index->slot;
		index->holds_drafted = false;
	} else if (index->count == (root->head & WORD_MASK) / 2) {
		return;
	}
	fence(index);
	store(&root->unsettled, true);
	persist(index, &root->head, seal(index->count * 2 + index->slot));
	store(&root->unsettled, false);
}

void index_move_base(struct index *index, uint64_t base)
{
	index_lock(index);
	store(&index->root->base, seal(base));
	index_unlock(index);
	index->base = base;
}
