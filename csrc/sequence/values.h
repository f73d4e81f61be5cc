/* Guesses the rest of a short value in JSON, such as a name or a number, from the words of the prompt. A
 * string has no space before its first word, so its tokens are not those of the prompt, and this works on
 * bytes. */
#pragma once

#include "sequence/constraint.h"
#include "sequence/transcript.h"

#define CL_LONGEST_VALUE 64 /* bytes */

typedef struct {
    uint8_t text[CL_LONGEST_VALUE + 2];
    size_t size;       /* This is 0 if there is no guess. */
    size_t value_size; /* The rest of the text is the marks that close the value. */
} cl_value_ending;

/* The grammar permits the text of the result. */
cl_value_ending cl_guess_value_ending(const cl_transcript *t, cl_constraint *constraint);
