/* The functions of llama.cpp that this library stands in for. Each calls the original. */
#include "preload/preload.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are parts of a type */
#ifdef __APPLE__
#define HOOK(name) hooked_##name
#define DECLARE_HOOK(result, name, parameters) \
    __attribute__((weak_import)) result name parameters; \
    result HOOK(name) parameters; \
    __attribute__((used, section("__DATA,__interpose"))) static result(*const swap_##name[]) \
        parameters = {HOOK(name), name};
#else
#define HOOK(name) name
#define DECLARE_HOOK(result, name, parameters) __attribute__((visibility("default"))) result name parameters;
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

CL_HOOKED_FUNCTIONS(DECLARE_HOOK)

static struct llama_model *noted(struct llama_model *model, const char *path) {
    if (model) {
        cl_model_loaded(cl_llama()->llama_model_get_vocab(model), path);
    }
    return model;
}

struct llama_model *HOOK(llama_model_load_from_file)(const char *path, cl_model_params params) {
    return noted(cl_llama()->llama_model_load_from_file(path, params), path);
}

struct llama_model *HOOK(llama_model_load_from_splits)(const char **paths, size_t count,
                                                       cl_model_params params) {
    return noted(cl_llama()->llama_model_load_from_splits(paths, count, params), count ? paths[0] : "");
}

void HOOK(llama_model_free)(struct llama_model *model) {
    if (model) {
        cl_model_freed(cl_llama()->llama_model_get_vocab(model));
    }
    cl_llama()->llama_model_free(model);
}

const struct llama_vocab *HOOK(llama_model_get_vocab)(const struct llama_model *model) {
    const struct llama_vocab *vocab = cl_llama()->llama_model_get_vocab(model);
    cl_model_mentioned(vocab);
    return vocab;
}

void HOOK(llama_sampler_chain_add)(struct llama_sampler *chain, struct llama_sampler *sampler) {
    cl_stage_forget_grammar();
    cl_stage_add(chain, sampler, __builtin_return_address(0));
}

void HOOK(llama_sampler_apply)(struct llama_sampler *sampler, cl_llama_candidates *candidates) {
    cl_stage_applying(sampler, candidates);
    cl_llama()->llama_sampler_apply(sampler, candidates);
}

void HOOK(llama_sampler_accept)(struct llama_sampler *sampler, int32_t token) {
    cl_llama()->llama_sampler_accept(sampler, token);
    cl_stage_accepted(sampler, token);
}

void HOOK(llama_sampler_free)(struct llama_sampler *sampler) {
    cl_stage_forget_grammar();
    cl_llama()->llama_sampler_free(sampler);
}
