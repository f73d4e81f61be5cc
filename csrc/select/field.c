#include "select/field.h"

#include "base/bits.h"

#define NEGLIGIBLE 40.0F /* a gap at which a million logits weigh less than a float's rounding */
#define NARROW_AFTER 4   /* refusals by the gate */
#define EXACT_AFTER 256

void cl_workspace_free(cl_workspace *work) {
    free(work->maxima);
    free(work->copy);
    free(work->order);
    free(work->spare);
    free(work->mask);
    *work = (cl_workspace){0};
}

/* A block's logits side by side, padded if it is the last. */
static const float *block_logits(const cl_field *field, size_t block, float *spare) {
    size_t start = block * CL_BLOCK;
    size_t size = CL_MIN(field->count - start, CL_BLOCK);
    if (field->row && size == CL_BLOCK) {
        return field->row + start;
    }
    for (size_t at = 0; at < CL_BLOCK; at++) {
        spare[at] = at < size ? cl_logit_at(field, start + at) : -INFINITY;
    }
    return spare;
}

static unsigned survey_block(cl_field *field, size_t block) {
    float spare[CL_BLOCK];
    return field->kernels->survey_row(block_logits(field, block, spare), 1, field->work->maxima + block);
}

static unsigned survey_all(cl_field *field) {
    float *maxima = field->work->maxima;
    size_t last = field->blocks - 1;
    unsigned flags = survey_block(field, last);
    flags |= field->row ? field->kernels->survey_row(field->row, last, maxima)
                        : field->kernels->survey(field->candidates, last, 0, maxima);
    for (size_t at = last * CL_BLOCK; at < field->count; at++) {
        flags |= cl_id_at(field, at) == (int32_t)at ? 0U : CL_OUT_OF_ORDER;
    }
    float top = -INFINITY;
    for (size_t block = 0; block < field->blocks; block++) {
        if (maxima[block] > top) {
            top = maxima[block];
            field->top_block = block;
        }
    }
    return flags;
}

/* Before a logit is changed. False if it sets `status`. */
static bool make_writable(cl_field *field) {
    cl_workspace *work = field->work;
    if (field->row && field->row != work->copy) {
        if (!cl_reserve(&work->copy, &work->copy_capacity, field->count, sizeof(float))) {
            field->status = CL_OUT_OF_MEMORY;
            return false;
        }
        field->row = memcpy(work->copy, field->row, field->count * sizeof(float));
    }
    return true;
}

static float *writable_logit(cl_field *field, size_t index) {
    return field->row ? &field->work->copy[index] : &field->candidates[index].logit;
}

bool cl_field_survey(cl_field *field) {
    cl_workspace *work = field->work;
    field->blocks = (field->count + CL_BLOCK - 1) / CL_BLOCK;
    if (!field->count || field->count > INT32_MAX - CL_BLOCK) {
        field->status = CL_BAD_ARGUMENT;
    } else if (!cl_reserve(&work->maxima, &work->maxima_capacity, field->blocks, sizeof(float))) {
        field->status = CL_OUT_OF_MEMORY;
    } else {
        unsigned flags = survey_all(field);
        if (!(flags & CL_SAW_NAN) && work->maxima[field->top_block] > CL_HIGHEST_LOGIT) {
            if (!make_writable(field)) {
                return false;
            }
            for (size_t at = 0; at < field->count; at++) {
                *writable_logit(field, at) = CL_MIN(cl_logit_at(field, at), CL_HIGHEST_LOGIT);
            }
            survey_all(field);
        }
        field->in_order = !(flags & CL_OUT_OF_ORDER);
        field->top = work->maxima[field->top_block];
        field->status = flags & CL_SAW_NAN || field->top == -INFINITY ? CL_BAD_LOGITS : CL_OK;
    }
    return !field->status;
}

bool cl_may_choose(const cl_cursor *cursor, int32_t token) {
    return cl_is_token(cursor->owned, token) && cl_has(cursor->owned, token, CL_ENDS)
               ? cl_cursor_can_end(cursor)
               : cl_cursor_allows(cursor, token);
}

/* Room for a bit for each of `size` tokens and one more, which stands for every bad id. */
static uint64_t *blank_mask(cl_field *field, size_t size) {
    cl_workspace *work = field->work;
    if (!cl_reserve(&work->mask, &work->mask_capacity, size / 64 + 1, sizeof(uint64_t))) {
        field->status = CL_OUT_OF_MEMORY;
        return NULL;
    }
    work->mask[size / 64] = 0;
    return make_writable(field) ? work->mask : NULL;
}

