// SPDX-License-Identifier: BSD-3-Clause
/* The ordered index as a red-black tree, on a heap of its own so that a put never calls malloc. */
#include <bsd/sys/tree.h>
#include <stdlib.h>

#include "base/vm.h"
#include "store/internal.h"
#include "store/ordered.h"

struct node {
	RB_ENTRY(node) link;
	const void *key; /* follows the node, except in a probe */
	uint32_t len;
};

struct rbtree {
	struct ordered set;
	RB_HEAD(nodes, node) root;
	struct heap heap;
	uint8_t *arena;
};

static int node_compare(const struct node *a, const struct node *b)
{
	return key_compare(a->key, a->len, b->key, b->len);
}

/* NOLINTNEXTLINE: libbsd's code */
RB_GENERATE_INTERNAL(nodes, node, link, node_compare, __attribute__((unused)) static)

static struct rbtree *tree_of(struct ordered *set)
{
	return container_of(set, struct rbtree, set);
}

static void node_free(struct rbtree *tree, const struct node *node)
{
	heap_free(&tree->heap, (uint64_t)((const uint8_t *)node - tree->arena),
		  sizeof(*node) + node->len);
}

static int rbtree_add(struct ordered *set, const void *key, uint32_t len)
{
	struct rbtree *tree = tree_of(set);
	uint64_t offset = heap_alloc(&tree->heap, sizeof(struct node) + len);
	struct node *node = (void *)(tree->arena + offset);

	if (!offset)
		return -ENOMEM;
	node->key = memcpy(node + 1, key, len);
	node->len = len;
	if (RB_INSERT(nodes, &tree->root, node))
		node_free(tree, node);
	return 0;
}

static void rbtree_remove(struct ordered *set, const void *key, uint32_t len)
{
	struct rbtree *tree = tree_of(set);
	struct node probe = { .key = key, .len = len };
	struct node *node = RB_FIND(nodes, &tree->root, &probe);

	if (node) {
		RB_REMOVE(nodes, &tree->root, node);
		node_free(tree, node);
	}
}

static void rbtree_walk(struct ordered *set, const void *from, uint32_t from_len,
			ordered_visit_fn *visit, void *arg)
{
	struct node probe = { .key = from, .len = from_len };
	struct node *node = RB_NFIND(nodes, &tree_of(set)->root, &probe);

	while (node && visit(node->key, node->len, arg))
		node = RB_NEXT(nodes, NULL, node);
}

static void rbtree_destroy(struct ordered *set)
{
	struct rbtree *tree = tree_of(set);

	heap_destroy(&tree->heap);
	vm_free(tree->arena);
	free(tree);
}

static const struct ordered_ops rbtree_ops = {
	.add = rbtree_add,
	.remove = rbtree_remove,
	.walk = rbtree_walk,
	.destroy = rbtree_destroy,
};

struct ordered *rbtree_create(uint64_t pool_bytes)
{
	/* A node is at most one and a half times what its key takes in the pool. */
	uint64_t bytes = MIN(2 * pool_bytes, PMKV_POOL_MAX - 4 * MIB) + 4 * MIB;
	struct rbtree *tree = calloc(1, sizeof(*tree));

	if (!tree)
		return NULL;
	tree->set.ops = &rbtree_ops;
	tree->arena = vm_alloc(bytes);
	if (!tree->arena || heap_grow(&tree->heap, bytes / CHUNK_BYTES)) {
		rbtree_destroy(&tree->set);
		return NULL;
	}
	heap_add(&tree->heap, 1, bytes / CHUNK_BYTES - 1);
	return &tree->set;
}
