/* A hash map from a pair of small numbers to a third, each entry packed into one word so that a
 * lookup touches one cache line. A zeroed map is empty. */
#pragma once

#include "base/basics.h"

#define CL_PAIR_BITS 21
#define CL_PAIR_LIMIT (1 << CL_PAIR_BITS) /* every number is below this */

typedef struct {
    uint64_t *slots;
    size_t slot_count, count;
} cl_pair_map;

/* Sizes the table ahead for `count` entries. */
bool cl_pair_map_expect(cl_pair_map *map, size_t count);
/* Adds a pair that is not there yet. False when out of memory. */
bool cl_pair_map_add(cl_pair_map *map, int32_t first, int32_t second, int32_t value);
void cl_pair_map_free(cl_pair_map *map);

/* The top bit tells an entry from an empty slot. */
static inline uint64_t cl_pair_key(int32_t first, int32_t second) {
    return (uint64_t)1 << (2 * CL_PAIR_BITS) | (uint64_t)first << CL_PAIR_BITS | (uint64_t)second;
}

static inline uint64_t *cl_pair_slot(const cl_pair_map *map, uint64_t key) {
    for (size_t at = (size_t)((key * CL_GOLDEN) >> 40);; at++) {
        uint64_t *slot = &map->slots[at & (map->slot_count - 1)];
        if (!*slot || *slot >> CL_PAIR_BITS == key) {
            return slot;
        }
    }
}

static inline int32_t cl_pair_map_find(const cl_pair_map *map, int32_t first, int32_t second) {
    uint64_t entry = map->count ? *cl_pair_slot(map, cl_pair_key(first, second)) : 0;
    return entry ? (int32_t)(entry & (CL_PAIR_LIMIT - 1)) : CL_NONE;
}
