#include "base/trie.h"

cl_status cl_trie_init(cl_trie *trie, cl_error *error) {
    if (!cl_reserve(&trie->nodes, &trie->capacity, 1, sizeof *trie->nodes)) {
        return cl_out_of_memory(error);
    }
    trie->nodes[trie->count++] = (cl_trie_node){.value = CL_NONE};
    return CL_OK;
}

cl_status cl_trie_descend(cl_trie *trie, int32_t *node, int32_t label, cl_error *error) {
    int32_t child = cl_trie_child(trie, *node, label);
    if (!child) {
        if (trie->count == CL_PAIR_LIMIT) {
            return cl_fail(error, CL_UNSUPPORTED, "special or whole-word tokens total over 2 MiB");
        }
        child = (int32_t)trie->count;
        if (!cl_reserve(&trie->nodes, &trie->capacity, trie->count + 1, sizeof *trie->nodes) ||
            !cl_pair_map_add(&trie->edges, *node, label, child)) {
            return cl_out_of_memory(error);
        }
        cl_trie_node *parent = &trie->nodes[*node];
        trie->nodes[trie->count++] =
            (cl_trie_node){label, 0, parent->first_child, parent->depth + 1, CL_NONE};
        parent->first_child = child;
    }
    *node = child;
    return CL_OK;
}

void cl_trie_free(cl_trie *trie) {
    free(trie->nodes);
    cl_pair_map_free(&trie->edges);
    *trie = (cl_trie){0};
}
