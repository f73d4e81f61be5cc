/* The filter's parts, and what the preloaded library needs beyond the public functions. */
#pragma once

#include "llama/host.h"

static inline const cl_llama_interface *cl_interface_of(const struct llama_sampler *sampler) {
    return ((const cl_llama_shell *)sampler)->interface;
}

/* How closely a grammar holds the next token. */
typedef enum {
    CL_NO_GRAMMAR,
    CL_LOOSE_GRAMMAR, /* any letter may follow, as inside a free string */
    CL_TIGHT_GRAMMAR  /* it is spelling a key, a listed value, a number or punctuation */
} cl_strictness;

/* The tokens by which a grammar is recognized: the NUL byte, which an active one always forbids,
 * and then the letters a to z. One that the vocabulary lacks is CL_NONE. */
typedef struct {
    int32_t ids[27];
} cl_probes;

/* ---- strictness.c ---- */

cl_probes cl_probes_of(const cl_vocab *vocab);
/* From what a grammar earlier in the chain has done to the candidates. */
cl_strictness cl_strictness_seen(const cl_probes *probes, const cl_llama_candidates *candidates);
/* By asking a grammar that has not been applied. */
cl_strictness cl_strictness_asked(const cl_probes *probes, struct llama_sampler *grammar);

/* ---- masking.c ---- */

/* The memory that masking keeps from step to step. A zeroed one is empty. */
typedef struct {
    uint64_t *allowed;
    cl_candidate *heap;
    size_t allowed_capacity, heap_capacity;
} cl_masker;

void cl_masker_free(cl_masker *masker);

/* Masks the candidates, or leaves them as they are. Returns the cause to give if a token that is not
 * allowed is accepted next. */
cl_lapse_cause cl_masker_apply(cl_masker *masker, const cl_cursor *cursor, cl_llama_candidates *candidates,
                               const cl_filter_params *params, cl_strictness grammar);

/* ---- filter.c ---- */

/* Tells the filter of a grammar outside its chain, which has just accepted a token. It holds for the
 * next token only. */
void cl_filter_consult(struct llama_sampler *sampler, struct llama_sampler *grammar);
/* Says whether a grammar has been applied to the next candidates. Until this is called, the filter takes
 * any that look so for a grammar's work. */
void cl_filter_expect_grammar(struct llama_sampler *sampler, bool applied);
/* Starts after an unknown context instead of at the start of a text. */
void cl_filter_resume(struct llama_sampler *sampler);
