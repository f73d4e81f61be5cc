/* A stand-in for llama.cpp's grammar sampler. */
#pragma once

#include "toy_host.h"

/* It accepts the texts that fit `pattern`, where _ is an optional space, * is any run of the letters and
 * spaces, and other bytes stand for themselves. Free it with toy_sampler_free. */
struct llama_sampler *toy_grammar_new(const cl_vocab *vocab, const char *pattern);
/* Whether the text begins one that fits, or with `whole`, fits. */
bool toy_grammar_fits(const char *pattern, cl_bytes text, bool whole);

typedef struct {
    const char *pattern;
    size_t failing_call; /* gives CL_BAD_FILE; 0 is none */
    size_t calls;
    uint64_t places;
} toy_place;

/* The same through the public interface. */
cl_grammar toy_byte_grammar(toy_place *place);
