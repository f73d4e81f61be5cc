/* The allowed candidates in order of logit, sorted and checked a batch at a time. */
#include "select/field.h"

#include <float.h>

#define PATIENCE 96
#define WIDEST_GAP 64.0F

static void insertion_sort(uint64_t *keys, size_t count) {
    for (size_t i = 1; i < count; i++) {
        uint64_t key = keys[i];
        size_t at = i;
        for (; at && keys[at - 1] > key; at--) {
            keys[at] = keys[at - 1];
        }
        keys[at] = key;
    }
}

/* By the top half of each key; the bottom half is in order already. */
static void radix_sort(uint64_t *keys, uint64_t *spare, size_t count) {
    for (int shift = 32; shift < 64; shift += 8) {
        uint32_t starts[257] = {0};
        for (size_t i = 0; i < count; i++) {
            starts[(keys[i] >> shift & 0xFF) + 1]++;
        }
        for (int digit = 0; digit < 256; digit++) {
            starts[digit + 1] += starts[digit];
        }
        for (size_t i = 0; i < count; i++) {
            spare[starts[keys[i] >> shift & 0xFF]++] = keys[i];
        }
        uint64_t *sorted = spare;
        spare = keys;
        keys = sorted;
    }
}

static size_t blocks_reaching(const cl_field *field, float threshold) {
    const float *maxima = field->work->maxima;
    uint32_t count = 0;
    for (size_t block = 0; block < field->blocks; block++) {
        count += maxima[block] >= threshold;
    }
    return count;
}

/* A logit that somewhat more than `wanted` candidates reach, judging by the blocks' maxima. */
static float threshold_for(const cl_field *field, size_t wanted) {
    float high = field->work->maxima[field->top_block];
    high = high == -INFINITY ? field->top : high;
    float low = high - WIDEST_GAP;
    size_t reached = blocks_reaching(field, low);
    if (reached < wanted) {
        return -INFINITY;
    }
    for (int round = 0; round < 24 && reached > wanted + wanted / 4; round++) {
        float middle = low + (high - low) / 2;
        size_t count = blocks_reaching(field, middle);
        if (count >= wanted) {
            low = middle;
            reached = count;
        } else {
            high = middle;
        }
    }
    return low;
}

static float next_threshold(cl_field *field, size_t wanted, float ceiling) {
    size_t most = field->blocks / 2 + 1; /* beyond this the maxima say little */
    bool informative = field->batch < most;
    field->batch = CL_MIN(CL_MAX(field->batch * 3, wanted + wanted / 4), most);
    if (wanted == field->count) {
        return -INFINITY;
    }
    if (informative) {
        float threshold = threshold_for(field, field->batch);
        return CL_MIN(threshold, ceiling);
    }
    field->descent = field->descent * 1.5F + 0.5F;
    return field->descent < WIDEST_GAP ? ceiling - field->descent : -INFINITY;
}

static bool gather(cl_field *field, size_t wanted) {
    cl_workspace *work = field->work;
    float ceiling = field->batch ? field->gathered_down_to : INFINITY;
    float floor = field->gathered_down_to = next_threshold(field, wanted, ceiling);
    floor = CL_MAX(floor, -FLT_MAX);
    size_t end = field->ranked;
    for (size_t block = 0; block < field->blocks; block++) {
        if (work->maxima[block] < floor) {
            continue;
        }
        if (!cl_reserve(&work->order, &work->order_capacity, end + CL_BLOCK, sizeof(uint64_t))) {
            return false;
        }
        for (size_t at = block * CL_BLOCK; at < CL_MIN((block + 1) * CL_BLOCK, field->count); at++) {
            float logit = cl_logit_at(field, at);
            if (logit >= floor && logit < ceiling) {
                work->order[end++] = cl_order_key(logit, at);
            }
        }
    }
    size_t count = end - field->ranked;
    if (count > 96) {
        if (!cl_reserve(&work->spare, &work->spare_capacity, count, sizeof(uint64_t))) {
            return false;
        }
        radix_sort(work->order + field->ranked, work->spare, count);
    } else if (count) {
        insertion_sort(work->order + field->ranked, count);
    }
    field->unchecked = field->gated = field->ranked;
    field->gathered = end;
    return true;
}

size_t cl_field_rank(cl_field *field, size_t count) {
    count = CL_MIN(count, field->count);
    while (field->ranked < count && !field->status) {
        if (field->unchecked < field->gated) {
            uint64_t key = field->work->order[field->unchecked++];
            if (cl_field_check(field, (uint32_t)key, PATIENCE)) {
                field->work->order[field->ranked++] = key;
            }
        } else if (field->gated <
                   field->gathered) { /* the more it has refused, the more it is asked at once */
            size_t size = CL_MIN(CL_MAX(count - field->ranked, field->refusals), CL_GATE_BATCH);
            size = CL_MIN(size, field->gathered - field->gated);
            cl_field_gate(field, field->work->order + field->gated, size);
            field->gated += size;
        } else if (field->batch && field->gathered_down_to == -INFINITY) {
            break;
        } else if (!gather(field, count)) {
            field->status = CL_OUT_OF_MEMORY;
        }
    }
    return field->status ? 0 : CL_MIN(field->ranked, count);
}

double cl_field_mass(cl_field *field) {
    if (!field->knows_mass) {
        field->mass = cl_field_weigh(field, cl_ranked_logit(field, 0), 1);
        field->knows_mass = true;
    }
    return field->mass;
}
