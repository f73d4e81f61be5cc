/* Whether a pre-tokenizer suits a vocabulary. Merges are learnt inside pre-tokens, so the one that a
 * vocabulary was trained with cuts none of its tokens apart. */
#include "vocab/tables.h"

static bool is_cut_everywhere(const cl_native *native, int32_t shape) {
    for (int32_t state = CL_FRESH; state < native->splitter.automaton.state_count; state++) {
        if (cl_after_shape(native, state, shape) != CL_DEAD) {
            return false;
        }
    }
    return true;
}

/* Tokens that were added later say nothing of the pre-tokenizer. They come with no merges, or are for
 * other scripts: Qwen 2 has over a thousand of those that its own pattern cuts. */
static bool is_evidence(const cl_vocab *vocab, int32_t token) {
    cl_bytes piece = cl_piece(vocab, token);
    for (size_t at = 0; at < piece.size; at++) {
        if (piece.data[at] >= 0x80) {
            return false;
        }
    }
    return cl_has(vocab, token, CL_MERGED);
}

int32_t cl_count_cut_tokens(const cl_vocab *vocab) {
    const cl_native *native = vocab->native;
    int32_t count = 0;
    for (int32_t shape = 0; shape < native->shapes.count; shape++) {
        if (is_cut_everywhere(native, shape)) {
            cl_span tokens = cl_group(&native->by_shape, shape);
            for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
                count += is_evidence(vocab, *token);
            }
        }
    }
    return count;
}

static int32_t after_text(const cl_splitter *splitter, int32_t state, cl_bytes text) {
    for (size_t at = 0; state != CL_DEAD && at < text.size; at++) {
        state = cl_after_class(&splitter->automaton, state, splitter->alphabet->class_of[text.data[at]]);
    }
    return state;
}

cl_status cl_family_fit(const cl_vocab *vocab, const cl_family *family, cl_fit *fit) {
    cl_splitter splitter = {0};
    cl_status status = cl_splitter_build(&splitter, family->patterns, NULL);
    *fit = (cl_fit){0};
    for (int32_t token = 0; !status && token < vocab->size; token++) {
        if (!is_evidence(vocab, token)) {
            continue;
        }
        cl_bytes piece = cl_piece(vocab, token);
        int32_t after = after_text(&splitter, cl_after_cut(&splitter.automaton, CL_FRESH), piece);
        for (int32_t state = CL_FRESH; after == CL_DEAD && state < splitter.automaton.state_count; state++) {
            after = after_text(&splitter, state, piece);
        }
        fit->cut_tokens += after == CL_DEAD;
        if (token + 1 < vocab->size && is_evidence(vocab, token + 1)) {
            fit->cut_pairs += after_text(&splitter, after, cl_piece(vocab, token + 1)) == CL_DEAD;
        }
    }
    cl_splitter_free(&splitter);
    return status;
}
