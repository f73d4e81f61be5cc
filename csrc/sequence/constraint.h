/* A sequence's own place in its grammar. It turns questions about tokens into few questions about bytes. */
#pragma once

#include "select/field.h"
#include "sequence/journal.h"
#include "sequence/layout.h"

typedef struct {
    cl_journal *journal; /* after a failure nothing is permitted, and the grammar is not called */
    const cl_vocab *vocab;
    cl_grammar grammar;
    bool text_only;      /* bytes that are not UTF-8 are refused, whatever the grammar says */
    bool is_last_resort; /* for the current gate */
    bool drops_space;    /* in the current draw, a leading space is the one that SentencePiece adds */
    bool has_outlook;
    bool shunned[256]; /* first bytes that the current gate refuses */
    uint8_t last;      /* byte that was accepted */
    cl_utf8 character;
    cl_place_in_json place;
    cl_layout own_layout, *shared_layout; /* the first serves if the second is NULL */
    cl_outlook outlook;
} cl_constraint;

/* These two clone the grammar's state, and give NULL on failure. */
cl_constraint *cl_constraint_new(cl_journal *journal, const cl_vocab *vocab, const cl_grammar *grammar,
                                 bool text_only, cl_layout *layout);
cl_constraint *cl_constraint_copy(const cl_constraint *original, cl_journal *journal);
void cl_constraint_free(cl_constraint *constraint);

/* A grammar reads a control token's text, which the output would not show. So the gate refuses those, and
 * line breaks in JSON that should have none, unless it `is_last_resort`. */
cl_gate cl_constraint_gate(cl_constraint *constraint, bool is_last_resort);
/* If the grammar refuses the token that the model wanted, gives a gate for those that are close to it. */
bool cl_constraint_gate_near(cl_constraint *constraint, int32_t wanted, cl_gate *gate);
/* Moves past the text of a permitted token, or with CL_NONE past forced text. */
void cl_constraint_accept(cl_constraint *constraint, int32_t token, cl_bytes text);
/* Valid until the constraint moves. */
const cl_outlook *cl_constraint_outlook(cl_constraint *constraint);
/* Only for a grammar that `follows_intent`, since others may need a token to go with the bytes. */
bool cl_constraint_permits(cl_constraint *constraint, cl_bytes text);
/* The outlook after text that may come next. */
void cl_constraint_look(cl_constraint *constraint, cl_bytes ahead, cl_outlook *outlook);

static inline cl_layout *cl_constraint_layout(cl_constraint *constraint) {
    return constraint->shared_layout ? constraint->shared_layout : &constraint->own_layout;
}

/* The outlook that rules nothing out. */
void cl_outlook_open(cl_outlook *outlook);
/* Whether the next byte has only a few values, unlike in free text. */
bool cl_outlook_is_narrow(const cl_outlook *outlook);

static inline cl_bytes cl_outlook_forced(const cl_outlook *outlook) {
    return (cl_bytes){(const uint8_t *)outlook->forced, outlook->forced_size};
}
