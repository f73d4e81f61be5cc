#include "base/pair_map.h"

bool cl_pair_map_expect(cl_pair_map *map, size_t count) {
    cl_pair_map grown = {NULL, CL_MAX(map->slot_count, 16), map->count};
    while (grown.slot_count < count * 2) {
        grown.slot_count *= 2;
    }
    if (grown.slot_count == map->slot_count) {
        return true;
    }
    grown.slots = cl_allocate(grown.slot_count, sizeof *grown.slots);
    if (!grown.slots) {
        return false;
    }
    for (size_t i = 0; i < map->slot_count; i++) {
        if (map->slots[i]) {
            *cl_pair_slot(&grown, map->slots[i] >> CL_PAIR_BITS) = map->slots[i];
        }
    }
    free(map->slots);
    *map = grown;
    return true;
}

bool cl_pair_map_add(cl_pair_map *map, int32_t first, int32_t second, int32_t value) {
    if (!cl_pair_map_expect(map, map->count + 1)) {
        return false;
    }
    uint64_t key = cl_pair_key(first, second);
    *cl_pair_slot(map, key) = key << CL_PAIR_BITS | (uint64_t)value;
    map->count++;
    return true;
}

void cl_pair_map_free(cl_pair_map *map) {
    free(map->slots);
    *map = (cl_pair_map){0};
}
