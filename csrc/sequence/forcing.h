/* Spends passes on decisions only. Text that a grammar leaves no choice about is appended with no draw. Its
 * last tokens are left to the model, which may run on past them, and ride in the same batch as a guess: if
 * the draws then agree, their rows are at hand. */
#pragma once

#include "sequence/batch.h"
#include "sequence/constraint.h"
#include "sequence/steering.h"
#include "sequence/transcript.h"

/* What forcing works on, for the length of one step. */
typedef struct {
    cl_constraint *constraint;
    cl_transcript *transcript;
    cl_steering *steering;
    size_t limit; /* the most ids that there may be */
} cl_forcer;

/* Appends the tokens that the grammar leaves no choice about. False if there are none. */
bool cl_force(const cl_forcer *f);
/* A token that ends the text, if the grammar permits nothing else. Otherwise CL_NONE. */
int32_t cl_forced_end(const cl_forcer *f);
/* Extends a batch that ends with the transcript by the rest of the forced text, and by what is forced after
 * that if the model keeps to its layout. With `all_rows`, also the tokens that could be forced will be drawn.
 */
void cl_guess_forced(const cl_forcer *f, cl_batch *batch, bool all_rows);
