#include "sequence/batch.h"

bool cl_batch_has_row_after(const cl_batch *batch, const cl_ids *wanted, size_t from) {
    bool holds = cl_shared_prefix(&batch->ids, wanted, from) == wanted->count;
    for (size_t i = 0; holds && i < batch->row_count; i++) {
        if (batch->rows[i] + 1 == wanted->count) {
            return true;
        }
    }
    return false;
}

size_t cl_batch_start(cl_batch *batch, const cl_ids *wanted, size_t from, size_t first_row) {
    size_t shared = cl_shared_prefix(&batch->ids, wanted, from);
    size_t keep = CL_MIN(shared, first_row);
    cl_put(batch->journal, &batch->ids, keep, wanted->ids + keep, wanted->count - keep);
    for (batch->row_count = 0; first_row + batch->row_count < wanted->count; batch->row_count++) {
        batch->rows[batch->row_count] = first_row + batch->row_count;
    }
    return keep;
}

void cl_batch_drop_guesses(cl_batch *batch, size_t count) {
    batch->ids.count = count;
    batch->rows[0] = count - 1;
    batch->row_count = 1;
}

bool cl_batch_guess(cl_batch *batch, int32_t token, bool needs_draw, size_t limit) {
    if (batch->row_count == CL_MAX_ROWS || batch->ids.count + 1 >= limit ||
        !cl_add(batch->journal, &batch->ids, token)) {
        return false;
    }
    batch->row_count += needs_draw;
    batch->rows[batch->row_count - 1] = batch->ids.count - 1;
    return true;
}
