#include "base/groups.h"

bool cl_groups_build(cl_groups *groups, const int32_t *keys, int32_t count, int32_t key_count) {
    groups->starts = cl_allocate((size_t)key_count + 1, sizeof(int32_t));
    groups->members = cl_allocate((size_t)count, sizeof(int32_t));
    if (!groups->starts || !groups->members) {
        return false;
    }
    for (int32_t i = 0; i < count; i++) {
        if (keys[i] != CL_NONE) {
            groups->starts[keys[i]]++;
        }
    }
    for (int32_t key = 0; key < key_count; key++) {
        groups->starts[key + 1] += groups->starts[key];
    }
    for (int32_t i = count - 1; i >= 0; i--) {
        if (keys[i] != CL_NONE) {
            groups->members[--groups->starts[keys[i]]] = i;
        }
    }
    return true;
}

void cl_groups_free(cl_groups *groups) {
    free(groups->starts);
    free(groups->members);
    *groups = (cl_groups){0};
}
