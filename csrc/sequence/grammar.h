/* What the engine asks of a grammar. llama/grammar.c answers with llama.cpp's own. */
#pragma once

#include "base/bits.h"
#include "select/field.h"

typedef struct cl_grammar cl_grammar;

/* What may come next. */
typedef struct {
    uint64_t bytes[4];
    int32_t count; /* of those bytes */
    bool can_end;
} cl_outlook;

/* NULL when out of memory. With `text_only`, bytes that are not UTF-8 are refused too. */
cl_grammar *cl_grammar_new(const cl_vocab *vocab, const struct llama_sampler *sampler, const char *source,
                           bool text_only);
cl_grammar *cl_grammar_clone(const cl_grammar *grammar);
void cl_grammar_free(cl_grammar *grammar);

/* The grammar reads a control token's text, which the output would not show. So the gate refuses those
 * unless `with_hidden`. */
cl_gate cl_grammar_gate(cl_grammar *grammar, bool with_hidden);
/* These two must be given what the grammar allows. False when out of memory. */
bool cl_grammar_accept(cl_grammar *grammar, int32_t token);
bool cl_grammar_accept_bytes(cl_grammar *grammar, cl_bytes bytes);
/* All that it has accepted. */
cl_bytes cl_grammar_text(const cl_grammar *grammar);

/* What may follow `ahead`, each byte of which an earlier outlook has allowed. False if the answer is
 * "much", as in free text, or cannot be had a byte at a time. */
bool cl_grammar_look(cl_grammar *grammar, cl_bytes ahead, cl_outlook *outlook);
