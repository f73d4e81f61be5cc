/* Driving the plugin as a chain would. */
#pragma once

#include "walk.h"

/* Draws from uneven logits and accepts the token. */
static inline int32_t sample(struct llama_sampler *sampler, int32_t size) {
    cl_candidate data[TOY_TOKENS];
    for (int32_t id = 0; id < size; id++) {
        data[id] = (cl_candidate){id, (float)(id % 5) / 4, 0};
    }
    cl_llama_candidates candidates = {data, (size_t)size, -1, false};
    toy_interface(sampler)->apply(sampler, &candidates);
    EXPECT(candidates.selected >= 0 && candidates.selected < size);
    toy_interface(sampler)->accept(sampler, data[candidates.selected].id);
    return data[candidates.selected].id;
}

static inline uint64_t sample_many(struct llama_sampler *sampler, int32_t size) {
    uint64_t digest = 0;
    for (int i = 0; i < 30; i++) {
        digest = cl_mix(digest + (uint64_t)sample(sampler, size) + 1);
    }
    return digest;
}
