/* Makes a sequence from what a llama.cpp program has: sampler settings and a grammar sampler. */
#include "sequence/sequence.h"
#include "llama/host.h"

static cl_status validate(const cl_vocab *vocab, const int32_t *prompt, size_t count,
                          const cl_sequence_params *params, cl_error *error) {
    if (!prompt || !count) {
        return cl_fail(error, CL_BAD_ARGUMENT, "the prompt needs at least one token");
    }
    if ((unsigned)params->mode > CL_MODE_MASK) {
        return cl_fail(error, CL_BAD_ARGUMENT, "there is no mode %d", (int)params->mode);
    }
    if (params->cursor && params->cursor->owned != vocab) {
        return cl_fail(error, CL_BAD_ARGUMENT, "the cursor belongs to another vocabulary");
    }
    for (size_t i = 0; i < params->banned_count; i++) {
        if (!cl_is_token(vocab, params->banned[i])) {
            return cl_fail(error, CL_BAD_ARGUMENT, "banned token id %d is out of range", params->banned[i]);
        }
    }
    return cl_vocab_status(vocab) ? cl_fail(error, CL_HOST_CLOSED, "the model is closed") : CL_OK;
}

cl_sequence *cl_sequence_new(cl_vocab *vocab, const int32_t *prompt, size_t count,
                             const cl_sequence_params *params, cl_error *error) {
    cl_selector selector;
    if (validate(vocab, prompt, count, params, error)) {
        return NULL;
    }
    /* The drawing sampler knows how to check its settings and to find a random seed. */
    struct llama_sampler *sampler = cl_sampler_new(vocab, &params->sampling, error);
    if (!sampler) {
        return NULL;
    }
    selector = ((const cl_plugin *)cl_context_of(sampler))->selector;
    cl_host_of(vocab)->api.llama_sampler_free(sampler);

    cl_grammar *grammar = params->grammar ? cl_grammar_new(vocab, params->grammar, params->grammar_text,
                                                           params->mode != CL_MODE_OBSERVE)
                                          : NULL;
    cl_sequence *sequence = grammar || !params->grammar
                                ? cl_sequence_make(vocab, prompt, count, params, &selector, grammar)
                                : NULL;
    if (!sequence) {
        cl_out_of_memory(error);
    }
    return sequence;
}
