/* The filter's tests, which test_sampler runs. */
#pragma once

#include "sampling.h"

typedef struct {
    int count;
    cl_lapse last;
} lapses;

static void note(void *user, const cl_lapse *lapse) {
    lapses *seen = user;
    seen->count++;
    seen->last = *lapse;
}

static struct llama_sampler *watched_filter(cl_vocab *vocab, float yield_above, lapses *seen) {
    return cl_filter_new(vocab, &(cl_filter_params){0, yield_above, note, seen}, NULL);
}

static void apply_to(struct llama_sampler *filter, cl_candidate *data, size_t count) {
    cl_llama_candidates candidates = {data, count, -1, false};
    toy_interface(filter)->apply(filter, &candidates);
    EXPECT(candidates.size == count && candidates.selected == -1);
}

/* Beside a cursor and exact sums, on random logits in reverse order, through yields and clones. */
static void test_the_filter_masks_or_yields(cl_vocab *vocab, float yield_above) {
    int32_t size = cl_vocab_size(vocab);
    lapses seen = {0};
    struct llama_sampler *filter = watched_filter(vocab, yield_above, &seen);
    cl_cursor *cursor = cl_cursor_new(vocab, 0);
    uint64_t random = 1;
    int yields = 0;
    for (size_t step = 0; step < 40; step++) {
        cl_candidate before[TOY_TOKENS], after[TOY_TOKENS];
        bool allowed[TOY_TOKENS];
        double total = 0, rejected = 0;
        for (int32_t at = 0; at < size; at++) {
            random = cl_mix(random + 1);
            after[at] = before[at] = (cl_candidate){size - 1 - at, (float)(random % 1000) / 50, 0};
            allowed[at] = cl_may_choose(cursor, before[at].id);
            total += exp(before[at].logit);
            rejected += allowed[at] ? 0 : exp(before[at].logit);
        }
        bool unmasked = rejected > yield_above * total || rejected == total;
        yields += unmasked;
        apply_to(filter, after, (size_t)size);
        int32_t best = 0;
        for (int32_t at = 0; at < size; at++) {
            EXPECT(after[at].logit == (allowed[at] || unmasked ? before[at].logit : -INFINITY));
            best = after[at].logit > after[best].logit ? at : best;
        }
        struct llama_sampler *clone = toy_interface(filter)->clone(filter);
        toy_interface(filter)->reset(filter);
        toy_interface(filter)->copy_state(clone, filter);
        toy_sampler_free(clone);
        seen.count = 0;
        toy_interface(filter)->accept(filter, after[best].id);
        cl_cursor_feed(cursor, &after[best].id, 1);
        EXPECT(seen.count == !allowed[best]);
        EXPECT(allowed[best] || (seen.last.cause == CL_LAPSE_YIELDED && seen.last.index == step));
    }
    EXPECT((yields > 0) == (yield_above < 1));
    cl_cursor_free(cursor);
    toy_sampler_free(filter);
}

enum { A, S, AS, END, LETTERS };

/* A filter after the token "a", which "s" cannot follow. */
static struct llama_sampler *after_a(cl_vocab *vocab, lapses *seen) {
    *seen = (lapses){0};
    struct llama_sampler *filter = watched_filter(vocab, 1, seen);
    toy_interface(filter)->accept(filter, A);
    return filter;
}

/* Whether "s" was left, in which case taking it must give `cause`. */
static bool leaves_s(cl_vocab *vocab, const float *logits, cl_lapse_cause cause) {
    lapses seen;
    struct llama_sampler *filter = after_a(vocab, &seen);
    cl_candidate data[LETTERS];
    for (int32_t id = 0; id < LETTERS; id++) {
        data[id] = (cl_candidate){id, logits[id], 0};
    }
    apply_to(filter, data, LETTERS);
    toy_interface(filter)->accept(filter, S);
    EXPECT(seen.count == 1 && seen.last.cause == cause && seen.last.index == 1 && seen.last.drawn == 0);
    toy_sampler_free(filter);
    return data[S].logit == logits[S];
}

static void test_each_lapse(void) {
    toy *t = calloc(1, sizeof *t);
    *t = (toy){.pre_name = "gpt-2", .merge_count = 1, .merges = {"a s"}};
    const char *const texts[] = {"a", "s", "as"};
    for (size_t i = 0; i < CL_LENGTH(texts); i++) {
        toy_add(t, texts[i], TOY_NORMAL);
    }
    toy_add(t, "<end>", TOY_CONTROL);
    cl_vocab *vocab = toy_load(t, false, NULL);
    EXPECT(vocab);
    EXPECT(!leaves_s(vocab, (float[]){0, 9, 0, 0}, CL_LAPSE_FORCED));
    EXPECT(!leaves_s(vocab, (float[]){0, INFINITY, 0, 0}, CL_LAPSE_FORCED));
    EXPECT(leaves_s(vocab, (float[]){-INFINITY, 0, -INFINITY, 9}, CL_LAPSE_GRAMMAR));
    EXPECT(leaves_s(vocab, (float[]){NAN, 1, 0, 0}, CL_LAPSE_UNCHECKED));

    lapses seen;
    struct llama_sampler *filter = after_a(vocab, &seen);
    cl_candidate hopeless[] = {{S, 1, 0}, {INT32_MAX, 2, 0}, {-5, 3, 0}};
    apply_to(filter, hopeless, 0);
    apply_to(filter, hopeless, CL_LENGTH(hopeless));
    EXPECT(hopeless[0].logit == 1);
    toy_interface(filter)->accept(filter, S);
    EXPECT(seen.count == 1 && seen.last.cause == CL_LAPSE_FORCED);
    toy_sampler_free(filter);

    filter = after_a(vocab, &seen);
    toy_interface(filter)->accept(filter, S);
    toy_interface(filter)->accept(filter, INT32_MIN);
    apply_to(filter, &(cl_candidate){A, 0, 0}, 1);
    EXPECT(seen.count == 1 && seen.last.cause == CL_LAPSE_PROMPT && seen.last.index == 2);
    toy_sampler_free(filter);

    filter = cl_filter_new(vocab, &(cl_filter_params){.flags = CL_REMOVE_MASKED, .yield_above = 1}, NULL);
    toy_interface(filter)->accept(filter, A);
    cl_llama_candidates sorted = {(cl_candidate[]){{A, 3, 0}, {S, 2, 0}, {AS, 1, 0}}, 3, -1, true};
    toy_interface(filter)->apply(filter, &sorted);
    EXPECT(sorted.size == 2 && sorted.sorted && sorted.data[0].id == A && sorted.data[1].id == AS);
    toy_sampler_free(filter);

    cl_error error;
    EXPECT(!cl_filter_new(vocab, &(cl_filter_params){.yield_above = NAN}, &error));
    EXPECT(error.status == CL_BAD_ARGUMENT);
    cl_vocab_free(vocab);
    free(t);
}

static void test_the_filter(void) {
    for (uint64_t seed = 0; seed < 3; seed++) {
        toy *t = toy_random(seed);
        cl_vocab *vocab = toy_load(t, seed == 2, NULL);
        test_the_filter_masks_or_yields(vocab, 1);
        test_the_filter_masks_or_yields(vocab, 0.5F);
        test_the_filter_masks_or_yields(vocab, 0.1F);
        cl_vocab_free(vocab);
        free(t);
    }
    test_each_lapse();
}
