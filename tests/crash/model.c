// SPDX-License-Identifier: BSD-3-Clause
#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define STATE_TEXT_MAX 96U

void model_copy(struct model *to, const struct model *from)
{
	*to = *from;
	memset(&to->staged, 0, sizeof(to->staged));
	for (size_t i = 0; i < from->staged.count; i++)
		*array_add(&to->staged) = from->staged.at[i];
}

void model_free(struct model *model)
{
	free(model->staged.at);
}

void model_clear(struct model *model)
{
	const struct model_key *keys = model->keys;

	model_free(model);
	*model = (struct model){ .keys = keys, .pool = POOL_ABSENT };
}

static void set_state(struct model *model, uint32_t key, struct key_state state)
{
	model->count += state.present - model->states[key].present;
	model->states[key] = state;
}

size_t model_begin(struct model *model)
{
	model->group++;
	return model->staged.count;
}

void model_stage(struct model *model, uint32_t key, struct key_state state)
{
	struct change *change = NULL;

	/* A state that its own group replaces must never be seen. */
	for (size_t i = model->staged.count; i-- && model->staged.at[i].group == model->group;) {
		if (model->staged.at[i].key == key)
			change = &model->staged.at[i];
	}
	if (!change) {
		change = array_add(&model->staged);
		*change = (struct change){ key, model->group, .before = model->states[key] };
	}
	state.version = 0;
	change->after = state;
	set_state(model, key, state);
}

void model_withdraw(struct model *model, size_t start)
{
	while (model->staged.count > start) {
		const struct change *change = &model->staged.at[--model->staged.count];

		set_state(model, change->key, change->before);
	}
}

void model_date(struct model *model, struct change *change, uint64_t version)
{
	change->after.version = version;
	model->states[change->key].version = version;
	model->version_issued = MAX(model->version_issued, version);
}

void model_acknowledge(struct model *model)
{
	model->staged.count = 0;
	model->version_shown = model->version_issued;
	model->mark_shown = model->mark_staged;
}

int model_read(const struct model *model, struct store *store, uint32_t key,
	       struct key_state *state, struct error *err)
{
	static uint8_t value[MODEL_VALUE_MAX_BYTES];
	struct store_key name = store_key(store, model->keys[key].bytes, model->keys[key].len);
	struct store_item item;
	int rc = patiently(store, store_lookup(store, &name, &item));

	*state = (struct key_state){ 0 };
	if (rc == -ENOENT)
		return 0;
	if (!rc && item.value_len > sizeof(value))
		return failure(err, -EUCLEAN, "key %u has a value of %u bytes", key,
			       item.value_len);
	if (!rc)
		rc = store_read(store, &item, value);
	if (rc)
		return failure(err, rc, "key %u cannot be read: %s", key, store_error(store)->text);
	state->sum = hash64(value, item.value_len, 0);
	state->version = item.version;
	state->len = item.value_len;
	state->present = true;
	return 0;
}

static bool matches(const struct model *model, const struct key_state *found,
		    const struct key_state *want)
{
	if (found->present != want->present || found->len != want->len || found->sum != want->sum)
		return false;
	if (want->present && !want->version)
		return found->version > model->version_issued;
	return found->version == want->version;
}

static const char *describe(const struct key_state *state, char *text)
{
	if (!state->present)
		return "absent";
	snprintf(text, STATE_TEXT_MAX, "%u bytes with sum %016" PRIx64 " at version %" PRIu64,
		 state->len, state->sum, state->version);
	return text;
}

static int mismatch(uint32_t key, const struct key_state *found, const struct key_state *want,
		    const char *why, struct error *err)
{
	char text[2][STATE_TEXT_MAX];

	return failure(err, -EUCLEAN, "key %u is %s; %s %s", key, describe(found, text[0]), why,
		       describe(want, text[1]));
}

/* Whether the key of staged change @index is in a state from before it, or from after it. */
static void place(const struct model *model, size_t index, const struct key_state *found,
		  bool *before, bool *after)
{
	*before = false;
	*after = false;
	for (size_t i = 0; i < model->staged.count; i++) {
		const struct change *change = &model->staged.at[i];

		if (change->key != model->staged.at[index].key)
			continue;
		*before |= i <= index && matches(model, found, &change->before);
		*after |= i >= index && matches(model, found, &change->after);
	}
}

static int verify_staged(const struct model *model, const struct key_state *found,
			 struct error *err)
{
	bool all = true;
	bool none = true;

	for (size_t i = 0; i < model->staged.count; i++) {
		const struct change *change = &model->staged.at[i];
		bool before;
		bool after;

		if (i && change->group != change[-1].group)
			all = none = true;
		place(model, i, &found[change->key], &before, &after);
		if (!before && !after)
			return mismatch(change->key, &found[change->key], &change->before,
					"that was never staged, and it had been", err);
		all &= after;
		none &= before;
		if (!all && !none)
			return failure(err, -EUCLEAN,
				       "the atomic change of key %u is there in part", change->key);
	}
	return 0;
}

/* Each mark is stored on its own, so a crash may keep any part of a save. */
static int verify_marks(struct model *model, const struct store *store, struct error *err)
{
	uint64_t marks[STORE_MARKS];

	store_marks_load(store, marks);
	for (uint32_t i = 0; i < STORE_MARKS; i++) {
		if (marks[i] < model->mark_shown)
			return failure(err, -EUCLEAN,
				       "mark %u is %" PRIu64 "; it was acknowledged as %" PRIu64, i,
				       marks[i], model->mark_shown);
		model->mark_staged = MIN(model->mark_staged, marks[i]);
	}
	return 0;
}

int model_verify(struct model *model, struct store *store, struct error *err)
{
	struct key_state found[MODEL_KEYS];
	bool staged[MODEL_KEYS] = { 0 };
	int rc;

	if (store_grown_size(store, 0) < model->size)
		return failure(err, -EUCLEAN, "the pool has lost its growth");
	for (size_t i = 0; i < model->staged.count; i++)
		staged[model->staged.at[i].key] = true;

	for (uint32_t key = 0; key < MODEL_KEYS; key++) {
		if (!model->states[key].present && !staged[key])
			continue;
		rc = model_read(model, store, key, &found[key], err);
		if (rc)
			return rc;
		if (!staged[key] && !matches(model, &found[key], &model->states[key]))
			return mismatch(key, &found[key], &model->states[key],
					"it was acknowledged as", err);
	}
	rc = verify_staged(model, found, err) ?: verify_marks(model, store, err);
	if (rc)
		return rc;

	/* Versions that nobody was shown may be issued again. */
	model->version_issued = model->version_shown;
	for (size_t i = 0; i < model->staged.count; i++) {
		uint32_t key = model->staged.at[i].key;

		set_state(model, key, found[key]);
		model->version_issued = MAX(model->version_issued, found[key].version);
	}
	model->size = store_grown_size(store, 0);
	model_acknowledge(model);
	return 0;
}
