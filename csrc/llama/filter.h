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
} cl_grip;

/* The tokens by which a grammar is recognized: the NUL byte, which an active one always forbids,
 * and then the letters a to z. One that the vocabulary lacks is CL_NONE. */
typedef struct {
    int32_t ids[27];
} cl_probes;

/* ---- grip.c ---- */

cl_probes cl_probes_of(const cl_vocab *vocab);
/* From what a grammar earlier in the chain has done to the candidates. */
cl_grip cl_grip_on(const cl_probes *probes, const cl_llama_candidates *candidates);
/* By asking a grammar that has not been applied. */
cl_grip cl_grip_of(const cl_probes *probes, struct llama_sampler *grammar);

/* ---- screen.c ---- */

/* Memory that lasts from step to step. A zeroed one is empty. */
typedef struct {
    uint64_t *allowed;
    cl_candidate *heap;
    size_t allowed_capacity, heap_capacity;
} cl_screen;

void cl_screen_free(cl_screen *screen);

/* Masks the candidates, or leaves them as they are. Returns the cause to give if a token that is not
 * allowed is accepted next. */
cl_lapse_cause cl_screen_apply(cl_screen *screen, const cl_cursor *cursor, cl_llama_candidates *candidates,
                               float yield_above, cl_grip grip);

/* ---- filter.c ---- */

/* Tells the filter of a grammar outside its chain, which has just accepted a token. It holds for the
 * next token only. */
void cl_filter_consult(struct llama_sampler *sampler, struct llama_sampler *grammar);
/* Starts after an unknown context instead of at the start of a text. */
void cl_filter_resume(struct llama_sampler *sampler);
