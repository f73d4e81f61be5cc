/* One step of the filter: finds the allowed tokens, and masks the others unless that costs a word. */
#include "base/bits.h"
#include "llama/filter.h"

#define FALLBACK_KEPT 64 /* asking the host about every token would take longer than the model does */
#define NEGLIGIBLE 24.0F /* a gap at which a million logits weigh under 0.0001 of the top one */

/* The allowed tokens as bits. Bit `size` is clear, and stands for every id that is out of range. */
typedef struct {
    uint64_t *bits;
    uint32_t size;
} token_set;

static bool holds(token_set set, int32_t id) {
    return cl_bit(set.bits, (int32_t)CL_MIN((uint32_t)id, set.size));
}

void cl_masker_free(cl_masker *masker) {
    free(masker->allowed);
    free(masker->heap);
}

static bool find_natively(const cl_cursor *cursor, token_set allowed) {
    if (cl_state_mask(&cursor->rules, &cursor->state, allowed.bits)) {
        return false;
    }
    cl_bit_clear(allowed.bits, (int32_t)allowed.size);
    cl_span unusual = cl_group(&cursor->owned->native->unusual, 0);
    for (const int32_t *token = unusual.begin; token < unusual.end; token++) {
        if (cl_has(cursor->owned, *token, CL_ENDS)) {
            cl_bit_put(allowed.bits, *token, cl_may_choose(cursor, *token));
        }
    }
    return true;
}

static void sift_down(cl_candidate *heap, size_t count, size_t at) {
    cl_candidate moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].logit > heap[child].logit;
        if (!(heap[child].logit > moving.logit)) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Checks candidates from the likeliest down. Sets `lowest` to the logit at which it stopped. */
static bool find_by_asking(cl_masker *masker, const cl_cursor *cursor, const cl_llama_candidates *candidates,
                           token_set allowed, float *lowest) {
    size_t count = candidates->size;
    if (cl_vocab_status(cursor->owned) ||
        !cl_reserve(&masker->heap, &masker->heap_capacity, count, sizeof *masker->heap)) {
        return false;
    }
    cl_candidate *heap = memcpy(masker->heap, candidates->data, count * sizeof *heap);
    for (size_t at = count / 2; at-- > 0;) {
        sift_down(heap, count, at);
    }
    for (int kept = 0; kept < FALLBACK_KEPT && count && heap->logit > -INFINITY;) {
        *lowest = heap->logit;
        if (cl_may_choose(cursor, heap->id)) {
            cl_bit_put(allowed.bits, heap->id, true);
            kept++;
        }
        heap[0] = heap[--count];
        sift_down(heap, count, 0);
    }
    return true;
}

typedef struct {
    float any, allowed;
    bool saw_nan;
} peaks;

static peaks find_peaks(const cl_llama_candidates *candidates, token_set allowed) {
    peaks top = {-INFINITY, -INFINITY, false};
    for (const cl_candidate *at = candidates->data, *end = at + candidates->size; at < end; at++) {
        if (!(at->logit <= top.allowed)) { /* seldom */
            top.saw_nan |= isnan(at->logit);
            top.any = CL_MAX(top.any, at->logit);
            top.allowed = holds(allowed, at->id) ? at->logit : top.allowed;
        }
    }
    return top;
}

/* The weight of the candidates from `lowest` up that are in the set, or of those that are not. */
static double weigh(const cl_llama_candidates *candidates, token_set set, bool inside, float top,
                    float lowest) {
    enum { BATCH = 256 };
    double total = 0;
    float logits[BATCH] = {0};
    for (size_t start = 0; start < candidates->size; start += BATCH) {
        size_t count = 0;
        for (size_t at = start; at < CL_MIN(start + BATCH, candidates->size); at++) {
            logits[count] = candidates->data[at].logit;
            count += (size_t)((logits[count] >= lowest) & (holds(set, candidates->data[at].id) == inside));
        }
        for (size_t i = 0; i < count; i++) {
            total += cl_weight(logits[i], top);
        }
    }
    return total;
}

/* Candidates below `checked_to` were not checked, so they do not count as rejected. */
static bool rejects_too_much(const cl_llama_candidates *candidates, token_set allowed, peaks top,
                             float checked_to, float share) {
    if (top.any == INFINITY) { /* with which callers force a token */
        return top.allowed < INFINITY;
    }
    float lowest = top.any - NEGLIGIBLE;
    double rejected = weigh(candidates, allowed, false, top.any, CL_MAX(lowest, checked_to));
    if (rejected <= share) { /* the total is at least the top one's weight, which is 1 */
        return false;
    }
    double others = checked_to > lowest ? weigh(candidates, allowed, false, top.any, lowest) : rejected;
    return rejected > share * (others + weigh(candidates, allowed, true, top.any, lowest));
}

static void mask(cl_llama_candidates *candidates, token_set allowed) {
    static const float limits[] = {-INFINITY, INFINITY}; /* a branch would be unpredictable */
    for (cl_candidate *at = candidates->data, *end = at + candidates->size; at < end; at++) {
        float limit = limits[holds(allowed, at->id)];
        at->logit = CL_MIN(at->logit, limit);
    }
    candidates->sorted = false;
}

static void remove_others(cl_llama_candidates *candidates, token_set allowed) {
    cl_candidate *kept = candidates->data;
    for (const cl_candidate *at = kept, *end = at + candidates->size; at < end; at++) {
        cl_candidate each = *at;
        *kept = each;
        kept += holds(allowed, each.id);
    }
    candidates->size = (size_t)(kept - candidates->data);
    candidates->selected = CL_NONE;
}

cl_lapse_cause cl_masker_apply(cl_masker *masker, const cl_cursor *cursor, cl_llama_candidates *candidates,
                               const cl_filter_params *params, cl_strictness grammar) {
    if (grammar == CL_TIGHT_GRAMMAR) {
        return CL_LAPSE_GRAMMAR;
    }
    size_t words = cl_bit_words(cursor->owned->size + 1);
    if (!candidates->size ||
        !cl_reserve(&masker->allowed, &masker->allowed_capacity, words, sizeof *masker->allowed)) {
        return CL_LAPSE_UNCHECKED;
    }
    token_set allowed = {memset(masker->allowed, 0, words * sizeof(uint64_t)), (uint32_t)cursor->owned->size};
    float checked_to = -INFINITY;
    if (cursor->owned->native ? !find_natively(cursor, allowed)
                              : !find_by_asking(masker, cursor, candidates, allowed, &checked_to)) {
        return CL_LAPSE_UNCHECKED;
    }
    peaks top = find_peaks(candidates, allowed);
    if (top.saw_nan) {
        return CL_LAPSE_UNCHECKED;
    }
    if (grammar == CL_LOOSE_GRAMMAR && top.allowed < top.any) {
        return CL_LAPSE_GRAMMAR;
    }
    if (top.allowed == -INFINITY) {
        return CL_LAPSE_FORCED;
    }
    if (params->yield_above < 1 &&
        rejects_too_much(candidates, allowed, top, checked_to, params->yield_above)) {
        return CL_LAPSE_YIELDED;
    }
    if (params->flags & CL_REMOVE_MASKED) {
        remove_others(candidates, allowed);
    } else {
        mask(candidates, allowed);
    }
    return CL_LAPSE_FORCED;
}
