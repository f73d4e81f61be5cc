/* The portable kernels, and the choice among all. */
#include "select/kernels.h"

#define LANES 8

static unsigned survey(const cl_candidate *candidates, size_t blocks, int32_t first_id, float *maxima) {
    bool saw_nan = false;
    int32_t misplaced = 0;
    for (size_t block = 0; block < blocks; block++) {
        float highest[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
        for (int at = 0; at < CL_BLOCK; at += 4) {
            for (int lane = 0; lane < 4; lane++, candidates++) {
                highest[lane] = CL_MAX(highest[lane], candidates->logit);
                saw_nan |= isnan(candidates->logit) != 0;
                misplaced |= candidates->id ^ first_id++;
            }
        }
        maxima[block] = CL_MAX(CL_MAX(highest[0], highest[1]), CL_MAX(highest[2], highest[3]));
    }
    return (saw_nan ? CL_SAW_NAN : 0U) | (misplaced ? CL_OUT_OF_ORDER : 0U);
}

static unsigned survey_row(const float *logits, size_t blocks, float *maxima) {
    bool saw_nan = false;
    for (size_t block = 0; block < blocks; block++) {
        float highest = -INFINITY;
        for (int at = 0; at < CL_BLOCK; at++, logits++) {
            highest = CL_MAX(highest, *logits);
            saw_nan |= isnan(*logits) != 0;
        }
        maxima[block] = highest;
    }
    return saw_nan ? CL_SAW_NAN : 0U;
}

static float weigh(const float *block, float top) {
    float sums[LANES] = {0};
    for (int at = 0; at < CL_BLOCK; at += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            sums[lane] += cl_weight(block[at + lane], top);
        }
    }
    for (int half = LANES / 2; half; half /= 2) {
        for (int lane = 0; lane < half; lane++) {
            sums[lane] += sums[lane + half];
        }
    }
    return sums[0];
}

const cl_kernels cl_portable_kernels = {"portable", survey, survey_row, weigh};

const cl_kernels *cl_best_kernels(void) {
    const cl_kernels *vector = cl_avx2_kernels();
    vector = vector ? vector : cl_neon_kernels();
    return vector ? vector : &cl_portable_kernels;
}
