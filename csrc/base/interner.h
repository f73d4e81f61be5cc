/* Gives each distinct byte string a dense id, from 0 up. A zeroed interner is empty. */
#pragma once

#include "base/basics.h"

typedef struct {
    uint32_t hash;
    uint32_t id_plus_one;
} cl_interner_slot;

typedef struct {
    uint8_t *bytes; /* the keys end to end, so arrays of one type stay aligned */
    size_t *ends;
    cl_interner_slot *slots;
    size_t byte_capacity, end_capacity, slot_count;
    int32_t count;
} cl_interner;

/* Sizes the table ahead for `count` keys. */
bool cl_interner_expect(cl_interner *interner, size_t count);
/* The key's id, new if need be, or CL_NONE when out of memory. Earlier keys may move. */
int32_t cl_intern(cl_interner *interner, const void *key, size_t size);
int32_t cl_interner_find(const cl_interner *interner, cl_bytes key);
void cl_interner_free(cl_interner *interner);

static inline cl_bytes cl_interned(const cl_interner *interner, int32_t id) {
    size_t start = id ? interner->ends[id - 1] : 0;
    return (cl_bytes){interner->bytes + start, interner->ends[id] - start};
}
