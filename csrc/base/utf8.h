/* UTF-8, read a byte at a time because tokens can stop inside a character. */
#pragma once

#include "base/basics.h"

#define CL_CODE_POINTS 0x110000U

/* The character being read. `missing` is 0 between characters. */
typedef struct {
    uint32_t value;
    uint8_t missing;
    uint8_t length;
} cl_utf8;

static inline bool cl_is_continuation(uint8_t byte) {
    return (byte & 0xC0) == 0x80;
}

/* The length that a first byte announces; 1 for a byte that starts nothing. */
static inline size_t cl_utf8_length(uint8_t first) {
    return first < 0xC0 ? 1 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
}

/* The code points that an unfinished character may become. Empty if first > last. */
static inline void cl_utf8_range(cl_utf8 reader, uint32_t *first, uint32_t *last) {
    uint32_t shortest = reader.length == 2 ? 0x80 : reader.length == 3 ? 0x800 : 0x10000;
    uint32_t shift = 6U * reader.missing;
    *first = CL_MAX(reader.value << shift, shortest);
    *last = CL_MIN(((reader.value + 1) << shift) - 1, CL_CODE_POINTS - 1);
    if (*last >= 0xD800 && *last <= 0xDFFF) {
        *last = 0xD7FF;
    }
}

/* False if no valid text goes on with this byte. */
static inline bool cl_utf8_read(cl_utf8 *reader, uint8_t byte) {
    if (cl_is_continuation(byte) != (reader->missing > 0) || byte >= 0xF8) {
        return false;
    }
    if (byte < 0x80) {
        *reader = (cl_utf8){byte, 0, 1};
        return true;
    }
    if (reader->missing) {
        reader->value = reader->value << 6 | (byte & 0x3FU);
        reader->missing--;
    } else {
        size_t length = cl_utf8_length(byte);
        *reader = (cl_utf8){byte & (0x7FU >> length), (uint8_t)(length - 1), (uint8_t)length};
    }
    uint32_t first;
    uint32_t last;
    cl_utf8_range(*reader, &first, &last);
    return first <= last;
}

static inline bool cl_utf8_read_all(cl_utf8 *reader, cl_bytes bytes) {
    for (size_t i = 0; i < bytes.size; i++) {
        if (!cl_utf8_read(reader, bytes.data[i])) {
            return false;
        }
    }
    return true;
}

static inline size_t cl_utf8_write(uint32_t code_point, uint8_t out[4]) {
    size_t length = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--) {
        out[i] = (uint8_t)(0x80 | (code_point & 0x3F));
        code_point >>= 6;
    }
    out[0] = (uint8_t)(length == 1 ? code_point : (0xFF00U >> length) | code_point);
    return length;
}
