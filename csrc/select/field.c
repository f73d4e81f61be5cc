#include "select/field.h"

#include "base/bits.h"

#define HIGHEST_LOGIT 1e30F /* stands in for +inf, with which callers force a token */
#define NEGLIGIBLE 40.0F    /* a gap at which a million logits weigh less than a float's rounding */

void cl_workspace_free(cl_workspace *work) {
    free(work->maxima);
    free(work->order);
    free(work->spare);
    free(work->mask);
    *work = (cl_workspace){0};
}

/* The kernels take whole blocks, so the last may have to be copied and padded. */
static const cl_candidate *whole_block(const cl_field *field, size_t block, cl_candidate *padded) {
    size_t start = block * CL_BLOCK;
    if (start + CL_BLOCK <= field->count) {
        return field->candidates + start;
    }
    for (size_t at = start; at < start + CL_BLOCK; at++) {
        padded[at - start] =
            at < field->count ? field->candidates[at] : (cl_candidate){(int32_t)at, -INFINITY, 0};
    }
    return padded;
}

static unsigned survey_block(cl_field *field, size_t block) {
    cl_candidate padded[CL_BLOCK];
    return field->kernels->survey(whole_block(field, block, padded), 1, (int32_t)(block * CL_BLOCK),
                                  field->work->maxima + block);
}

static unsigned survey_all(cl_field *field) {
    const float *maxima = field->work->maxima;
    unsigned flags = field->kernels->survey(field->candidates, field->blocks - 1, 0, field->work->maxima) |
                     survey_block(field, field->blocks - 1);
    float top = -INFINITY;
    for (size_t block = 0; block < field->blocks; block++) {
        if (maxima[block] > top) {
            top = maxima[block];
            field->top_block = block;
        }
    }
    return flags;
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
        if (!(flags & CL_SAW_NAN) && work->maxima[field->top_block] > HIGHEST_LOGIT) {
            for (size_t at = 0; at < field->count; at++) {
                field->candidates[at].logit = CL_MIN(field->candidates[at].logit, HIGHEST_LOGIT);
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

void cl_field_mask(cl_field *field) {
    const cl_cursor *cursor = field->cursor;
    if (field->masked || !cursor || !cursor->owned->native) {
        return;
    }
    cl_workspace *work = field->work;
    uint32_t size = (uint32_t)cursor->owned->size;
    field->status =
        cl_reserve(&work->mask, &work->mask_capacity, cl_bit_words((int32_t)size + 1), sizeof(uint64_t))
            ? cl_state_mask(&cursor->rules, &cursor->state, work->mask)
            : CL_OUT_OF_MEMORY;
    if (field->status) {
        return;
    }
    work->mask[size / 64] = size % 64 ? work->mask[size / 64] : 0; /* bit `size` stands for every bad id */
    cl_span unusual = cl_group(&cursor->owned->native->unusual, 0);
    for (const int32_t *token = unusual.begin; token < unusual.end; token++) {
        if (cl_has(cursor->owned, *token, CL_ENDS)) {
            cl_bit_put(work->mask, *token, cl_may_choose(cursor, *token));
        }
    }
    static const float penalty[] = {-INFINITY, 0}; /* a branch here would be unpredictable */
    const uint64_t *mask = work->mask;
    for (cl_candidate *at = field->candidates, *end = at + field->count; at < end; at++) {
        at->logit += penalty[cl_bit(mask, (int32_t)CL_MIN((uint32_t)at->id, size))];
    }
    survey_all(field);
    field->checks++;
    field->masked = true;
    field->knows_mass = false;
}

bool cl_field_check(cl_field *field, size_t index, uint32_t patience) {
    cl_candidate *candidate = &field->candidates[index];
    if (!field->cursor || field->masked) {
        return true;
    }
    field->checks++;
    if (cl_may_choose(field->cursor, candidate->id)) {
        return true;
    }
    if (field->struck_count < CL_REMEMBERED) {
        field->struck[field->struck_count] = *candidate;
    }
    field->struck_mass += cl_weight(candidate->logit, field->top);
    if (field->knows_mass) {
        field->mass -= cl_weight(candidate->logit, cl_ranked_logit(field, 0));
    }
    candidate->logit = -INFINITY;
    survey_block(field, index / CL_BLOCK);
    if (++field->struck_count >= patience) {
        cl_field_mask(field);
    }
    return false;
}

double cl_field_weigh(const cl_field *field, float top) {
    double total = 0;
    for (size_t block = 0; block < field->blocks; block++) {
        if (field->work->maxima[block] - top > -NEGLIGIBLE) {
            cl_candidate padded[CL_BLOCK];
            total += field->kernels->weigh(whole_block(field, block, padded), top);
        }
    }
    return total;
}
