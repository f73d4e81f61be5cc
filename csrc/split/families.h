/* The pre-tokenizers that are checked natively. */
#pragma once

#include "split/pattern.h"

typedef struct {
    const char *names; /* values of tokenizer.ggml.pre, each between spaces */
    const char *patterns[CL_MAX_STAGES];
    /* Merges start from characters, with byte tokens for unknown ones, rather than from bytes. */
    bool merges_characters;
} cl_family;

extern const cl_family cl_sentencepiece;

/* The first family with this name after `previous`, which may be NULL. Where llama.cpp has changed a
 * pattern, a name has several families, and the self-test chooses. */
const cl_family *cl_family_find(const char *name, const cl_family *previous);
/* For going through them all, the commonest first. NULL past the last. */
const cl_family *cl_family_at(size_t index);
