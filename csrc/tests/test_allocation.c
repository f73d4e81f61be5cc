/* Fails each allocation in turn. The linker routes the library's allocations through here. */
#include "cursor/spell.h"
#include "driving.h"
#include "sampling.h"

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);

static long until_failure;

void *__wrap_malloc(size_t size) {
    return until_failure-- ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return until_failure-- ? __real_calloc(count, size) : NULL;
}

void *__wrap_realloc(void *memory, size_t size) {
    return until_failure-- ? __real_realloc(memory, size) : NULL;
}

static cl_status use_cursor(cl_vocab *vocab) {
    cl_cursor *cursor = cl_cursor_new(vocab, 0);
    bool mask[TOY_TOKENS];
    cl_ids out = {0};
    cl_status status = cursor ? cl_cursor_mask(cursor, mask) : CL_OUT_OF_MEMORY;
    status = status ? status : cl_openers(&cursor->rules, &cursor->state, cl_string("a"), 9, true, &out);
    status =
        status ? status : cl_respell(&cursor->rules, &cursor->state, (int32_t[]){0, 1, 0}, 3, false, &out);
    free(out.ids);
    cl_cursor_free(cursor);
    return status;
}

static cl_status use_sampler(cl_vocab *vocab) {
    cl_sampler_params params = cl_sampler_defaults();
    params.top_k = 0;
    params.typical_p = 0.9F;
    struct llama_sampler *original = cl_sampler_new(vocab, &params, NULL);
    struct llama_sampler *sampler = original ? toy_interface(original)->clone(original) : NULL;
    cl_status status = sampler ? CL_OK : CL_OUT_OF_MEMORY;
    if (sampler) {
        sample(sampler, cl_vocab_size(vocab));
        status = cl_sampler_status(sampler);
    }
    toy_sampler_free(sampler);
    toy_sampler_free(original);
    return status;
}

static void expect_a_bitmask_to_allocate_nothing(cl_vocab *vocab) {
    cl_cursor cursor = {.owned = vocab, .rules = cl_rules_from(vocab, CL_STRICT)};
    cl_state_start(vocab, &cursor.state);
    long before = until_failure;
    for (int32_t token = 0; token < vocab->size; token++) {
        uint64_t bits[(TOY_TOKENS + 63) / 64];
        cl_cursor_push(&cursor, token);
        EXPECT(cl_cursor_bitmask(&cursor, bits) == CL_OK);
    }
    EXPECT(until_failure == before);
}

static cl_status use_everything(const toy *t) {
    cl_error error;
    cl_vocab *vocab = toy_load(t, false, &error);
    cl_status status = vocab ? use_cursor(vocab) : error.status;
    status = status ? status : use_sampler(vocab);
    if (!status) {
        expect_a_bitmask_to_allocate_nothing(vocab);
    }
    cl_vocab_free(vocab);
    return status;
}

static void test_a_sequence_fails_cleanly(const toy *t, uint64_t seed) {
    until_failure = -1;
    cl_vocab *vocab = toy_load(t, false, NULL);
    request e = random_request(t, vocab, seed);
    for (long failing = 0; until_failure < 0; failing++) {
        until_failure = failing;
        cl_status status = run_request(t, vocab, &e).status;
        EXPECT(until_failure < 0 ? status == CL_OUT_OF_MEMORY : status != CL_OUT_OF_MEMORY);
    }
    cl_vocab_free(vocab);
}

int main(void) {
    for (uint64_t seed = 0; seed < 3; seed++) {
        toy *t = toy_random(seed);
        for (long failing = 0;; failing++) {
            until_failure = failing;
            cl_status status = use_everything(t);
            EXPECT(status == (until_failure < 0 ? CL_OUT_OF_MEMORY : CL_OK));
            if (!status) {
                EXPECT(failing > 40);
                break;
            }
        }
        for (uint64_t i = 0; i < 12; i++) {
            test_a_sequence_fails_cleanly(t, i);
        }
        free(t);
    }
    return 0;
}
