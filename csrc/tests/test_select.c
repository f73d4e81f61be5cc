/* The kernels and the draw. */
#include "select/noise.h"
#include "walk.h"

#define COUNT 5003

static void fill(cl_candidate *candidates, uint64_t seed) {
    for (int32_t id = 0; id < COUNT; id++) {
        uint64_t bits = cl_mix(seed * COUNT + (uint64_t)id + 1);
        float unit = (float)(bits >> 40) / (float)(1 << 24);
        candidates[id] = (cl_candidate){id, bits % 50 ? 14 * unit * unit * unit * unit - 3 : -INFINITY, NAN};
    }
}

static void test_kernels_agree(const cl_kernels *kernels, cl_candidate *candidates) {
    float expected[COUNT / CL_BLOCK];
    float maxima[COUNT / CL_BLOCK];
    fill(candidates, 1);
    EXPECT(cl_portable_kernels.survey(candidates, CL_LENGTH(maxima), 0, expected) == 0);
    EXPECT(kernels->survey(candidates, CL_LENGTH(maxima), 0, maxima) == 0);
    for (size_t block = 0; block < CL_LENGTH(maxima); block++) {
        const cl_candidate *first = candidates + block * CL_BLOCK;
        float row[CL_BLOCK];
        float highest;
        double exact = 0;
        for (int at = 0; at < CL_BLOCK; at++) {
            row[at] = first[at].logit;
            exact += exp(row[at] - 11.0);
        }
        EXPECT(maxima[block] == expected[block]);
        EXPECT(kernels->weigh(row, 11) == cl_portable_kernels.weigh(row, 11));
        EXPECT(fabs(kernels->weigh(row, 11) / exact - 1) < 1e-5);
        EXPECT(kernels->survey_row(row, 1, &highest) == 0 && highest == expected[block]);
        row[block % CL_BLOCK] = NAN;
        EXPECT(kernels->survey_row(row, 1, &highest) == CL_SAW_NAN);
    }
    for (int at = 0; at < CL_BLOCK; at++) {
        cl_candidate kept = candidates[at];
        candidates[at].logit = NAN;
        EXPECT(kernels->survey(candidates, 1, 0, maxima) == CL_SAW_NAN);
        candidates[at] = (cl_candidate){at + 1, 99, 0};
        EXPECT(kernels->survey(candidates, 1, 0, maxima) == CL_OUT_OF_ORDER && maxima[0] == 99);
        candidates[at] = kept;
    }
}

/* Skipping noise that cannot win must never change the winner. */
static void test_lazy_noise_finds_the_maximum(cl_candidate *candidates) {
    cl_selector selector = {.params = {.seed = 7, .temperature = 1, .typical_p = 1, .top_p = 1},
                            .kernels = cl_best_kernels()};
    for (; selector.step < 100; selector.step++) {
        fill(candidates, selector.step);
        size_t best = 0;
        double best_score = -INFINITY;
        for (uint32_t id = 0; id < COUNT; id++) {
            double score =
                candidates[id].logit + cl_noise_above(cl_noise_key(7, selector.step), id, -INFINITY);
            best = score > best_score ? id : best;
            best_score = CL_MAX(score, best_score);
        }
        EXPECT(cl_select(&selector, NULL, candidates, COUNT).index == best);
    }
    cl_workspace_free(&selector.work);
}

static uint64_t digest_of_draws(const cl_kernels *kernels, cl_candidate *candidates) {
    uint64_t digest = 0;
    cl_selector selector = {.kernels = kernels, .vocabulary_size = COUNT, .mu = 6};
    for (; selector.step < 192; selector.step++) {
        uint64_t step = selector.step;
        selector.params = (cl_sampler_params){.seed = 3,
                                              .temperature = 0.9F,
                                              .top_k = step & 1 ? 40 : 0,
                                              .typical_p = step & 2 ? 0.8F : 1,
                                              .top_p = step & 4 ? 0.9F : 1,
                                              .min_p = step & 8 ? 0.05F : 0,
                                              .mirostat = (int32_t)(step / 64)};
        fill(candidates, step);
        cl_choice choice = cl_select(&selector, NULL, candidates, COUNT);
        EXPECT(choice.status == CL_OK);
        float row[COUNT];
        for (size_t id = 0; id < COUNT; id++) {
            row[id] = candidates[id].logit;
        }
        EXPECT(cl_select_row(&selector, NULL, NULL, row, NULL).index == choice.index);
        digest = cl_mix(digest + choice.index);
    }
    cl_workspace_free(&selector.work);
    return digest;
}

int main(void) {
    cl_candidate *candidates = malloc(COUNT * sizeof *candidates);
    EXPECT(candidates);
    test_kernels_agree(&cl_portable_kernels, candidates);
    test_kernels_agree(cl_best_kernels(), candidates);
    test_lazy_noise_finds_the_maximum(candidates);
    uint64_t digest = digest_of_draws(cl_best_kernels(), candidates);
    EXPECT(digest == digest_of_draws(&cl_portable_kernels, candidates));
    /* .ci/c compares this line between processors. */
    printf("%s kernels, draws %016llx\n", cl_best_kernels()->name, (unsigned long long)digest);
    free(candidates);
    return 0;
}
