/* The library that adds the filter to the chains of a program that knows nothing of it. Unlike the
 * rest, it holds process-wide state and prints. */
#pragma once

#include "llama/filter.h"

#include <stdatomic.h>

struct llama_model;

/* ---- log.c ---- */

/* One line on standard error. */
__attribute__((format(printf, 1, 2))) void cl_say(const char *format, ...);
void cl_say_lapse(void *user, const cl_lapse *lapse);

#define CL_SAY_ONCE(...) \
    do { \
        static atomic_flag said = ATOMIC_FLAG_INIT; \
        if (!atomic_flag_test_and_set(&said)) { \
            cl_say(__VA_ARGS__); \
        } \
    } while (0)

/* ---- symbols.c ---- */

/* llama_model_params, which is passed by value and grows between versions (80 bytes so far). Passing
 * on more of the caller's stack than it filled does no harm. */
typedef struct {
    uint64_t words[64];
} cl_model_params;

/* clang-format off */
#define CL_HOOKED_FUNCTIONS(F) \
    F(struct llama_model *, llama_model_load_from_file, (const char *, cl_model_params)) \
    F(struct llama_model *, llama_model_load_from_splits, (const char **, size_t, cl_model_params)) \
    F(void, llama_model_free, (struct llama_model *)) \
    F(const struct llama_vocab *, llama_model_get_vocab, (const struct llama_model *)) \
    F(void, llama_sampler_chain_add, (struct llama_sampler *, struct llama_sampler *)) \
    F(void, llama_sampler_free, (struct llama_sampler *)) \
    F(void, llama_sampler_apply, (struct llama_sampler *, cl_llama_candidates *)) \
    F(void, llama_sampler_accept, (struct llama_sampler *, int32_t))

#define CL_CHAIN_FUNCTIONS(F) \
    F(struct llama_sampler *, llama_sampler_init, (const cl_llama_interface *, void *)) \
    F(int32_t, llama_sampler_chain_n, (const struct llama_sampler *)) \
    F(struct llama_sampler *, llama_sampler_chain_get, (struct llama_sampler *, int32_t)) \
    F(struct llama_sampler *, llama_sampler_chain_remove, (struct llama_sampler *, int32_t))
/* clang-format on */

/* llama.cpp's own functions. One that this version lacks is NULL. */
typedef struct {
    CL_HOOKED_FUNCTIONS(CL_DECLARE_FUNCTION)
    CL_CHAIN_FUNCTIONS(CL_DECLARE_FUNCTION)
    cl_symbol symbols[32]; /* for cl_vocab_new */
    const char *missing;   /* one of the chain functions, if any is */
} cl_originals;

/* Looks them up on the first call, so it must not come before llama.cpp is loaded. */
const cl_originals *cl_llama(void);
bool cl_llama_is_loaded(void);
bool cl_is_inside_llama(const void *address);

/* ---- startup.c ---- */

float cl_yield_above(void);
/* The name that --override-kv gives the pre-tokenizer, or NULL. */
const char *cl_overridden_pre_name(void);

/* ---- models.c ---- */

void cl_model_loaded(const struct llama_vocab *vocab, const char *path);
void cl_model_freed(const struct llama_vocab *vocab);
/* A chain does not say which model it is for. It is taken to be the last that this thread asked about. */
void cl_model_mentioned(const struct llama_vocab *vocab);
/* A filter for that model, or NULL once it has been said why there is none. */
struct llama_sampler *cl_model_filter(void);

/* ---- stage.c ---- */

/* Adds `sampler` to the chain, and keeps the filter in its place there. */
void cl_stage_add(struct llama_sampler *chain, struct llama_sampler *sampler, const void *caller);
/* Call this before any sampler is applied. */
void cl_stage_applying(const struct llama_sampler *sampler, const cl_llama_candidates *candidates);
/* Call this after any sampler has accepted a token. */
void cl_stage_accepted(struct llama_sampler *sampler, int32_t token);
/* Call this when samplers are made or freed: a grammar that has just accepted has no chain to follow. */
void cl_stage_forget_grammar(void);
