/* Sets of tokens, as arrays of 64-bit words. */
#pragma once

#include "base/basics.h"

static inline size_t cl_bit_words(int32_t count) {
    return ((size_t)count + 63) / 64;
}

static inline bool cl_bit(const uint64_t *bits, int32_t at) {
    return bits[at >> 6] >> (at & 63) & 1;
}

static inline void cl_bit_clear(uint64_t *bits, int32_t at) {
    bits[at >> 6] &= ~((uint64_t)1 << (at & 63));
}

static inline void cl_bit_put(uint64_t *bits, int32_t at, bool value) {
    cl_bit_clear(bits, at);
    bits[at >> 6] |= (uint64_t)value << (at & 63);
}
