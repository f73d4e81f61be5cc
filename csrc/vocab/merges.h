/* How each token is merged together, and from that, which tokens can be neighbours in a pre-token.
 * docs/checker.md has the argument.
 *
 * Ranks may tie or come out of order, as SentencePiece's scores do. Two runs of merges then interleave by the
 * highest rank so far, so a symbol is born at the highest rank in its history. A merge across the seam takes
 * a symbol away if it outranks the worst merge during that symbol's life. The first merge across a seam is
 * always the last merge of the token that it makes, so only those are stored.
 *
 * Symbols are the tokens, followed by any characters that take part in merges without being tokens. */
#pragma once

#include "base/error.h"
#include "base/pair_map.h"
#include "vocab/source.h"

#define CL_NEVER UINT32_MAX

typedef struct {
    int32_t left, right; /* the halves of its last merge */
    uint32_t rank;       /* of that merge */
    uint32_t born;       /* the highest rank in its history: 0 for a character, CL_NEVER if unreachable */
    /* A merge across the gap takes that half away before this symbol forms if its rank is lower. */
    uint32_t left_limit, right_limit;
} cl_symbol_history;

/* Symbols in preorder, each below its left half: all that begin with one symbol form a range. */
typedef struct {
    int32_t symbol;
    int32_t end;
    uint32_t born, left_limit;
} cl_forest_node;

typedef struct {
    int32_t token_count, symbol_count;
    cl_symbol_history *symbols;
    cl_pair_map results;    /* (left, right) to the symbol, for the last merges only */
    cl_pair_map characters; /* (0, code point) to the symbol */
    cl_forest_node *forest;
    int32_t *forest_position;
} cl_merges;

/* CL_UNSUPPORTED if the merges do something that this model cannot follow. */
cl_status cl_merges_build(cl_merges *merges, const cl_source *source, cl_error *error);
void cl_merges_free(cl_merges *merges);

static inline bool cl_reachable(const cl_merges *merges, int32_t symbol) {
    return merges->symbols[symbol].born != CL_NEVER;
}

/* Replays the merges at the gap backwards. `limit` is the rank that would join the two anyway. */
static inline bool cl_gap_holds(const cl_merges *merges, int32_t left, int32_t right, uint32_t limit) {
    for (;;) {
        int32_t across = cl_pair_map_find(&merges->results, left, right);
        if (across != CL_NONE && merges->symbols[across].rank < limit) {
            return false;
        }
        const cl_symbol_history *before = &merges->symbols[left];
        const cl_symbol_history *after = &merges->symbols[right];
        if (before->born > after->born) {
            limit = before->right_limit;
            left = before->right;
        } else if (after->born) {
            limit = after->left_limit;
            right = after->left;
        } else {
            return true;
        }
    }
}

/* Whether merging the text of two reachable symbols gives those two. CL_NONE merges with nothing. */
static inline bool cl_can_follow(const cl_merges *merges, int32_t left, int32_t right) {
    return left == CL_NONE || right == CL_NONE || cl_gap_holds(merges, left, right, CL_NEVER);
}

/* Clears the bit of every token that cannot follow `left`. */
void cl_clear_conflicts(const cl_merges *merges, int32_t left, uint64_t *tokens);

/* Runs the merges on a list of symbols, in place, and returns the new length. Quadratic. */
size_t cl_run_merges(const cl_merges *merges, int32_t *symbols, size_t count);
