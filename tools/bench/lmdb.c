// SPDX-License-Identifier: BSD-3-Clause
/* LMDB as a peer: the same keys and the same loop, with a transaction for each operation. */
#include <lmdb.h>

#include "probe.h"

#define MAP_BASE_BYTES (16 * MIB)
#define MAP_SLACK      4 /* the map, over the keys and values; unused pages cost nothing */
#define NODE_BYTES     16

struct lmdb {
	struct store store; /* first, so that the calls can find the rest */
	struct workload work;
	MDB_env *env;
	MDB_dbi dbi;
	MDB_txn *reader;
	MDB_txn *loader; /* one transaction for the untimed load */
};

static int put_alone(struct lmdb *lmdb, MDB_val *key, MDB_val *value)
{
	MDB_txn *txn;
	int rc;

	/* Without locks, no snapshot may be open across a write. */
	mdb_txn_reset(lmdb->reader);
	rc = mdb_txn_begin(lmdb->env, NULL, 0, &txn);
	if (rc)
		return rc;
	rc = mdb_put(txn, lmdb->dbi, key, value, 0);
	if (!rc)
		return mdb_txn_commit(txn);
	mdb_txn_abort(txn);
	return rc;
}

/* Like pmkv's, the get sees the latest write. Its value is checked in place, with no copy. */
static int get_alone(struct lmdb *lmdb, MDB_val *key, MDB_val *value)
{
	int rc;

	mdb_txn_reset(lmdb->reader);
	rc = mdb_txn_renew(lmdb->reader);
	return rc ? rc : mdb_get(lmdb->reader, lmdb->dbi, key, value);
}

static const void *call(struct store *store, struct pmkv_op *op)
{
	struct lmdb *lmdb = (struct lmdb *)store;
	MDB_val key = { op->key_len, (void *)op->key };
	MDB_val value = { op->value_len, (void *)op->value };

	if (op->opcode == PMKV_OP_GET)
		op->result = get_alone(lmdb, &key, &value);
	else if (lmdb->loader)
		op->result = mdb_put(lmdb->loader, lmdb->dbi, &key, &value, 0);
	else
		op->result = put_alone(lmdb, &key, &value);
	op->value_len = value.mv_size;
	return value.mv_data;
}

static const char *explain(struct store *store, int result)
{
	return mdb_strerror(result);
}

/*
 * The fastest that keep pmkv's promise on the medium. One thread needs no locks. On tmpfs,
 * stores into the map outlive the process with no sync; on a disk, both syncs are needed.
 */
static unsigned env_flags(const struct stage *stage)
{
	if (stage->untuned)
		return MDB_NOTLS;
	return MDB_NOLOCK | MDB_NOMEMINIT | (stage->disk ? 0 : MDB_WRITEMAP | MDB_NOSYNC);
}

static int check(int rc)
{
	return rc ? complain("cannot set LMDB up: %s", mdb_strerror(rc)) : 0;
}

static int lmdb_open(struct fixture *fixture)
{
	const struct stage *stage = fixture->stage;
	const struct shape *shape = &fixture->shape;
	const struct job load = { .order = ORDER_NEW, .depth = 1 };
	size_t data_bytes = shape->keys * (NODE_BYTES + shape->key_size + shape->value_size);
	struct lmdb *lmdb = fixture->state;
	int rc;

	lmdb->store = (struct store){ .call = call, .explain = explain };
	if (workload_init(&lmdb->work, &lmdb->store, shape, fixture->seed) ||
	    check(mdb_env_create(&lmdb->env)) ||
	    check(mdb_env_set_mapsize(lmdb->env,
				      roundup(MAP_BASE_BYTES + MAP_SLACK * data_bytes, MIB))) ||
	    check(mdb_env_open(lmdb->env, fixture->dir, env_flags(stage), 0600)) ||
	    check(mdb_txn_begin(lmdb->env, NULL, 0, &lmdb->loader)) ||
	    check(mdb_dbi_open(lmdb->loader, NULL, stage->untuned ? 0 : MDB_INTEGERKEY,
			       &lmdb->dbi)) ||
	    (!stage->empty && workload_run(&lmdb->work, &load, &(struct tally){ 0 })))
		return -1;
	rc = mdb_txn_commit(lmdb->loader);
	lmdb->loader = NULL;
	return check(rc ? rc : mdb_txn_begin(lmdb->env, NULL, MDB_RDONLY, &lmdb->reader));
}

static void lmdb_close(struct fixture *fixture)
{
	struct lmdb *lmdb = fixture->state;

	if (lmdb->loader)
		mdb_txn_abort(lmdb->loader);
	if (lmdb->reader)
		mdb_txn_abort(lmdb->reader);
	if (lmdb->env)
		mdb_env_close(lmdb->env);
	workload_free(&lmdb->work);
}

static int lmdb_identify(const struct options *options, char *name, char *version)
{
	int major, minor, patch;

	mdb_version(&major, &minor, &patch);
	snprintf(name, LABEL_BYTES, "LMDB");
	snprintf(version, LABEL_BYTES, "%d.%d.%d", major, minor, patch);
	return 0;
}

const struct subject lmdb_subject = {
	.state_bytes = sizeof(struct lmdb),
	.identify = lmdb_identify,
	.open = lmdb_open,
	.close = lmdb_close,
};

int measure_lmdb(struct fixture *fixture, const struct probe *probe, double figures[FIGURES])
{
	struct lmdb *lmdb = fixture->state;

	return measure_workload(fixture, probe, &lmdb->work, figures);
}
