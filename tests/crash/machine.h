/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A machine is one pool on a simulated medium, with the model of what it holds.
 *
 * A round runs a workload on a first machine. At crash points it is copied, as
 * a crash would leave it, into a new machine, which is recovered and checked.
 * Some of those are watched in their turn, and so crash again.
 */
#ifndef CRASH_MACHINE_H
#define CRASH_MACHINE_H

#include "media/catalog.h"
#include "model.h"
#include "rng.h"
#include "store/audit.h"
#include "tally.h"

#define POOL_MAX_BYTES (3 * MIB)
#define JOURNAL_BYTES  (128 * KIB)
#define SITUATIONS     4096U
#define SLAB_SIZES     3U

/* Every value that has room begins with this, so that a wipe can be checked. */
#define VALUE_MARK	 "wipe me!"
#define VALUE_MARK_BYTES (sizeof(VALUE_MARK) - 1)

/* What the machines of one round share. */
struct round {
	struct tally *tally;
	struct store_format_opts format;
	struct model_key keys[MODEL_KEYS];
	uint32_t slab_lens[SLAB_SIZES]; /* few, since each takes a chunk of a small pool */
	uint32_t seen[SITUATIONS];	/* crash points so far, by the hash of their situation */
};

enum activity {
	CREATING,
	RECOVERING,
	APPLYING,
	APPLYING_ATOMIC,
	SEALING,
	SLICING,
	PUBLISHING,
	COMMITTING,
	GROWING,
	MARKING,
	CHECKING,
	CLOSING,
	DELETING,
};

struct machine {
	const struct machine_ops *ops;
	struct round *round;
	const struct machine *parent; /* whose crash made this one */
	const char *arrived;	      /* what that crash kept of the writes in flight */
	unsigned depth;		      /* crashes since the first machine */
	bool watched;
	bool died; /* its parent's process did, and the power stayed on */
	enum activity activity;
	uint64_t last_shape;
	struct rng rng;	      /* for the workload */
	struct rng crash_rng; /* for the images */

	struct sim_disk *disk; /* on files alone, like the next two */
	struct catalog *catalog;
	uint64_t faults; /* failed writes and syncs, when it was last started */
	struct media *media;
	struct store *store;
	struct store_audit counted; /* the store's events that are in the tally */
	struct error err;
	struct model model;
};

/* A medium's part. Those that return an int set err on failure. */
struct machine_ops {
	/* One in this many of the first machine's commonest crash points gets an image. */
	unsigned dull_odds;
	/* Sets up the first machine, and watches it. */
	void (*init)(struct machine *machine);
	int (*create)(struct machine *machine, uint64_t size);
	/* Sets media, or gives -ENOENT. */
	int (*load)(struct machine *machine);
	void (*unload)(struct machine *machine);
	/* Removes a pool that is not loaded. NULL if the medium has no catalog. */
	int (*remove)(struct machine *machine);
	/* Gives @image its medium, watched if it asks for that. */
	void (*crash)(struct machine *machine, struct machine *image);
	void (*destroy)(struct machine *machine);
};

extern const struct machine_ops pmem_machine_ops;
extern const struct machine_ops file_machine_ops;

/* What the store takes for the time of day. */
extern uint64_t simulated_ns;

struct machine *machine_new(const struct machine_ops *ops, struct round *round, uint64_t seed);

/* Closes the store, with no more crashes. */
void machine_free(struct machine *machine);

/* Says what is wrong, and which crashes led to it, and ends the run. */
__attribute__((format(printf, 2, 3), noreturn)) void machine_fail(const struct machine *machine,
								  const char *format, ...);

/* Counts an event, if it is on the first machine. */
void machine_count(const struct machine *machine, enum event event, uint64_t times);

/* Makes one of the next @within writes and syncs fail, where there is a disk. */
void machine_break_disk(struct machine *machine, unsigned within);

/* Each of these restarts the machine, and carries on, if the disk fails under it. */
void machine_create(struct machine *machine, uint64_t size);
void machine_commit(struct machine *machine);
void machine_grow(struct machine *machine);
void machine_mark(struct machine *machine);
void machine_restart(struct machine *machine);
void machine_delete(struct machine *machine);

/* Recovers the pool, if there is one, and compares it with the model. */
void machine_start(struct machine *machine);

/* Nothing may be staged for these. The audit finishes the rebuild, and counts leaks. */
void machine_verify(struct machine *machine);
void machine_audit(struct machine *machine);

/* crash.c */

/* A hook for the simulated media: checks some images of the machine at @arg, or none. */
void crash_point(void *arg, uint64_t shape);

/* Checks images of a moment at which a caller has just been told something. */
void crash_now(struct machine *machine);

/* workload.c */

/* A pool's life, from its creation to its deletion. */
void workload_round(struct machine *machine);

/* A few writes of every kind, committed. */
void workload_sample(struct machine *machine);

#endif
