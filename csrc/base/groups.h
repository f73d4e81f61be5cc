/* The numbers 0..count-1, grouped by a key and ascending within each group. */
#pragma once

#include "base/basics.h"

typedef struct {
    int32_t *starts; /* one more than there are keys */
    int32_t *members;
} cl_groups;

typedef struct {
    const int32_t *begin, *end;
} cl_span;

/* A number whose key is CL_NONE is left out. False when out of memory. */
bool cl_groups_build(cl_groups *groups, const int32_t *keys, int32_t count, int32_t key_count);
void cl_groups_free(cl_groups *groups);

/* The members of the groups first..last. */
static inline cl_span cl_group_range(const cl_groups *groups, int32_t first, int32_t last) {
    return (cl_span){groups->members + groups->starts[first], groups->members + groups->starts[last + 1]};
}

static inline cl_span cl_group(const cl_groups *groups, int32_t key) {
    return cl_group_range(groups, key, key);
}
