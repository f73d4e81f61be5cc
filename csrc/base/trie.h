/* A trie over bytes or tokens. Node 0 is the root, so 0 also serves as "no such node". */
#pragma once

#include "base/error.h"
#include "base/pair_map.h"

typedef struct {
    int32_t label, first_child, next_sibling, depth;
    int32_t value; /* of the key that ends here, or CL_NONE */
} cl_trie_node;

typedef struct {
    cl_trie_node *nodes;
    size_t count, capacity;
    cl_pair_map edges;
} cl_trie;

cl_status cl_trie_init(cl_trie *trie, cl_error *error);
/* Moves `node` to its child under `label`, which is added if need be. */
cl_status cl_trie_descend(cl_trie *trie, int32_t *node, int32_t label, cl_error *error);
void cl_trie_free(cl_trie *trie);

static inline int32_t cl_trie_child(const cl_trie *trie, int32_t node, int32_t label) {
    int32_t child = cl_pair_map_find(&trie->edges, node, label);
    return CL_MAX(child, 0);
}
