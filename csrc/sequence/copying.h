/* Guesses that text is being copied from the prompt, as names, quotations and edited files are. A wrong token
 * costs a fraction of a pass, so the guess is only as long as the evidence for it. */
#pragma once

#include "sequence/batch.h"
#include "sequence/constraint.h"
#include "sequence/transcript.h"

typedef struct {
    bool is_crowded;   /* a right guess saves only this sequence's share of a pass */
    size_t doubt;      /* more tokens that must match, after guesses that were wrong from the start */
    size_t guessed_at; /* where the last guess began, or 0 once it has been judged */
    int32_t guessed;   /* its first token */
} cl_copier;

/* Extends a batch that ends with a run of the prompt's tokens by those that followed it there. Under a
 * constraint, which may be NULL, it stops at a token that does not fit, such as the word after a number. */
void cl_guess_copy(cl_copier *copier, cl_batch *batch, const cl_transcript *t, cl_constraint *constraint,
                   size_t limit);
/* A JSON string's first word has no space before it, so its tokens are not those of the prompt. This extends
 * a batch that ends with the transcript by the rest of the prompt's latest word that begins alike. */
void cl_guess_first_word(cl_batch *batch, const cl_transcript *t, cl_constraint *constraint, size_t limit);
