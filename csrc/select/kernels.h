/* The loops that touch every candidate. All versions give bit-identical results, so a seed gives
 * the same tokens on each. That needs the compiler not to fuse multiplies and adds. */
#pragma once

#include "base/basics.h"

#include <math.h>

#define CL_BLOCK 64

/* The layout of llama_token_data. */
typedef struct {
    int32_t id;
    float logit;
    float p;
} cl_candidate;

enum { CL_SAW_NAN = 1, CL_OUT_OF_ORDER = 2 /* an id differs from its position */ };

typedef struct {
    const char *name;
    /* Writes each block's highest logit, and returns the flags above. */
    unsigned (*survey)(const cl_candidate *candidates, size_t blocks, int32_t first_id, float *maxima);
    /* The same for a plain row of logits. */
    unsigned (*survey_row)(const float *logits, size_t blocks, float *maxima);
    /* The sum of cl_weight over one block: eight running sums, folded in halves. */
    float (*weigh)(const float *block, float top);
} cl_kernels;

extern const cl_kernels cl_portable_kernels;
/* NULL unless this processor can run them. */
const cl_kernels *cl_avx2_kernels(void);
const cl_kernels *cl_neon_kernels(void);
const cl_kernels *cl_best_kernels(void);

#define CL_LOWEST_EXPONENT (-60.0F)
#define CL_LOG2_E 1.44269504F
#define CL_ROUNDER 12582912.0F /* adding it leaves the nearest integer in the low bits */
/* The Taylor series of 2^x, highest power first; within 2e-7 on [-0.5, 0.5]. */
#define CL_EXP2_TERMS \
    {1.5403530e-4F, 1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F, 0.24022651F, 0.69314718F, 1.0F}

/* exp(logit - top), for a logit that is at most `top`. */
static inline float cl_weight(float logit, float top) {
    static const float terms[] = CL_EXP2_TERMS;
    float power = CL_MAX(logit - top, CL_LOWEST_EXPONENT) * CL_LOG2_E;
    float rounded = power + CL_ROUNDER;
    float fraction = power - (rounded - CL_ROUNDER);
    float value = terms[0];
    for (size_t i = 1; i < CL_LENGTH(terms); i++) {
        value = value * fraction + terms[i];
    }
    uint32_t bits;
    uint32_t exponent;
    memcpy(&bits, &value, sizeof bits);
    memcpy(&exponent, &rounded, sizeof exponent);
    bits += exponent << 23;
    memcpy(&value, &bits, sizeof value);
    return value;
}