static void strike_unless(cl_field *field, const uint64_t *mask, uint32_t size) {
    static const float penalty[] = {-INFINITY, 0}; /* a branch here would be unpredictable */
    for (size_t at = 0; !field->row && at < field->count; at++) {
        cl_candidate *candidate = &field->candidates[at];
        candidate->logit += penalty[cl_bit(mask, (int32_t)CL_MIN((uint32_t)candidate->id, size))];
    }
    for (size_t start = 0; field->row && start < field->count; start += 64) {
        uint64_t word = mask[start / 64];
        float *logits = field->work->copy + start;
        size_t count = word == UINT64_MAX ? 0 : CL_MIN(field->count - start, 64);
        for (size_t at = 0; !word && at < count; at++) {
            logits[at] = -INFINITY;
        }
        for (size_t at = 0; word && at < count; at++) {
            logits[at] += penalty[word >> at & 1];
        }
    }
    survey_all(field);
    field->knows_mass = false;
}

static void narrow_by_gate(cl_field *field, bool exactly) {
    uint64_t *mask = field->gate ? blank_mask(field, field->count) : NULL;
    if (mask) {
        field->gate = field->gate->narrow(field->gate->self, mask, exactly) ? NULL : field->gate;
        strike_unless(field, mask, (uint32_t)field->count);
    }
}

void cl_field_mask_at_any_cost(cl_field *field) {
    narrow_by_gate(field, true);
    const cl_cursor *cursor = field->cursor;
    uint64_t *mask = cursor && !field->masked ? blank_mask(field, (size_t)cursor->owned->size) : NULL;
    if (!mask || field->status) {
        return;
    }
    const cl_vocab *vocab = cursor->owned;
    field->status = cl_state_mask(&cursor->rules, &cursor->state, mask);
    if (field->status) {
        return;
    }
    cl_span odd = vocab->native ? cl_group(&vocab->native->unusual, 0) : cl_tokens_starting(vocab, 0, 0xFF);
    for (const int32_t *token = odd.begin; token < odd.end; token++) {
        if (cl_has(vocab, *token, CL_ENDS)) {
            cl_bit_put(mask, *token, cl_may_choose(cursor, *token));
        }
    }
    strike_unless(field, mask, (uint32_t)vocab->size);
    field->checks++;
    field->masked = true;
}

void cl_field_mask(cl_field *field) {
    if (field->cursor && field->cursor->owned->native) {
        cl_field_mask_at_any_cost(field);
    } else {
        narrow_by_gate(field, true);
    }
}

static void strike(cl_field *field, size_t index) {
    if (field->knows_mass) {
        field->mass -= cl_weight(cl_logit_at(field, index), cl_ranked_logit(field, 0));
    }
    if (make_writable(field)) {
        *writable_logit(field, index) = -INFINITY;
        survey_block(field, index / CL_BLOCK);
    }
}

void cl_field_gate(cl_field *field, const uint64_t *keys, size_t count) {
    if (field->gate && field->gate->narrows_first) {
        narrow_by_gate(field, true);
    }
    if (!field->gate) {
        return;
    }
    int32_t tokens[CL_GATE_BATCH];
    bool permitted[CL_GATE_BATCH];
    size_t asked = 0;
    for (size_t i = 0; i < count; i++) {
        tokens[asked] = (int32_t)(uint32_t)keys[i]; /* in a row, the index */
        asked += field->row[tokens[asked]] != -INFINITY;
    }
    if (asked) {
        field->gate->check(field->gate->self, tokens, asked, permitted);
    }
    uint32_t before = field->refusals;
    for (size_t i = 0; i < asked; i++) {
        if (!permitted[i]) {
            strike(field, (size_t)tokens[i]);
            field->refusals++;
        }
    }
    if (field->refusals >= EXACT_AFTER || (before < NARROW_AFTER && field->refusals >= NARROW_AFTER)) {
        narrow_by_gate(field, field->refusals >= EXACT_AFTER);
    }
}

bool cl_field_check(cl_field *field, size_t index, uint32_t patience) {
    cl_candidate candidate = {cl_id_at(field, index), cl_logit_at(field, index), 0};
    if (candidate.logit == -INFINITY) {
        return false;
    }
    if (!field->cursor || field->masked) {
        return true;
    }
    field->checks++;
    if (cl_may_choose(field->cursor, candidate.id)) {
        return true;
    }
    if (field->struck_count < CL_REMEMBERED) {
        field->struck[field->struck_count] = candidate;
    }
    field->struck_mass += cl_weight(candidate.logit, field->top);
    strike(field, index);
    if (++field->struck_count >= patience) {
        cl_field_mask(field);
    }
    return false;
}

double cl_field_weigh(const cl_field *field, float top, float scale) {
    double total = 0;
    for (size_t block = 0; block < field->blocks; block++) {
        if ((field->work->maxima[block] - top) * scale > -NEGLIGIBLE) {
            float spare[CL_BLOCK];
            const float *logits = block_logits(field, block, spare);
            for (int at = 0; scale != 1 && at < CL_BLOCK; at++) {
                spare[at] = (logits[at] - top) * scale;
            }
            total += scale == 1 ? field->kernels->weigh(logits, top) : field->kernels->weigh(spare, 0);
        }
    }
    return total;
}
