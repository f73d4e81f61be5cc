/* A stand-in for llama.cpp, so that the library can be tested where llama.cpp is not built: under
 * emulation, sanitizers and fuzzers. Its tokenizer is the definition, written slowly. */
#pragma once

#include "llama/host.h"

#define TOY_TOKENS 96
#define TOY_TEXT 1100

typedef struct {
    char text[TOY_TEXT];
    int attributes;
} toy_token;

/* Its address also serves as the llama_vocab, the path and the gguf_context. */
typedef struct {
    char path[8];
    bool sentencepiece;
    bool looks_up_words;
    const char *pre_name; /* the tokenizer always splits as "gpt-2" does */
    int32_t token_count, merge_count;
    toy_token tokens[TOY_TOKENS];
    float scores[TOY_TOKENS];
    char merges[TOY_TOKENS][TOY_TEXT];
} toy;

enum { TOY_NORMAL = 4, TOY_CONTROL = 8, TOY_USER_DEFINED = 16, TOY_LSTRIP = 128, TOY_RSTRIP = 256 };

extern const cl_symbol toy_symbols[];

/* A vocabulary over the letters a and s, 1, the space, the newline and the apostrophe, with merges
 * and special tokens drawn from the seed. Its last token ends generation. Free it with free. */
toy *toy_random(uint64_t seed);
void toy_add(toy *t, const char *text, int attributes);
cl_vocab *toy_load(const toy *t, bool always_fallback, cl_error *error);
/* Native tables without the self-test, which is slow and would turn odd vocabularies away. */
cl_vocab *toy_load_untested(toy *t, cl_error *error);
bool toy_is_canonical(const toy *t, const int32_t *ids, size_t count);

static inline const cl_llama_interface *toy_interface(const struct llama_sampler *sampler) {
    return ((const cl_llama_shell *)(const void *)sampler)->interface;
}

/* Zeroed, and never NULL. */
void *toy_allocate(size_t size);
void toy_sampler_free(struct llama_sampler *sampler);
