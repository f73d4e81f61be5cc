#include "select/kernels.h"

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))

#include <immintrin.h>

#if defined(__GNUC__) || defined(__clang__)
#define AVX2 __attribute__((target("avx2")))
#else
#define AVX2
#endif

#ifdef _WIN32
#include <windows.h>
#define HAS_AVX2() IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE)
#else
#define HAS_AVX2() __builtin_cpu_supports("avx2")
#endif

/* Eight candidates fill three vectors, and no two of their logits, or of their ids, share a lane. So
 * two blends gather a field, in a fixed but shuffled order. */
typedef struct {
    __m256 logits; /* of candidates 5 0 3 6 1 4 7 2 */
    __m256 ids;    /* of candidates 0 3 6 1 4 7 2 5 */
} fields;

AVX2 static inline fields load(const cl_candidate *candidates) {
    const float *words = (const void *)candidates;
    __m256 first = _mm256_loadu_ps(words);
    __m256 second = _mm256_loadu_ps(words + 8);
    __m256 third = _mm256_loadu_ps(words + 16);
    return (fields){_mm256_blend_ps(_mm256_blend_ps(first, second, 0x24), third, 0x49),
                    _mm256_blend_ps(_mm256_blend_ps(first, second, 0x92), third, 0x24)};
}

AVX2 static inline float highest_lane(__m256 eight) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

AVX2 static unsigned survey(const cl_candidate *candidates, size_t blocks, int32_t first_id, float *maxima) {
    __m256i expected =
        _mm256_add_epi32(_mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5), _mm256_set1_epi32(first_id));
    __m256i misplaced = _mm256_setzero_si256();
    __m256 nans = _mm256_setzero_ps();
    for (size_t block = 0; block < blocks; block++) {
        __m256 highest = _mm256_set1_ps(-INFINITY);
        for (int at = 0; at < CL_BLOCK; at += 8, candidates += 8) {
            fields eight = load(candidates);
            highest = _mm256_max_ps(highest, eight.logits);
            nans = _mm256_or_ps(nans, _mm256_cmp_ps(eight.logits, eight.logits, _CMP_UNORD_Q));
            misplaced =
                _mm256_or_si256(misplaced, _mm256_xor_si256(_mm256_castps_si256(eight.ids), expected));
            expected = _mm256_add_epi32(expected, _mm256_set1_epi32(8));
        }
        maxima[block] = highest_lane(highest);
    }
    return (_mm256_movemask_ps(nans) ? CL_SAW_NAN : 0U) |
           (_mm256_testz_si256(misplaced, misplaced) ? 0U : CL_OUT_OF_ORDER);
}

AVX2 static unsigned survey_row(const float *logits, size_t blocks, float *maxima) {
    __m256 nans = _mm256_setzero_ps();
    for (size_t block = 0; block < blocks; block++) {
        __m256 highest = _mm256_set1_ps(-INFINITY);
        for (int at = 0; at < CL_BLOCK; at += 16, logits += 16) {
            __m256 first = _mm256_loadu_ps(logits);
            __m256 second = _mm256_loadu_ps(logits + 8);
            highest = _mm256_max_ps(highest, _mm256_max_ps(first, second));
            nans = _mm256_or_ps(nans, _mm256_cmp_ps(first, second, _CMP_UNORD_Q));
        }
        maxima[block] = highest_lane(highest);
    }
    return _mm256_movemask_ps(nans) ? CL_SAW_NAN : 0U;
}

AVX2 static inline __m256 weights(__m256 logits, float top) {
    static const float terms[] = CL_EXP2_TERMS;
    __m256 rounder = _mm256_set1_ps(CL_ROUNDER);
    __m256 gap =
        _mm256_max_ps(_mm256_sub_ps(logits, _mm256_set1_ps(top)), _mm256_set1_ps(CL_LOWEST_EXPONENT));
    __m256 power = _mm256_mul_ps(gap, _mm256_set1_ps(CL_LOG2_E));
    __m256 rounded = _mm256_add_ps(power, rounder);
    __m256 fraction = _mm256_sub_ps(power, _mm256_sub_ps(rounded, rounder));
    __m256 value = _mm256_set1_ps(terms[0]);
    for (size_t i = 1; i < CL_LENGTH(terms); i++) {
        value = _mm256_add_ps(_mm256_mul_ps(value, fraction), _mm256_set1_ps(terms[i]));
    }
    __m256i exponent = _mm256_slli_epi32(_mm256_castps_si256(rounded), 23);
    return _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(value), exponent));
}

AVX2 static float weigh(const float *block, float top) {
    __m256 sums = _mm256_setzero_ps();
    for (int at = 0; at < CL_BLOCK; at += 8) {
        sums = _mm256_add_ps(sums, weights(_mm256_loadu_ps(block + at), top));
    }
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(sums), _mm256_extractf128_ps(sums, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

const cl_kernels *cl_avx2_kernels(void) {
    static const cl_kernels kernels = {"avx2", survey, survey_row, weigh};
    return HAS_AVX2() ? &kernels : NULL;
}

#else

const cl_kernels *cl_avx2_kernels(void) {
    return NULL;
}

#endif
