/* The character categories that llama.cpp's pre-tokenizers can tell apart. */
#pragma once

#include "base/basics.h"

enum { CL_OTHER, CL_SPACE, CL_LETTER, CL_NUMBER, CL_MARK, CL_PUNCTUATION, CL_SYMBOL_CATEGORY };

/* Runs of one category, in order: the first code point << 4 | the category. */
extern const uint32_t cl_unicode_runs[];
extern const size_t cl_unicode_run_count;

static inline uint32_t cl_run_start(size_t run) {
    return cl_unicode_runs[run] >> 4;
}

static inline uint32_t cl_run_category(size_t run) {
    return cl_unicode_runs[run] & 0xF;
}
