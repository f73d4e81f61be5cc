#include "sequence/copying.h"

#define FIRST_GUESS 3 /* tokens, after the first of a quoted value */
#define LONGEST_GUESS 6

typedef struct {
    size_t end, length;
} echo;

/* The longest run in the prompt that the tokens end with, and of those the latest. */
static echo find_echo(const cl_ids *tokens, size_t base) {
    const int32_t *ids = tokens->ids;
    size_t most = CL_MIN(tokens->count - base, LONGEST_GUESS);
    echo best = {0, 0};
    for (size_t end = base; end > 0 && best.length < most; end--) {
        size_t length = 0;
        while (length < CL_MIN(most, end) && ids[end - 1 - length] == ids[tokens->count - 1 - length]) {
            length++;
        }
        best = length > best.length ? (echo){end, length} : best;
    }
    return best;
}

static bool ends_in_quote(const cl_vocab *vocab, int32_t token) {
    cl_bytes piece = cl_piece(vocab, token);
    return piece.size && piece.data[piece.size - 1] == '"';
}

void cl_guess_copy(const cl_vocab *vocab, cl_batch *batch, size_t base, size_t limit, const bool *likely) {
    const cl_ids *tokens = &batch->ids;
    echo found = find_echo(tokens, base);
    size_t begin = tokens->count - found.length;
    size_t length = found.length > 1 ? found.length : 0;
    if (found.length && begin > base && ends_in_quote(vocab, tokens->ids[begin - 1])) {
        length = CL_MAX(length, FIRST_GUESS);
    }
    for (size_t at = found.end; at < CL_MIN(found.end + length, base); at++) {
        cl_bytes piece = cl_piece(vocab, tokens->ids[at]);
        if (cl_is_barrier(vocab, tokens->ids[at]) || (likely && piece.size && !likely[piece.data[0]]) ||
            !cl_batch_guess(batch, tokens->ids[at], true, limit)) {
            break;
        }
    }
}
