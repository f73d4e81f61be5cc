/* Spends passes on decisions only. Text that a grammar leaves no choice about is appended with no draw. Its
 * last tokens are left to the model, which may run on past them, and ride in the same batch as a guess: if
 * the draws then agree, their rows are at hand. */
#pragma once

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

/* Spells the tail and as much of `more` as can stand alone, and says how much that is. It is 0 if there is no
 * spelling. Free the spelling in either case. */
size_t cl_spell_more(const cl_transcript *t, cl_bytes more, cl_respelling *spelling);
/* Whether some token is `text` and then a byte that may come next. */
bool cl_runs_on(const cl_vocab *vocab, cl_bytes text, const cl_outlook *next);
