/* The run `batch`: what the model holds, with the rows that it was asked for. Guesses, drafts and healing's
 * rows are all checked in one way: a row serves if the tokens before it are the ones wanted. */
#pragma once

#include "sequence/journal.h"

#define CL_MAX_ROWS 128

typedef struct {
    cl_journal *journal;
    cl_ids ids;
    size_t rows[CL_MAX_ROWS], row_count;
} cl_batch;

/* In these two, the first `from` tokens are known to be the ones wanted. */
bool cl_batch_has_row_after(const cl_batch *batch, const cl_ids *wanted, size_t from);
/* Starts a batch with the rows from `first_row` on, and returns how many of the last one's tokens stay. */
size_t cl_batch_start(cl_batch *batch, const cl_ids *wanted, size_t from, size_t first_row);
/* Leaves the first `count` tokens, and only the row of the last. */
void cl_batch_drop_guesses(cl_batch *batch, size_t count);
/* Adds a token that may come next and asks for its row, if that leaves fewer than `limit` tokens. Unless it
 * `needs_draw`, the row before it is given up. */
bool cl_batch_guess(cl_batch *batch, int32_t token, bool needs_draw, size_t limit);
