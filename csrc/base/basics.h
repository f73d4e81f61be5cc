/* Small helpers that every layer uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CL_NONE (-1)
#define CL_LENGTH(array) (sizeof(array) / sizeof *(array))
#define CL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CL_MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct {
    const uint8_t *data;
    size_t size;
} cl_bytes;

static inline cl_bytes cl_string(const char *text) {
    return (cl_bytes){(const uint8_t *)text, strlen(text)};
}

static inline cl_bytes cl_slice(cl_bytes bytes, size_t start, size_t end) {
    return (cl_bytes){bytes.data + start, end - start};
}

static inline bool cl_starts_with(cl_bytes bytes, cl_bytes prefix) {
    return bytes.size >= prefix.size && memcmp(bytes.data, prefix.data, prefix.size) == 0;
}

/* Zeroed memory. Unlike calloc, NULL always means failure. */
static inline void *cl_allocate(size_t count, size_t size) {
    return calloc(count ? count : 1, size);
}

/* Makes room for `needed` items in the array whose pointer is at `address`. */
static inline bool cl_reserve(void *address, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity && *capacity) {
        return true;
    }
    size_t grown = CL_MAX(needed, *capacity * 2 + 16);
    void *items;
    memcpy(&items, address, sizeof items);
    void *moved = realloc(items, grown * size);
    if (!moved) {
        return false;
    }
    memcpy(address, &moved, sizeof moved);
    *capacity = grown;
    return true;
}

/* The finalizer of SplitMix64. */
static inline uint64_t cl_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9U;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBU;
    return x ^ (x >> 31);
}

#define CL_GOLDEN 0x9E3779B97F4A7C15U
