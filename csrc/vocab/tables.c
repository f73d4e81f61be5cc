#include "vocab/tables.h"

cl_vocab *cl_tables_new(const cl_source *source, cl_error *error) {
    cl_vocab *vocab = cl_allocate(1, sizeof *vocab);
    if (!vocab) {
        if (source->tokenizer.destroy) {
            source->tokenizer.destroy(source->tokenizer.self);
        }
        cl_out_of_memory(error);
        return NULL;
    }
    atomic_init(&vocab->references, 1);
    vocab->size = source->token_count;
    vocab->tokenizer = source->tokenizer;
    vocab->lead = CL_NONE;
    cl_status status = CL_OK;
    if (source->token_count < 1 || source->token_count > CL_MAX_TOKENS ||
        source->merge_count > CL_MAX_MERGES) {
        status =
            cl_fail(error, CL_UNSUPPORTED, "%d tokens and %.0f merges are outside the limits of %d and %d",
                    source->token_count, (double)source->merge_count, CL_MAX_TOKENS, CL_MAX_MERGES);
    }
    if (status || cl_pieces_build(vocab, source, error) || cl_specials_build(vocab, error)) {
        cl_vocab_free(vocab);
        return NULL;
    }
    return vocab;
}

cl_vocab *cl_vocab_retain(cl_vocab *vocab) {
    atomic_fetch_add(&vocab->references, 1);
    return vocab;
}

void cl_vocab_free(cl_vocab *vocab) {
    if (!vocab || atomic_fetch_sub(&vocab->references, 1) > 1) {
        return;
    }
    cl_native_free(vocab);
    cl_interner_free(&vocab->pieces.bytes);
    cl_groups_free(&vocab->pieces.tokens_of);
    cl_groups_free(&vocab->pieces.by_prefix);
    free(vocab->pieces.following);
    free(vocab->pieces.piece_of);
    cl_trie_free(&vocab->specials.trie);
    cl_pair_map_free(&vocab->specials.wins);
    free(vocab->specials.shorter);
    free(vocab->specials.next_match);
    free(vocab->specials.valid);
    free(vocab->tokens);
    if (vocab->tokenizer.destroy) {
        vocab->tokenizer.destroy(vocab->tokenizer.self);
    }
    free(vocab);
}

int32_t cl_vocab_size(const cl_vocab *vocab) {
    return vocab->size;
}

const char *cl_vocab_fallback_reason(const cl_vocab *vocab) {
    return vocab->native ? NULL : vocab->fallback.message;
}

void cl_vocab_release_model(cl_vocab *vocab) {
    vocab->tokenizer.tokenize = NULL;
}
