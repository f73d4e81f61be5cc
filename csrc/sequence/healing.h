/* Generates through the prompt's unsettled tail, so that "Berl" can become " Berlin".
 *
 * The ways to write the tail form a tree. A token that writes only part of it is weighed by how likely the
 * model is to write the rest: otherwise " z", which opens many words, would beat a prompt's own " zebra".
 * The rows along the prompt's own way come with the prompt's batch. Any other branch costs a pass, and is
 * looked into only if it would win.
 *
 * Bias and processors see the prompt as it was given, once. What they do to the first token there is done
 * to each token that runs on past the prompt, and their effect on the total to stopping at its end. */
#pragma once

#include "sequence/constraint.h"
#include "sequence/steering.h"
#include "sequence/transcript.h"

typedef struct cl_healing cl_healing;

/* What healing works on, for the length of one step. */
typedef struct {
    cl_transcript *transcript;
    cl_steering *steering;
    cl_selector *selector;
    cl_constraint *constraint; /* may be NULL */
} cl_healer;

/* NULL if the prompt's end is settled, or on failure. No way to write it may reach `max_length` tokens. */
cl_healing *cl_healing_new(const cl_transcript *t, cl_spelling spelling, size_t max_length);
/* These two accept NULL. */
cl_healing *cl_healing_copy(const cl_healing *original, cl_journal *journal);
void cl_healing_free(cl_healing *h);

/* The tokens after which the next row is wanted. Free them. */
cl_ids cl_healing_path(const cl_healing *h, const cl_transcript *t);
/* False once healing is over. The transcript then has the way that was chosen. */
bool cl_healing_read(cl_healing *h, const cl_healer *parts, const cl_row *row);
