#include "select/kernels.h"

#if defined(__aarch64__) || defined(_M_ARM64)

#include <arm_neon.h>

/* Four candidates, as their ids, logits and probabilities. */
static inline float32x4x3_t load(const cl_candidate *candidates) {
    return vld3q_f32((const float *)candidates);
}

static unsigned survey(const cl_candidate *candidates, size_t blocks, int32_t first_id, float *maxima) {
    static const uint32_t offsets[] = {0, 1, 2, 3};
    uint32x4_t expected = vaddq_u32(vld1q_u32(offsets), vdupq_n_u32((uint32_t)first_id));
    uint32x4_t misplaced = vdupq_n_u32(0);
    bool saw_nan = false;
    for (size_t block = 0; block < blocks; block++) {
        float32x4_t highest = vdupq_n_f32(-INFINITY);
        for (int at = 0; at < CL_BLOCK; at += 4, candidates += 4) {
            float32x4x3_t four = load(candidates);
            highest = vmaxq_f32(highest, four.val[1]); /* a NaN sticks */
            misplaced = vorrq_u32(misplaced, veorq_u32(vreinterpretq_u32_f32(four.val[0]), expected));
            expected = vaddq_u32(expected, vdupq_n_u32(4));
        }
        maxima[block] = vmaxvq_f32(highest);
        saw_nan |= isnan(maxima[block]) != 0;
    }
    return (saw_nan ? CL_SAW_NAN : 0U) | (vmaxvq_u32(misplaced) ? CL_OUT_OF_ORDER : 0U);
}

static unsigned survey_row(const float *logits, size_t blocks, float *maxima) {
    bool saw_nan = false;
    for (size_t block = 0; block < blocks; block++) {
        float32x4_t highest = vdupq_n_f32(-INFINITY);
        for (int at = 0; at < CL_BLOCK; at += 8, logits += 8) {
            highest = vmaxq_f32(highest, vmaxq_f32(vld1q_f32(logits), vld1q_f32(logits + 4)));
        }
        maxima[block] = vmaxvq_f32(highest);
        saw_nan |= isnan(maxima[block]) != 0;
    }
    return saw_nan ? CL_SAW_NAN : 0U;
}

static inline float32x4_t weights(float32x4_t logits, float top) {
    static const float terms[] = CL_EXP2_TERMS;
    float32x4_t rounder = vdupq_n_f32(CL_ROUNDER);
    float32x4_t gap = vmaxq_f32(vsubq_f32(logits, vdupq_n_f32(top)), vdupq_n_f32(CL_LOWEST_EXPONENT));
    float32x4_t power = vmulq_n_f32(gap, CL_LOG2_E);
    float32x4_t rounded = vaddq_f32(power, rounder);
    float32x4_t fraction = vsubq_f32(power, vsubq_f32(rounded, rounder));
    float32x4_t value = vdupq_n_f32(terms[0]);
    for (size_t i = 1; i < CL_LENGTH(terms); i++) {
        value = vaddq_f32(vmulq_f32(value, fraction), vdupq_n_f32(terms[i]));
    }
    uint32x4_t exponent = vshlq_n_u32(vreinterpretq_u32_f32(rounded), 23);
    return vreinterpretq_f32_u32(vaddq_u32(vreinterpretq_u32_f32(value), exponent));
}

static float weigh(const float *block, float top) {
    float32x4_t low = vdupq_n_f32(0);
    float32x4_t high = vdupq_n_f32(0);
    for (int at = 0; at < CL_BLOCK; at += 8) {
        low = vaddq_f32(low, weights(vld1q_f32(block + at), top));
        high = vaddq_f32(high, weights(vld1q_f32(block + at + 4), top));
    }
    float32x4_t four = vaddq_f32(low, high);
    return vaddv_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)));
}

const cl_kernels *cl_neon_kernels(void) {
    static const cl_kernels kernels = {"neon", survey, survey_row, weigh};
    return &kernels;
}

#else

const cl_kernels *cl_neon_kernels(void) {
    return NULL;
}

#endif
