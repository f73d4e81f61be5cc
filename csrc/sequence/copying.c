/* Guesses that a value is being copied from the prompt, as names and ids are. A wrong token costs a fraction
 * of a pass, so the guess is only as long as the evidence for it. */
#include "sequence/sequence.h"

#define FIRST_GUESS 3 /* tokens, after the first of a quoted value */
#define LONGEST_GUESS 6

typedef struct {
    size_t end, length;
} echo;

/* The longest run in the prompt that the context ends with, and of those the latest. */
static echo find_echo(const cl_sequence *s) {
    const int32_t *ids = s->context.ids;
    size_t count = s->context.count;
    size_t most = CL_MIN(count - s->transcript.base, LONGEST_GUESS);
    echo best = {0, 0};
    for (size_t end = s->transcript.base; end > 0 && best.length < most; end--) {
        size_t length = 0;
        while (length < CL_MIN(most, end) && ids[end - 1 - length] == ids[count - 1 - length]) {
            length++;
        }
        best = length > best.length ? (echo){end, length} : best;
    }
    return best;
}

static bool follows_quote(const cl_sequence *s, size_t at) {
    cl_bytes piece = at > s->transcript.base ? cl_piece(s->vocab, s->context.ids[at - 1]) : cl_string("");
    return piece.size && piece.data[piece.size - 1] == '"';
}

void cl_guess_copy(cl_sequence *s) {
    if (!s->guesses || s->context.count <= s->transcript.base) {
        return;
    }
    echo found = find_echo(s);
    size_t length = found.length > 1 ? found.length : 0;
    if (found.length && follows_quote(s, s->context.count - found.length)) {
        length = CL_MAX(length, FIRST_GUESS);
    }
    size_t end = CL_MIN(found.end + length, s->transcript.base);
    for (size_t at = found.end;
         at < end && !cl_is_barrier(s->vocab, s->context.ids[at]) && cl_add_guess(s, s->context.ids[at]);
         at++) {
    }
}
