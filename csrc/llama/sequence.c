/* Makes a sequence from what a llama.cpp program has: its vocabulary and sampler settings. */
#include "sequence/sequence.h"
#include "llama/host.h"

static cl_status validate(const cl_vocab *vocab, const int32_t *prompt, size_t count,
                          const cl_sequence_params *params, const cl_grammar *grammar, cl_error *error) {
    if (!prompt || !count) {
        return cl_fail(error, CL_BAD_ARGUMENT, "the prompt needs at least one token");
    }
    if ((unsigned)params->mode > CL_MODE_MASK) {
        return cl_fail(error, CL_BAD_ARGUMENT, "there is no mode %d", (int)params->mode);
    }
    if (params->cursor && params->cursor->owned != vocab) {
        return cl_fail(error, CL_BAD_ARGUMENT, "the cursor belongs to another vocabulary");
    }
    if (params->grammar) {
        return cl_fail(error, CL_BAD_ARGUMENT, "params->grammar is for cl_sequence_new");
    }
    if (grammar &&
        (grammar->size < sizeof *grammar || !grammar->clone || !grammar->check || !grammar->accept)) {
        return cl_fail(error, CL_BAD_ARGUMENT, "a grammar needs its size, and clone, check and accept");
    }
    if (!cl_costs_are_valid(&params->costs)) {
        return cl_fail(error, CL_BAD_ARGUMENT, "params->costs has a value that is out of range");
    }
    for (size_t i = 0; i < params->banned_count; i++) {
        if (!cl_is_token(vocab, params->banned[i])) {
            return cl_fail(error, CL_BAD_ARGUMENT, "banned token id %d is out of range", params->banned[i]);
        }
    }
    return cl_vocab_status(vocab) ? cl_fail(error, CL_HOST_CLOSED, "the model is closed") : CL_OK;
}

cl_sequence *cl_sequence_new_with_grammar(cl_vocab *vocab, const int32_t *prompt, size_t count,
                                          const cl_sequence_params *params, const cl_grammar *grammar,
                                          cl_error *error) {
    cl_selector selector;
    if (validate(vocab, prompt, count, params, grammar, error)) {
        return NULL;
    }
    /* The drawing sampler knows how to check its settings and to find a random seed. */
    struct llama_sampler *sampler = cl_sampler_new(vocab, &params->sampling, error);
    if (!sampler) {
        return NULL;
    }
    selector = ((const cl_plugin *)cl_context_of(sampler))->selector;
    cl_host_of(vocab)->api.llama_sampler_free(sampler);

    cl_sequence *sequence;
    cl_status status = cl_sequence_make(vocab, prompt, count, params, &selector, grammar, &sequence);
    if (status) {
        cl_fail(error, status, status == CL_OUT_OF_MEMORY ? "out of memory" : "the grammar failed");
    }
    return sequence;
}
