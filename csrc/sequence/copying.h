/* Guesses that the text goes on as it did before: in the prompt, in the reply so far, or in a prediction.
 * Names, quotations and edited files are copied in this way. */
#pragma once

#include "sequence/constraint.h"
#include "sequence/guessing.h"
#include "sequence/transcript.h"

/* The text's first `count` tokens end as the first `end` of a source do. */
typedef struct {
    bool is_in_prediction; /* Otherwise the source is the text itself. */
    size_t end, count;
} cl_alignment;

typedef struct {
    cl_ids prediction;
    bool has_copied;
    cl_alignment last_copy; /* After a small change, an edit goes on from near here. */
} cl_copier;

/* Copies the prediction, which may be empty. The output is expected to begin as it does. */
void cl_copier_open(cl_copier *copier, const cl_transcript *t, const int32_t *prediction, size_t count);
/* Guesses the tokens that followed the text's last ones before. Under a constraint, which may be NULL, it
 * stops at a token that does not fit, such as the word after a number. */
void cl_guess_copy(cl_copier *copier, cl_guesser *guesser, const cl_ids *text, const cl_transcript *t,
                   cl_constraint *constraint);
