/* Derives each token's last merge. Ids are not ranks, a token may be listed with several merges, and
 * some are never reached, so each candidate is tried: it is the real one if its halves form first. */
#include "base/groups.h"
#include "base/interner.h"
#include "base/utf8.h"
#include "vocab/merges.h"

#include <math.h>

enum { MAX_TEXT = 3 * CL_MAX_PIECE }; /* a space is spelled with three bytes */

typedef struct {
    cl_merges *merges;
    const cl_source *source;
    cl_error *error;
    cl_interner texts; /* a text's id is its symbol */
    size_t capacity;
    cl_groups by_size;
    cl_groups listed;     /* each token's ranks, for BPE */
    int32_t (*halves)[2]; /* by rank */
} builder;

/* The code point, if the text is exactly one. */
static int32_t only_character(cl_bytes text) {
    cl_utf8 reader = {0};
    bool single = text.size && text.size == cl_utf8_length(text.data[0]) && cl_utf8_read_all(&reader, text);
    return single ? (int32_t)reader.value : CL_NONE;
}

static cl_status add_symbol(builder *b, cl_bytes text) {
    cl_merges *merges = b->merges;
    int32_t symbol = cl_intern(&b->texts, text.data, text.size);
    if (symbol != CL_NONE && (symbol != merges->symbol_count || symbol == CL_PAIR_LIMIT)) {
        return cl_fail(b->error, CL_UNSUPPORTED, "token %d repeats an earlier one", merges->symbol_count);
    }
    int32_t character = only_character(text);
    if (symbol == CL_NONE ||
        !cl_reserve(&merges->symbols, &b->capacity, (size_t)symbol + 1, sizeof *merges->symbols) ||
        (character != CL_NONE && !cl_pair_map_add(&merges->characters, 0, character, symbol))) {
        return cl_out_of_memory(b->error);
    }
    merges->symbols[merges->symbol_count++] =
        (cl_symbol_history){.left = CL_NONE, .right = CL_NONE, .born = character == CL_NONE ? CL_NEVER : 0};
    return CL_OK;
}

/* Sets `symbol` to the one with this text, or CL_NONE. Any single character is a symbol. */
static cl_status find_half(builder *b, cl_bytes text, int32_t *symbol) {
    *symbol = cl_interner_find(&b->texts, text);
    if (*symbol == CL_NONE && only_character(text) != CL_NONE) {
        *symbol = b->merges->symbol_count;
        return add_symbol(b, text);
    }
    return CL_OK;
}

/* Sets both halves, or at least halves[1] to CL_NONE. */
static cl_status find_halves(builder *b, cl_bytes left, cl_bytes right, int32_t halves[2]) {
    halves[1] = CL_NONE;
    cl_status status = find_half(b, left, &halves[0]);
    return status || halves[0] == CL_NONE ? status : find_half(b, right, &halves[1]);
}

static cl_status try_merge(builder *b, int32_t token, const int32_t halves[2], uint32_t rank) {
    cl_merges *merges = b->merges;
    int32_t left = halves[0];
    int32_t right = halves[1];
    if (right == CL_NONE || !cl_reachable(merges, left) || !cl_reachable(merges, right) ||
        !cl_gap_holds(merges, left, right, CL_NEVER)) {
        return CL_OK;
    }
    /* The half that is ready first waits for the other. Between equal ranks the left one goes first. */
    uint32_t left_born = merges->symbols[left].born;
    uint32_t right_born = merges->symbols[right].born;
    uint32_t born = CL_MAX(CL_MAX(left_born, right_born), rank);
    merges->symbols[token] = (cl_symbol_history){
        .left = left,
        .right = right,
        .rank = rank,
        .born = born,
        .left_limit = (right_born >= left_born ? born : rank) + 1,
        .right_limit = left_born > right_born ? born : rank,
    };
    return cl_pair_map_add(&merges->results, left, right, token) ? CL_OK : cl_out_of_memory(b->error);
}

/* Splits "left right" as llama.cpp does. False if a half is empty. */
static bool halves_of(cl_bytes merge, cl_bytes *left, cl_bytes *right) {
    const uint8_t *space = merge.size > 2 ? memchr(merge.data + 1, ' ', merge.size - 2) : NULL;
    if (space) {
        *left = cl_slice(merge, 0, (size_t)(space - merge.data));
        *right = cl_slice(merge, left->size + 1, merge.size);
    }
    return space != NULL;
}

static cl_status list_merges(builder *b) {
    const cl_source *source = b->source;
    int32_t *results = cl_allocate(source->merge_count, sizeof *results);
    b->halves = cl_allocate(source->merge_count, sizeof *b->halves);
    cl_status status = results && b->halves ? CL_OK : cl_out_of_memory(b->error);
    for (size_t rank = 0; !status && rank < source->merge_count; rank++) {
        cl_bytes left;
        cl_bytes right;
        uint8_t joined[MAX_TEXT];
        results[rank] = CL_NONE;
        if (!halves_of(source->merge(source->self, rank), &left, &right)) {
            continue;
        }
        status = find_halves(b, left, right, b->halves[rank]);
        if (status || b->halves[rank][1] == CL_NONE) {
            continue; /* a merge of halves that never form is harmless */
        }
        if (left.size + right.size <= sizeof joined) {
            memcpy(joined, left.data, left.size);
            memcpy(joined + left.size, right.data, right.size);
            results[rank] = cl_interner_find(&b->texts, (cl_bytes){joined, left.size + right.size});
        }
        if (results[rank] == CL_NONE || results[rank] >= source->token_count) {
            status = cl_fail(b->error, CL_UNSUPPORTED, "merge %d makes a text that is no token", (int)rank);
        }
    }
    if (!status && !cl_groups_build(&b->listed, results, (int32_t)source->merge_count, source->token_count)) {
        status = cl_out_of_memory(b->error);
    }
    free(results);
    return status;
}

