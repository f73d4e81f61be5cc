/* What the tables are built from. llama/load.c reads it from llama.cpp; the C tests make it up. */
#pragma once

#include "base/basics.h"

#define CL_MAX_TOKENS (1 << 20)
#define CL_MAX_MERGES (1 << 22)
#define CL_MAX_PIECE 1024

/* What a source says of a token. tables.h adds the flags that are derived. */
enum {
    CL_SPECIAL = 1 << 0,      /* cut out of the text before anything else */
    CL_HIDDEN = 1 << 1,       /* a control token, which is left out of returned text */
    CL_STRIPS_LEFT = 1 << 2,  /* swallows the whitespace before it */
    CL_STRIPS_RIGHT = 1 << 3, /* or after it */
    CL_ENDS = 1 << 4          /* ends generation */
};

typedef enum { CL_MODEL_BPE, CL_MODEL_SENTENCEPIECE, CL_MODEL_OTHER } cl_model;

typedef struct {
    void *self;
    /* Special tokens parsed, no BOS added. Returns the count, or a negative number on failure. */
    int32_t (*tokenize)(void *self, cl_bytes text, int32_t *ids, int32_t capacity);
    /* Called when the vocabulary is freed, if set. */
    void (*destroy)(void *self);
} cl_tokenizer;

typedef struct {
    cl_model model;
    const char *model_name;
    const char *pre_name; /* "" if the file names none */
    bool always_fallback;
    int32_t token_count;
    size_t merge_count;

    void *self;
    cl_bytes (*text)(void *self, int32_t token); /* as the file spells it, such as "Ġthe" */
    /* Returns the size, and writes the piece if it fits in CL_MAX_PIECE bytes. */
    size_t (*piece)(void *self, int32_t token, uint8_t *out);
    uint16_t (*flags)(void *self, int32_t token);
    float (*score)(void *self, int32_t token);
    cl_bytes (*merge)(void *self, size_t rank); /* "left right" */
    cl_tokenizer tokenizer;
} cl_source;
