/* A pre-tokenizer as a minimal automaton. It reads character classes with cuts between them, and
 * accepts exactly when the cuts are the ones that the pre-tokenizer makes in that text. */
#pragma once

#include "split/alphabet.h"
#include "split/pattern.h"

#define CL_DEAD 0  /* no continuation is accepted; every other state has one that is */
#define CL_FRESH 1 /* before any text: accepts, and goes on only with a cut */
#define CL_MAX_STATES 4096
/* Ways to place the cuts in a text so far. A splitter that has more is refused. */
#define CL_MAX_READINGS 12

typedef struct {
    int32_t state_count;
    int32_t width; /* of a row: the classes, the cut, and whether the state accepts */
    uint16_t *rows;
} cl_automaton;

typedef struct {
    cl_alphabet *alphabet;
    cl_automaton automaton;
} cl_splitter;

/* Each pattern splits the pieces of the one before. The list ends at CL_MAX_STAGES or a NULL. */
cl_status cl_splitter_build(cl_splitter *splitter, const char *const *patterns, cl_error *error);
void cl_splitter_free(cl_splitter *splitter);

static inline uint16_t cl_after_class(const cl_automaton *automaton, int32_t state, int32_t class) {
    return automaton->rows[state * automaton->width + class];
}

static inline uint16_t cl_after_cut(const cl_automaton *automaton, int32_t state) {
    return cl_after_class(automaton, state, automaton->width - 2);
}

static inline bool cl_accepts(const cl_automaton *automaton, int32_t state) {
    return cl_after_class(automaton, state, automaton->width - 1);
}
