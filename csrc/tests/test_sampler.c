/* The life cycles of the drawing sampler and the filter. */
#include "filter_checks.h"

static void test_what_ends_is_canonical(const toy *t, cl_vocab *vocab) {
    int endings = 0;
    for (uint32_t seed = 0; seed < 48; seed++) {
        cl_sampler_params params = {seed,
                                    seed & 1,
                                    1,
                                    seed & 2 ? 9 : 0,
                                    seed & 4 ? 0.9F : 1,
                                    seed & 8 ? 0.95F : 1,
                                    0,
                                    (int32_t)seed / 16,
                                    5,
                                    0.1F};
        struct llama_sampler *sampler = cl_sampler_new(vocab, &params, NULL);
        int32_t ids[60];
        for (size_t count = 0; count < CL_LENGTH(ids); count++) {
            ids[count] = sample(sampler, t->token_count);
            EXPECT(cl_sampler_status(sampler) == CL_OK);
            if (ids[count] == t->token_count - 1) {
                EXPECT(toy_is_canonical(t, ids, count));
                endings++;
                break;
            }
        }
        toy_sampler_free(sampler);
    }
    EXPECT(endings > 0);
}

static void test_clone_copy_and_reset(int32_t size, cl_vocab *vocab) {
    cl_sampler_params params = cl_sampler_defaults();
    struct llama_sampler *copy = cl_sampler_new(vocab, &params, NULL);
    params.seed = 1;
    struct llama_sampler *sampler = cl_sampler_new(vocab, &params, NULL);
    uint64_t first = sample_many(sampler, size);
    struct llama_sampler *clone = toy_interface(sampler)->clone(sampler);
    sample_many(copy, size);
    toy_interface(copy)->copy_state(sampler, copy);
    uint64_t second = sample_many(sampler, size);
    toy_interface(sampler)->reset(sampler);
    EXPECT(first != second && sample_many(sampler, size) == first);
    toy_sampler_free(sampler);
    EXPECT(sample_many(clone, size) == second && sample_many(copy, size) == second);
    toy_sampler_free(clone);
    toy_sampler_free(copy);
}

static void test_bad_candidates(cl_vocab *vocab) {
    cl_sampler_params params = cl_sampler_defaults();
    struct llama_sampler *sampler = cl_sampler_new(vocab, &params, NULL);
    cl_candidate data[] = {{-5, -INFINITY, 0}, {INT32_MAX, 1, 0}};
    cl_llama_candidates candidates = {data, 2, -1, false};
    toy_interface(sampler)->accept(sampler, INT32_MIN);
    toy_interface(sampler)->apply(sampler, &candidates);
    EXPECT(cl_sampler_status(sampler) == CL_NOT_ALLOWED && candidates.selected == 1);
    data[0].logit = NAN;
    toy_interface(sampler)->apply(sampler, &candidates);
    EXPECT(cl_sampler_status(sampler) == CL_BAD_LOGITS);
    candidates.size = 0;
    toy_interface(sampler)->apply(sampler, &candidates);
    EXPECT(cl_sampler_status(sampler) == CL_BAD_ARGUMENT);
    toy_sampler_free(sampler);
}

static void test_p_marks_the_selected(cl_vocab *vocab) {
    cl_sampler_params params = cl_sampler_defaults();
    struct llama_sampler *sampler = cl_sampler_new(vocab, &params, NULL);
    for (int normalized = 0; normalized < 2; normalized++) {
        cl_candidate data[4];
        for (int32_t id = 0; id < 4; id++) {
            data[id] = (cl_candidate){id, 0, normalized ? 0.25F : 0};
        }
        cl_llama_candidates candidates = {data, 4, -1, false};
        toy_interface(sampler)->apply(sampler, &candidates);
        for (int32_t id = 0; id < 4; id++) {
            EXPECT(data[id].p == (float)(id == candidates.selected));
        }
    }
    toy_sampler_free(sampler);
}

static void test_the_model_goes_first(bool fallback) {
    toy *t = toy_random(2);
    int32_t size = t->token_count;
    cl_vocab *vocab = toy_load(t, fallback, NULL);
    cl_sampler_params params = cl_sampler_defaults();
    struct llama_sampler *sampler = cl_sampler_new(vocab, &params, NULL);
    cl_vocab_release_model(vocab);
    cl_vocab_free(vocab);
    free(t);
    sample_many(sampler, size);
    EXPECT(cl_sampler_status(sampler) == (fallback ? CL_HOST_CLOSED : CL_OK));
    toy_sampler_free(sampler);
}

int main(void) {
    for (uint64_t seed = 0; seed < 3; seed++) {
        toy *t = toy_random(seed);
        cl_vocab *vocab = toy_load(t, false, NULL);
        test_what_ends_is_canonical(t, vocab);
        test_clone_copy_and_reset(t->token_count, vocab);
        test_bad_candidates(vocab);
        test_p_marks_the_selected(vocab);
        cl_vocab_free(vocab);
        free(t);
    }
    test_the_model_goes_first(false);
    test_the_model_goes_first(true);
    test_the_filter();
    return 0;
}
