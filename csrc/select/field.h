/* One step's candidates, checked only as far as the draw needs. Rejected ones are struck out by
 * setting their logit to -inf. A plain row is read where it lies, and copied only for that. */
#pragma once

#include "cursor/state.h"
#include "select/kernels.h"

#define CL_NO_CANDIDATE SIZE_MAX
#define CL_HIGHEST_LOGIT 1e30F /* stands in for +inf, with which callers demand a token */
#define CL_REMEMBERED 16
#define CL_GATE_BATCH 128

/* Memory that lasts from step to step. A zeroed one is empty. */
typedef struct {
    float *maxima, *copy;
    uint64_t *order, *spare, *mask;
    size_t maxima_capacity, copy_capacity, order_capacity, spare_capacity, mask_capacity;
} cl_workspace;

void cl_workspace_free(cl_workspace *work);

/* A second constraint, on a row: a grammar. What it refuses is struck, but not reported. */
typedef struct {
    void *self;
    /* At most CL_GATE_BATCH tokens. */
    void (*check)(void *self, const int32_t *tokens, size_t count, bool *permitted);
    /* Writes a bit for each token that may be allowed, and returns whether all of those are. With
     * `exactly`, they must be. */
    bool (*narrow)(void *self, uint64_t *bits, bool exactly);
    bool narrows_first; /* exactly, before any candidate is checked */
} cl_gate;

typedef struct {
    const cl_kernels *kernels;
    cl_workspace *work;
    const cl_cursor *cursor; /* NULL allows everything */
    const cl_gate *gate;     /* the same; it is dropped once all that it refuses is struck */
    cl_candidate *candidates;
    const float *row; /* in place of candidates: a logit for each token */
    size_t count;

    /* The rest starts zeroed. */
    cl_status status; /* once set, no candidate is found any more */
    size_t blocks, top_block;
    bool in_order;
    bool masked; /* all that is left is allowed */
    float top;   /* the highest logit before anything was struck */
    uint32_t checks, struck_count, refusals;
    cl_candidate struck[CL_REMEMBERED]; /* the first ones */
    double struck_mass;                 /* relative to `top`; not kept up once masked */

    /* work->order holds the allowed candidates found so far, best first, and then a sorted batch. */
    size_t ranked, unchecked, gated, gathered, batch;
    float gathered_down_to, descent;
    bool knows_mass;
    double mass;
} cl_field;

static inline float cl_logit_at(const cl_field *field, size_t index) {
    return field->row ? field->row[index] : field->candidates[index].logit;
}

static inline int32_t cl_id_at(const cl_field *field, size_t index) {
    return field->row ? (int32_t)index : field->candidates[index].id;
}

/* ---- field.c ---- */

/* Takes the one pass over all candidates. False if it sets `status`. */
bool cl_field_survey(cl_field *field);
/* Whether the sampler may choose a token: as the cursor says, except that generation can always end
 * on a canonical sequence. */
bool cl_may_choose(const cl_cursor *cursor, int32_t token);
/* Strikes those that the gate refuses, of at most CL_GATE_BATCH candidates given by their order keys. */
void cl_field_gate(cl_field *field, const uint64_t *keys, size_t count);
/* Checks a candidate that has been through the gate, and strikes it if need be.
 * After `patience` strikes, a whole mask is cheaper. */
bool cl_field_check(cl_field *field, size_t index, uint32_t patience);
/* Strikes all that is not allowed, but for what only the fallback could tell. */
void cl_field_mask(cl_field *field);
/* The same on the fallback too, where it takes seconds. */
void cl_field_mask_at_any_cost(cl_field *field);
/* The sum of exp((logit - top) * scale) over what has not been struck. `top` must be at least each
 * such logit. */
double cl_field_weigh(const cl_field *field, float top, float scale);

/* ---- ranking.c ---- */

/* Orders candidates: a lower key is a higher logit, or an equal one that comes first. */
static inline uint64_t cl_order_key(float logit, size_t index) {
    uint32_t bits;
    logit += 0.0F; /* -0 equals 0 */
    memcpy(&bits, &logit, sizeof bits);
    return (uint64_t)(bits >> 31 ? bits : 0x7FFFFFFFU - bits) << 32 | index;
}

/* Ranks until `count` allowed candidates are known, and returns how many of those exist. */
size_t cl_field_rank(cl_field *field, size_t count);

static inline size_t cl_ranked(const cl_field *field, size_t rank) {
    return (uint32_t)field->work->order[rank];
}

static inline float cl_ranked_logit(const cl_field *field, size_t rank) {
    return cl_logit_at(field, cl_ranked(field, rank));
}

/* Relative to the best allowed candidate, like cl_field_mass. */
static inline double cl_ranked_weight(const cl_field *field, size_t rank) {
    return cl_weight(cl_ranked_logit(field, rank), cl_ranked_logit(field, 0));
}

/* The weight of all that has not been struck, and so at least that of the allowed candidates. One
 * candidate must have been ranked. */
double cl_field_mass(cl_field *field);