static cl_status derive_from_list(builder *b, int32_t token) {
    cl_span ranks = cl_group(&b->listed, token);
    cl_status status = CL_OK;
    for (const int32_t *rank = ranks.begin; !status && rank < ranks.end && !cl_reachable(b->merges, token);
         rank++) {
        status = try_merge(b, token, b->halves[*rank], (uint32_t)*rank + 1);
    }
    return status;
}

/* SentencePiece joins any two symbols that spell a token, the highest score first. */
static cl_status derive_from_score(builder *b, int32_t token) {
    float score = b->source->score(b->source->self, token) + 0.0F; /* -0 equals 0 */
    if (isnan(score)) {
        return cl_fail(b->error, CL_UNSUPPORTED, "the score of token %d is NaN", token);
    }
    uint32_t bits;
    memcpy(&bits, &score, sizeof bits);
    uint32_t rank = bits >> 31 ? bits : 0x7FFFFFFFU - bits;
    cl_bytes text = b->source->text(b->source->self, token);
    cl_status status = CL_OK;
    for (size_t at = text.size; !status && at-- > 1 && !cl_reachable(b->merges, token);) {
        if (!cl_is_continuation(text.data[at])) {
            int32_t halves[2];
            status = find_halves(b, cl_slice(text, 0, at), cl_slice(text, at, text.size), halves);
            status = status ? status : try_merge(b, token, halves, rank);
        }
    }
    return status;
}

static cl_status read_texts(builder *b) {
    int32_t count = b->source->token_count;
    int32_t *sizes = cl_allocate((size_t)count, sizeof *sizes);
    bool ok = sizes && cl_interner_expect(&b->texts, (size_t)count) &&
              cl_pair_map_expect(&b->merges->results, (size_t)count) &&
              cl_reserve(&b->merges->symbols, &b->capacity, (size_t)count, sizeof *b->merges->symbols);
    cl_status status = ok ? CL_OK : cl_out_of_memory(b->error);
    for (int32_t token = 0; !status && token < count; token++) {
        cl_bytes text = b->source->text(b->source->self, token);
        sizes[token] = text.size <= MAX_TEXT ? (int32_t)text.size : CL_NONE;
        status = add_symbol(b, text);
    }
    if (!status && !cl_groups_build(&b->by_size, sizes, count, MAX_TEXT + 1)) {
        status = cl_out_of_memory(b->error);
    }
    free(sizes);
    return status;
}

static cl_status plant_forest(builder *b) {
    cl_merges *merges = b->merges;
    size_t count = (size_t)merges->symbol_count;
    merges->forest = cl_allocate(count, sizeof *merges->forest);
    merges->forest_position = cl_allocate(count, sizeof *merges->forest_position);
    int32_t *below = cl_allocate(count, sizeof *below);
    if (!merges->forest || !merges->forest_position || !below) {
        free(below);
        return cl_out_of_memory(b->error);
    }
    cl_span tokens = cl_group_range(&b->by_size, 0, MAX_TEXT);
    for (const int32_t *token = tokens.end; token > tokens.begin; token--) {
        int32_t left = merges->symbols[token[-1]].left;
        if (left != CL_NONE) {
            below[left] += below[token[-1]] + 1;
        }
    }
    /* A node's `end` grows as its children are placed, the roots first and then the rest by size. */
    int32_t roots_end = 0;
    for (size_t i = 0; i < count + (size_t)(tokens.end - tokens.begin); i++) {
        int32_t symbol = i < count ? (int32_t)i : tokens.begin[i - count];
        const cl_symbol_history *history = &merges->symbols[symbol];
        if ((history->left == CL_NONE) == (i < count)) {
            int32_t *next =
                i < count ? &roots_end : &merges->forest[merges->forest_position[history->left]].end;
            int32_t at = merges->forest_position[symbol] = *next;
            merges->forest[at] = (cl_forest_node){symbol, at + 1, history->born, history->left_limit};
            *next += below[symbol] + 1;
        }
    }
    free(below);
    return CL_OK;
}

cl_status cl_merges_build(cl_merges *merges, const cl_source *source, cl_error *error) {
    builder b = {.merges = merges, .source = source, .error = error};
    bool scored = source->model == CL_MODEL_SENTENCEPIECE;
    merges->token_count = source->token_count;
    cl_status status = read_texts(&b);
    if (!status && !scored) {
        status = list_merges(&b);
    }
    /* Shorter tokens first: theirs are the only merges that can disturb a longer one's. */
    for (int32_t i = 0; !status && i < b.by_size.starts[MAX_TEXT + 1]; i++) {
        status = (scored ? derive_from_score : derive_from_list)(&b, b.by_size.members[i]);
    }
    status = status ? status : plant_forest(&b);
    cl_interner_free(&b.texts);
    cl_groups_free(&b.by_size);
    cl_groups_free(&b.listed);
    free(b.halves);
    return status;
}
