/* Comparing a cursor with the definition. */
#pragma once

#include "toy_host.h"

#include <stdio.h>

#define EXPECT(condition) \
    do { \
        if (!(condition)) { \
            (void)fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
            abort(); \
        } \
    } while (0)

/* Offers the tokens that `choices` pick, takes those that are allowed, and checks every answer. */
void walk(const toy *t, cl_vocab *vocab, const uint8_t *choices, size_t count);
void walk_randomly(const toy *t, cl_vocab *vocab, uint64_t seed, int walks);
