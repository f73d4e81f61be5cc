/* The invariants of sequence/sequence.h that one look at a sequence, or two looks in a row, can check. */
#pragma once

#include "walk.h"

#define MOST_IDS 192

typedef struct {
    int32_t ids[MOST_IDS];
    size_t count;
} tokens;

/* What was seen at the last look. It starts zeroed, but for the first two fields. */
typedef struct {
    tokens prompt;
    const char *pattern; /* if the grammar is toy_byte_grammar */
    tokens drawn, ids, batch;
    size_t settled, floor;
} history;

tokens tokens_of(const int32_t *ids, size_t count);
bool starts_with(const int32_t *ids, size_t count, const tokens *prefix);
/* `room` needs MOST_TEXT bytes. */
#define MOST_TEXT (MOST_IDS * 10)
cl_bytes text_of(const cl_vocab *vocab, const int32_t *ids, size_t count, uint8_t *room);

void expect_invariants(const cl_sequence *sequence, history *seen);
