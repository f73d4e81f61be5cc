#include "base/interner.h"

static uint32_t hash_of(cl_bytes key) {
    uint64_t hash = key.size;
    size_t at = 0;
    for (; at + 8 <= key.size; at += 8) {
        uint64_t word;
        memcpy(&word, key.data + at, 8);
        hash = cl_mix(hash ^ word);
    }
    uint64_t rest = 0;
    for (; at < key.size; at++) {
        rest = rest << 8 | key.data[at];
    }
    return (uint32_t)cl_mix(hash * CL_GOLDEN + rest);
}

/* The slot that holds the key, or the empty one where it belongs. */
static cl_interner_slot *slot_of(const cl_interner *interner, cl_bytes key, uint32_t hash) {
    for (size_t at = hash;; at++) {
        cl_interner_slot *slot = &interner->slots[at & (interner->slot_count - 1)];
        if (!slot->id_plus_one) {
            return slot;
        }
        if (slot->hash == hash) {
            cl_bytes held = cl_interned(interner, (int32_t)slot->id_plus_one - 1);
            if (held.size == key.size && cl_starts_with(held, key)) {
                return slot;
            }
        }
    }
}

bool cl_interner_expect(cl_interner *interner, size_t count) {
    size_t slot_count = CL_MAX(interner->slot_count, 16);
    while (slot_count * 2 < count * 3) {
        slot_count *= 2;
    }
    if (slot_count == interner->slot_count) {
        return true;
    }
    cl_interner_slot *slots = cl_allocate(slot_count, sizeof *slots);
    if (!slots) {
        return false;
    }
    for (size_t i = 0; i < interner->slot_count; i++) {
        if (interner->slots[i].id_plus_one) {
            size_t at = interner->slots[i].hash;
            while (slots[at & (slot_count - 1)].id_plus_one) {
                at++;
            }
            slots[at & (slot_count - 1)] = interner->slots[i];
        }
    }
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = slot_count;
    return true;
}

int32_t cl_intern(cl_interner *interner, const void *key, size_t size) {
    size_t count = (size_t)interner->count;
    if (!cl_interner_expect(interner, count + 1)) {
        return CL_NONE;
    }
    cl_bytes bytes = {key, size};
    uint32_t hash = hash_of(bytes);
    cl_interner_slot *slot = slot_of(interner, bytes, hash);
    if (!slot->id_plus_one) {
        size_t used = count ? interner->ends[count - 1] : 0;
        if (!cl_reserve(&interner->bytes, &interner->byte_capacity, used + size, 1) ||
            !cl_reserve(&interner->ends, &interner->end_capacity, count + 1, sizeof(size_t))) {
            return CL_NONE;
        }
        memcpy(interner->bytes + used, key, size);
        interner->ends[count] = used + size;
        *slot = (cl_interner_slot){hash, (uint32_t)++interner->count};
    }
    return (int32_t)slot->id_plus_one - 1;
}

int32_t cl_interner_find(const cl_interner *interner, cl_bytes key) {
    return interner->count ? (int32_t)slot_of(interner, key, hash_of(key))->id_plus_one - 1 : CL_NONE;
}

void cl_interner_free(cl_interner *interner) {
    free(interner->bytes);
    free(interner->ends);
    free(interner->slots);
    *interner = (cl_interner){0};
}
