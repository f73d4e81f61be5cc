/* Guesses that a value is being copied from the prompt, as names and ids are. A wrong token costs a fraction
 * of a pass, so the guess is only as long as the evidence for it. */
#pragma once

#include "sequence/batch.h"

/* Extends a batch that ends with a run of the prompt's first `base` tokens by those that followed it there.
 * With `likely`, it stops at a token whose first byte is not among those, such as the word after a number. */
void cl_guess_copy(const cl_vocab *vocab, cl_batch *batch, size_t base, size_t limit, const bool *likely);
