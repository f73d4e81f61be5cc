#include "binding/binding.h"

#include "llama/device.h"
#include "sequence/sequence.h"

#define SAME(a, b) ((int)(a) == (int)(b))
_Static_assert(SAME(CLPY_SPECIAL, CL_SPECIAL) && SAME(CLPY_HIDDEN, CL_HIDDEN) && SAME(CLPY_ENDS, CL_ENDS) &&
                   SAME(CLPY_BYTE, CL_BYTE) && SAME(CLPY_SPELL_CONTROL, CL_SPELL_CONTROL_FLAG),
               "binding.h repeats these for cffi");

#define OPENING_REACH 32    /* tokens; by then the context makes no difference */
#define FALLBACK_REACH 9.0F /* nats */

cl_vocab *clpy_vocab_new(const cl_symbol *host, void *vocab, const char *path, const char *pre_name,
                         bool always_fallback, cl_error *error) {
    return cl_vocab_load(host, vocab, path, pre_name, always_fallback, error);
}

void clpy_vocab_own_model(cl_vocab *vocab, void *model, void (*free_model)(void *)) {
    cl_host_of(vocab)->owned_model = model;
    cl_host_of(vocab)->free_model = free_model;
}

clpy_description clpy_vocab_describe(const cl_vocab *vocab) {
    const cl_host *host = cl_host_of(vocab);
    return (clpy_description){host->model_name, host->pre_name, cl_best_kernels()->name, vocab->adds_space,
                              vocab->failed_self_test};
}

cl_status clpy_vocab_status(const cl_vocab *vocab) {
    return cl_vocab_status(vocab);
}

void clpy_vocab_flags(const cl_vocab *vocab, uint16_t *flags) {
    for (int32_t token = 0; token < vocab->size; token++) {
        flags[token] = vocab->tokens[token].flags;
    }
}

bool clpy_vocab_is_barrier(const cl_vocab *vocab, int32_t token) {
    return cl_is_barrier(vocab, token);
}

const char *clpy_vocab_piece(const cl_vocab *vocab, int32_t token, size_t *size) {
    *size = cl_piece(vocab, token).size;
    return (const char *)cl_piece(vocab, token).data;
}

void clpy_vocab_producible(const cl_vocab *vocab, bool *producible) {
    cl_rules rules = cl_rules_from(vocab, 0);
    for (int32_t token = 0; token < vocab->size; token++) {
        cl_bytes piece = cl_piece(vocab, token);
        /* No opening is inside a character, so for these only the merges can be consulted. */
        producible[token] = piece.size && cl_is_continuation(piece.data[0]) &&
                            (!vocab->native || cl_has(vocab, token, CL_NATIVE_FLAGS));
    }
    for (int32_t opening = 0; opening < cl_opening_count(vocab); opening++) {
        cl_state state;
        cl_state_open(vocab, &state, opening);
        for (int32_t token = 0; token < vocab->size; token++) {
            producible[token] = producible[token] || cl_state_allows(&rules, &state, token);
        }
    }
}

int32_t clpy_vocab_cut_tokens(const cl_vocab *vocab) {
    return vocab->native ? cl_count_cut_tokens(vocab) : 0;
}

bool clpy_vocab_is_mislabelled(const cl_vocab *vocab, cl_error *warning) {
    return cl_is_mislabelled(vocab, warning);
}

clpy_fit clpy_vocab_fit(const cl_vocab *vocab, size_t family) {
    const cl_family *found = cl_family_at(family);
    cl_fit fit = {0};
    cl_status status = found ? cl_family_fit(vocab, found, &fit) : CL_OK;
    return (clpy_fit){status, found ? found->names : NULL, fit.cut_tokens, fit.cut_pairs};
}

cl_cursor *clpy_cursor_with(const cl_cursor *cursor, uint32_t flags) {
    cl_cursor changed = {cursor->owned, cl_rules_from(cursor->owned, flags), cursor->state};
    return cl_cursor_clone(&changed);
}

bool clpy_cursor_lost_its_place(const cl_cursor *cursor) {
    return cursor->state.unverified;
}

bool clpy_cursor_may_choose(const cl_cursor *cursor, int32_t token) {
    return cl_may_choose(cursor, token);
}

size_t clpy_cursor_count_allowed(const cl_cursor *cursor, const int32_t *tokens, size_t count) {
    size_t allowed = 0;
    for (size_t i = 0; i < count; i++) {
        allowed += cl_cursor_allows(cursor, tokens[i]);
    }
    return allowed;
}

size_t clpy_cursor_follow(cl_cursor *cursor, const int32_t *ids, size_t count) {
    return cl_state_follow(&cursor->rules, &cursor->state, ids, count);
}

void clpy_cursor_open(cl_cursor *cursor, const int32_t *ids, size_t count) {
    const cl_vocab *vocab = cursor->owned;
    count = CL_MIN(count, OPENING_REACH);
    size_t best = 0;
    cl_state_start(vocab, &cursor->state);
    for (int32_t opening = 0; opening < cl_opening_count(vocab) && best <= count; opening++) {
        cl_state start;
        cl_state_open(vocab, &start, opening);
        cl_state end = start;
        size_t merit = cl_state_follow(&cursor->rules, &end, ids, count);
        merit += merit == count && (count == OPENING_REACH || cl_state_can_end(vocab, &end));
        if (merit > best) {
            best = merit;
            cursor->state = start;
        }
    }
}

