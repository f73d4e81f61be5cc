/* Whole-word lookup (ignore_merges): a pre-token that spells a token becomes that token.
 *
 * That changes nothing for a token that the merges reach anyway. For each of the others, it forbids
 * one sequence, the merges' own, and only as a complete pre-token. */
#include "vocab/tables.h"

/* Tokenizers that merge characters look up only runs of newlines, if anything. */
static bool may_be_looked_up(const cl_vocab *vocab, const cl_source *source, int32_t token) {
    cl_bytes piece = cl_piece(vocab, token);
    for (size_t at = 0; vocab->native->merges_characters && at < piece.size; at++) {
        if (piece.data[at] != '\n') {
            return false;
        }
    }
    return source->model == CL_MODEL_BPE;
}

/* llama.cpp does not say whether it looks words up, and names have changed sides, so try one. */
static bool host_looks_up(const cl_vocab *vocab, const cl_source *source) {
    const cl_automaton *automaton = &vocab->native->splitter.automaton;
    int32_t start = cl_after_cut(automaton, CL_FRESH);
    for (int32_t token = 0; token < vocab->size; token++) {
        if (cl_has(vocab, token, CL_WHOLE_WORD) && !cl_has(vocab, token, CL_HOLDS_SPECIAL) &&
            may_be_looked_up(vocab, source, token) &&
            cl_accepts(automaton, cl_after_shape(vocab->native, start, vocab->tokens[token].shape))) {
            int32_t found;
            return cl_encode(vocab, cl_piece(vocab, token), &found, 1) == 1 && found == token;
        }
    }
    return false;
}

static cl_status forbid_spelling(cl_native *native, int32_t token, cl_bytes text, cl_error *error) {
    int32_t symbols[CL_MAX_PIECE];
    size_t count = 0;
    cl_utf8 reader = {0};
    for (size_t at = 0; at < text.size; at++) {
        if (!cl_utf8_read(&reader, text.data[at])) {
            return CL_OK;
        }
        if (!reader.missing) {
            symbols[count] = cl_pair_map_find(&native->merges.characters, 0, (int32_t)reader.value);
            if (symbols[count++] == CL_NONE) {
                return CL_OK; /* there is no other way to spell it */
            }
        }
    }
    count = cl_run_merges(&native->merges, symbols, count);
    int32_t node = 0;
    for (size_t i = 0; i < count; i++) {
        cl_status status = cl_trie_descend(&native->words, &node, symbols[i], error);
        if (status) {
            return status;
        }
    }
    if (node) {
        native->words.nodes[node].value = token;
    }
    return CL_OK;
}

cl_status cl_words_build(cl_vocab *vocab, const cl_source *source, cl_error *error) {
    bool looks_up = host_looks_up(vocab, source);
    cl_status status = cl_trie_init(&vocab->native->words, error);
    for (int32_t token = 0; !status && token < vocab->size; token++) {
        if (looks_up && cl_has(vocab, token, CL_WHOLE_WORD) && may_be_looked_up(vocab, source, token)) {
            status = forbid_spelling(vocab->native, token, source->text(source->self, token), error);
        } else {
            vocab->tokens[token].flags &= (uint16_t)~CL_WHOLE_WORD;
        }
    }
    return status;
}
