/* A sequence's own place in its grammar. It turns questions about tokens into few questions about bytes. */
#pragma once

#include "select/field.h"
#include "sequence/journal.h"

typedef struct {
    cl_journal *journal; /* after a failure nothing is permitted, and the grammar is not called */
    const cl_vocab *vocab;
    cl_grammar grammar;
    bool text_only;   /* bytes that are not UTF-8 are refused, whatever the grammar says */
    bool with_hidden; /* for the current gate */
    bool has_outlook;
    cl_utf8 character;
    cl_outlook outlook;
} cl_constraint;

/* These two clone the grammar's state, and give NULL on failure. */
cl_constraint *cl_constraint_new(cl_journal *journal, const cl_vocab *vocab, const cl_grammar *grammar,
                                 bool text_only);
cl_constraint *cl_constraint_copy(const cl_constraint *original, cl_journal *journal);
void cl_constraint_free(cl_constraint *constraint);

/* A grammar reads a control token's text, which the output would not show. So the gate refuses those
 * unless `with_hidden`. */
cl_gate cl_constraint_gate(cl_constraint *constraint, bool with_hidden);
/* Moves past the text of a permitted token, or with CL_NONE past forced text. */
void cl_constraint_accept(cl_constraint *constraint, int32_t token, cl_bytes text);
/* Valid until the constraint moves. */
const cl_outlook *cl_constraint_outlook(cl_constraint *constraint);

/* The outlook that rules nothing out. */
void cl_outlook_open(cl_outlook *outlook);
/* Whether the next byte has only a few values, unlike in free text. */
bool cl_outlook_is_narrow(const cl_outlook *outlook);

static inline cl_bytes cl_outlook_forced(const cl_outlook *outlook) {
    return (cl_bytes){(const uint8_t *)outlook->forced, outlook->forced_size};
}
