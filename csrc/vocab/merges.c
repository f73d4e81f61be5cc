#include "vocab/merges.h"

#include "base/bits.h"

static void clear_range(const cl_merges *merges, int32_t begin, int32_t end, uint64_t *tokens) {
    for (int32_t at = begin; at < end; at++) {
        int32_t symbol = merges->forest[at].symbol;
        if (symbol < merges->token_count) {
            cl_bit_clear(tokens, symbol);
        }
    }
}

/* A symbol at the right edge of the token before the gap, and when it gives way to a larger one. */
typedef struct {
    uint32_t born, dies, limit;
} edge_life;

/* The tokens in which `right` stands at the left edge while the merge `rank` can still take it. */
static void clear_exposed(const cl_merges *merges, edge_life edge, int32_t right, uint32_t rank,
                          uint64_t *tokens) {
    int32_t root = merges->forest_position[right];
    if (merges->forest[root].born >= edge.dies) {
        return;
    }
    if (rank < edge.limit) {
        clear_range(merges, root, root + 1, tokens);
    }
    for (int32_t at = root + 1; at < merges->forest[root].end; at = merges->forest[at].end) {
        const cl_forest_node *larger = &merges->forest[at];
        if (larger->born >= edge.born &&
            rank < (larger->born < edge.dies ? larger->left_limit : edge.limit)) {
            clear_range(merges, at, larger->end, tokens);
        }
    }
}

void cl_clear_conflicts(const cl_merges *merges, int32_t left, uint64_t *tokens) {
    edge_life edge = {0, CL_NEVER, CL_NEVER};
    while (left != CL_NONE) {
        const cl_symbol_history *history = &merges->symbols[left];
        edge.born = history->born;
        int32_t root = merges->forest_position[left];
        for (int32_t at = root + 1; at < merges->forest[root].end; at = merges->forest[at].end) {
            const cl_symbol_history *across = &merges->symbols[merges->forest[at].symbol];
            if (across->rank < edge.dies) {
                clear_exposed(merges, edge, across->right, across->rank, tokens);
            }
        }
        edge = (edge_life){0, history->born, history->right_limit};
        left = history->right;
    }
}

size_t cl_run_merges(const cl_merges *merges, int32_t *symbols, size_t count) {
    for (;; count--) {
        int32_t best = CL_NONE;
        size_t best_at = 0;
        for (size_t at = 0; at + 1 < count; at++) {
            int32_t result = cl_pair_map_find(&merges->results, symbols[at], symbols[at + 1]);
            if (result != CL_NONE &&
                (best == CL_NONE || merges->symbols[result].rank < merges->symbols[best].rank)) {
                best = result;
                best_at = at;
            }
        }
        if (best == CL_NONE) {
            return count;
        }
        symbols[best_at] = best;
        memmove(symbols + best_at + 1, symbols + best_at + 2, (count - best_at - 2) * sizeof *symbols);
    }
}

void cl_merges_free(cl_merges *merges) {
    free(merges->symbols);
    free(merges->forest);
    free(merges->forest_position);
    cl_pair_map_free(&merges->results);
    cl_pair_map_free(&merges->characters);
    *merges = (cl_merges){0};
}
