/* Tells what a grammar is doing from the tokens that it forbids, since llama.cpp hides its state. */
#include "llama/filter.h"

static int32_t token_of_byte(const cl_vocab *vocab, int32_t byte) {
    cl_span tokens = cl_tokens_starting(vocab, byte, byte);
    for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
        if (cl_piece(vocab, *token).size == 1) {
            return *token;
        }
    }
    return CL_NONE;
}

cl_probes cl_probes_of(const cl_vocab *vocab) {
    cl_probes probes = {{token_of_byte(vocab, 0)}};
    for (int32_t letter = 'a'; letter <= 'z'; letter++) {
        probes.ids[1 + letter - 'a'] = token_of_byte(vocab, letter);
    }
    return probes;
}

/* Without a token for NUL, only a tight grammar shows. */
static cl_strictness strictness_from(const cl_probes *probes, const bool *forbidden) {
    if (probes->ids[0] != CL_NONE && !forbidden[0]) {
        return CL_NO_GRAMMAR;
    }
    for (size_t i = 1; i < CL_LENGTH(probes->ids); i++) {
        if (forbidden[i]) {
            return CL_TIGHT_GRAMMAR;
        }
    }
    return forbidden[0] ? CL_LOOSE_GRAMMAR : CL_NO_GRAMMAR;
}

cl_strictness cl_strictness_seen(const cl_probes *probes, const cl_llama_candidates *candidates) {
    bool forbidden[CL_LENGTH(probes->ids)];
    for (size_t i = 0; i < CL_LENGTH(probes->ids); i++) {
        size_t at = (size_t)probes->ids[i];
        forbidden[i] = at < candidates->size && candidates->data[at].id == probes->ids[i] &&
                       candidates->data[at].logit == -INFINITY;
    }
    return strictness_from(probes, forbidden);
}

cl_strictness cl_strictness_asked(const cl_probes *probes, struct llama_sampler *grammar) {
    cl_candidate data[CL_LENGTH(probes->ids)];
    for (size_t i = 0; i < CL_LENGTH(data); i++) {
        data[i] = (cl_candidate){CL_MAX(probes->ids[i], 0), 0, 0};
    }
    cl_interface_of(grammar)->apply(grammar, &(cl_llama_candidates){data, CL_LENGTH(data), CL_NONE, false});
    bool forbidden[CL_LENGTH(data)];
    for (size_t i = 0; i < CL_LENGTH(data); i++) {
        forbidden[i] = probes->ids[i] != CL_NONE && data[i].logit == -INFINITY;
    }
    return strictness_from(probes, forbidden);
}
