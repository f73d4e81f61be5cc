/* Choosing a token: Gumbel-max over the allowed candidates, after truncation. */
#pragma once

#include "select/field.h"

typedef struct {
    cl_sampler_params params; /* with the seed resolved */
    const cl_kernels *kernels;
    int32_t vocabulary_size;
    uint64_t step; /* counts draws */
    double mu;     /* mirostat's */
    bool watches_mass;
    bool measures; /* fills in the probabilities of a choice, at the cost of a whole mask */
    cl_workspace work;
} cl_selector;

typedef struct {
    cl_status status;
    /* After a failure, the likeliest candidate if there is one: an earlier grammar would abort on
     * accepting a token that it forbade. */
    size_t index;
    double surprise; /* in bits, under mirostat */
    /* Only if `measures`: of the choice as drawn and under the plain softmax, and of the allowed tokens
     * at the temperature. */
    double logprob, model_logprob, log_z;
    uint32_t checks;
    bool mostly_rejected; /* over half of the probability is not allowed; only if watches_mass */
    uint32_t rejected_count;
    int32_t rejected[CL_REMEMBERED]; /* tokens that would have won, best first */
} cl_choice;

#define CL_MOST_WANTED 16 /* single logits; asking a device for more takes longer than for the whole row */

/* What is missing from a row that is still on the device. Those logits read as -inf. */
typedef struct {
    const uint64_t *known; /* a bit for each token that is not missing */
    float ceiling;         /* no missing logit is higher */
    /* Set by a draw that missing logits could change. A count over CL_MOST_WANTED stands for all. */
    size_t wanted_count;
    int32_t wanted[CL_MOST_WANTED];
} cl_remainder;

/* The status of such a draw. No caller of the library sees it. */
#define CL_UNDECIDED CL_UNSUPPORTED

void cl_selector_restart(cl_selector *selector);
/* Tells mirostat that a choice was kept. */
void cl_selector_learn(cl_selector *selector, const cl_choice *kept);

/* Draws with the noise of the current step. A NULL cursor allows everything. */
cl_choice cl_select(cl_selector *selector, const cl_cursor *cursor, cl_candidate *candidates, size_t count);

/* The same from a logit for each token, which is left as it is. `gate` and `rest` may be NULL too. Unless it
 * is undecided, the choice is the one that the whole row would give. */
cl_choice cl_select_row(cl_selector *selector, const cl_cursor *cursor, const cl_gate *gate, const float *row,
                        cl_remainder *rest);

/* How far the logit of `winner` could fall before `rival` is drawn in its place, at the current step. */
double cl_lead(const cl_selector *selector, const float *row, int32_t winner, int32_t rival);

/* The log of the sum of exp(logit) over a row. */
cl_status cl_row_log_sum(cl_selector *selector, const float *row, double *sum);
