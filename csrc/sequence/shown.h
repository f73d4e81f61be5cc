/* The run `shown`: what the model should see. It is the transcript, but with the current word still in the
 * model's own pieces, since a model that is moved inside a word loses its place. */
#pragma once

#include "sequence/constraint.h"
#include "sequence/transcript.h"

typedef struct {
    cl_ids ids;
    size_t agreed; /* leading tokens that it shares with the transcript */
} cl_shown;

/* Gives the model the canonical tokens. */
void cl_show_transcript(cl_shown *shown, const cl_transcript *t);
/* Adds a token as it was drawn. Then does as above if the word has ended, or `at_once`, or if `most` tokens
 * are reached. `constraint` may be NULL. */
void cl_show_drawn(cl_shown *shown, const cl_transcript *t, int32_t token, cl_constraint *constraint,
                   bool at_once, size_t most);
