/* Guesses from a grammar: the rest of a short value, the rest of forced text, and what is forced after those
 * if the model keeps to its layout. */
#pragma once

#include "sequence/forcing.h"
#include "sequence/guessing.h"

/* With `all_rows`, even the tokens that could be forced will be drawn. */
void cl_guess_by_grammar(const cl_forcer *f, cl_guesser *guesser, bool all_rows);
