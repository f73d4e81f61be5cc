/* All that a pattern can learn from the text to come, as a small automaton that reads backwards.
 *
 * A "future" records, for each instruction, whether matching succeeds from there on the rest of the
 * text. Given the future, a backtracking matcher never has to guess. */
#pragma once

#include "base/groups.h"
#include "split/alphabet.h"
#include "split/pattern.h"

#define CL_NO_MORE_TEXT 0 /* the future at the end of the text, and only there */

typedef struct {
    const cl_program *program;
    int32_t class_count;
    cl_interner futures;
    cl_groups successors;
} cl_lookahead;

bool cl_lookahead_build(cl_lookahead *lookahead, const cl_program *program, const cl_alphabet *alphabet);
void cl_lookahead_free(cl_lookahead *lookahead);

static inline bool cl_future_matches(const cl_lookahead *lookahead, int32_t future, int32_t instruction) {
    return cl_interned(&lookahead->futures, future).data[instruction];
}

/* The CL_READ or CL_MATCH that the matcher reaches from an instruction at which it succeeds. */
int32_t cl_future_resolve(const cl_lookahead *lookahead, int32_t future, int32_t instruction);

/* The futures that can remain after a character is read. Divide each by class_count. */
static inline cl_span cl_future_successors(const cl_lookahead *lookahead, int32_t future, int32_t class) {
    return cl_group(&lookahead->successors, future * lookahead->class_count + class);
}