/* `values` is padded to whole blocks. NaN if one of them is NaN, or all are -inf. */
static float log_sum(const float *values, size_t blocks) {
    const cl_kernels *kernels = cl_best_kernels();
    float top = -INFINITY;
    for (size_t block = 0; block < blocks; block++) {
        float highest;
        if (kernels->survey_row(values + block * CL_BLOCK, 1, &highest)) {
            return NAN;
        }
        top = CL_MAX(top, highest);
    }
    if (isinf(top)) {
        return NAN;
    }
    double sum = 0;
    for (size_t block = 0; block < blocks; block++) {
        sum += kernels->weigh(values + block * CL_BLOCK, top);
    }
    return top + (float)log(sum);
}

static cl_status forbid_likely(const cl_cursor *cursor, float *logits, size_t blocks) {
    float least = log_sum(logits, blocks) - FALLBACK_REACH;
    for (int32_t token = 0; token < cursor->owned->size; token++) {
        if (logits[token] > least && !cl_cursor_allows(cursor, token)) {
            logits[token] = -INFINITY;
        }
    }
    return cl_vocab_status(cursor->owned);
}

static cl_status forbid_all(const cl_cursor *cursor, float *logits, size_t blocks) {
    uint64_t *allowed = malloc(blocks * sizeof *allowed);
    cl_status status = allowed ? cl_cursor_bitmask(cursor, allowed) : CL_OUT_OF_MEMORY;
    for (size_t token = 0; !status && token < blocks * CL_BLOCK; token++) {
        logits[token] = allowed[token / CL_BLOCK] >> token % CL_BLOCK & 1 ? logits[token] : -INFINITY;
    }
    free(allowed);
    return status;
}

cl_status clpy_cursor_normalize(const cl_cursor *cursor, const float *logits, float *logprobs) {
    size_t size = (size_t)cursor->owned->size;
    size_t blocks = (size + CL_BLOCK - 1) / CL_BLOCK;
    float *padded = malloc(blocks * CL_BLOCK * sizeof *padded);
    if (!padded) {
        return CL_OUT_OF_MEMORY;
    }
    memcpy(padded, logits, size * sizeof *padded);
    for (size_t token = size; token < blocks * CL_BLOCK; token++) {
        padded[token] = -INFINITY;
    }
    cl_status status = (cursor->owned->native ? forbid_all : forbid_likely)(cursor, padded, blocks);
    float total = log_sum(padded, blocks);
    for (size_t token = 0; token < size; token++) {
        logprobs[token] = padded[token] - total;
    }
    free(padded);
    return !status && isnan(total) ? CL_BAD_LOGITS : status;
}

clpy_ids clpy_respell(const cl_cursor *cursor, const int32_t *ids, size_t count, bool strip) {
    cl_ids out = {0};
    cl_state state = cursor->state;
    cl_status status = cl_respell(&cursor->rules, &state, ids, count, strip, &out);
    return (clpy_ids){status, out.ids, out.count, cl_state_can_end(cursor->owned, &state)};
}

void clpy_free(void *memory) {
    free(memory);
}

clpy_outcome clpy_sampler_outcome(const struct llama_sampler *sampler) {
    return (clpy_outcome){((const cl_plugin *)cl_context_of(sampler))->choice.checks};
}

void clpy_sampler_use_portable(struct llama_sampler *sampler) {
    ((cl_plugin *)cl_context_of(sampler))->selector.kernels = &cl_portable_kernels;
}

void clpy_survey(const void *candidates, size_t blocks, float *maxima) {
    cl_best_kernels()->survey(candidates, blocks, 0, maxima);
}

struct llama_sampler *clpy_device_new(cl_vocab *vocab, const cl_symbol *symbols, int32_t leading,
                                      cl_error *error) {
    return cl_device_new(vocab, symbols, leading, error);
}

float *clpy_device_logits(const struct llama_sampler *device) {
    return cl_device_row_of(device)->logits;
}

bool clpy_device_is_ready(const struct llama_sampler *device) {
    return cl_device_row_of(device)->is_ready;
}

uint64_t clpy_device_bytes(const struct llama_sampler *device) {
    return cl_device_row_of(device)->bytes;
}

cl_status clpy_device_receive(struct llama_sampler *device, void *context, int32_t index) {
    return cl_device_receive(device, context, index);
}

void clpy_device_fetch(struct llama_sampler *device, const int32_t *tokens, size_t count) {
    cl_device_fetch(device, tokens, count);
}

cl_status clpy_device_offer(struct llama_sampler *device, cl_sequence *sequence, const float *adjusted,
                            bool *was_read) {
    return cl_device_offer(device, sequence, adjusted, was_read);
}

bool clpy_sequence_heals(const cl_sequence *sequence) {
    return sequence->healing;
}

size_t clpy_shared_prefix(const int32_t *first, size_t count, const int32_t *second, size_t other_count) {
    size_t most = CL_MIN(count, other_count);
    size_t shared = memcmp(first, second, most * sizeof *first) ? 0 : most;
    while (shared < most && first[shared] == second[shared]) {
        shared++;
    }
    return shared;
}
