#include "sequence/shown.h"

#define LONG_WORD 8 /* tokens, after which punctuation ends a word too: some scripts have no spaces */

static void compare(cl_shown *shown, const cl_transcript *t) {
    shown->agreed = cl_shared_prefix(&shown->ids, &t->ids, CL_MIN(shown->agreed, t->unchanged));
}

void cl_show_transcript(cl_shown *shown, const cl_transcript *t) {
    compare(shown, t);
    if (cl_put(t->journal, &shown->ids, shown->agreed, t->ids.ids + shown->agreed,
               t->ids.count - shown->agreed)) {
        shown->agreed = t->ids.count;
    }
}

static bool is_punctuation(uint8_t byte) {
    return byte < '0' || (byte > '9' && byte < 'A') || (byte > 'Z' && byte < 'a') ||
           (byte > 'z' && byte < 0x80);
}

static bool word_has_ended(const cl_shown *shown, const cl_transcript *t, cl_constraint *constraint) {
    const cl_vocab *vocab = t->rules.vocab;
    int32_t last = cl_last(&shown->ids);
    cl_bytes piece = cl_piece(vocab, last);
    if (cl_is_barrier(vocab, last) || !piece.size) {
        return true;
    }
    uint8_t final = piece.data[piece.size - 1];
    if (constraint && is_punctuation(final) && cl_outlook_is_narrow(cl_constraint_outlook(constraint))) {
        return true; /* out of free text */
    }
    /* The next word must have begun in a piece that stands, or the model would lose its place in that one. */
    if (last != cl_last(&t->ids) || cl_is_space(final)) {
        return false;
    }
    int32_t before = shown->ids.ids[shown->ids.count - 2];
    cl_bytes earlier = cl_is_token(vocab, before) ? cl_piece(vocab, before) : cl_string("");
    bool is_mark = is_punctuation(final) ||
                   (piece.size == 3 && cl_starts_with(piece, cl_string("\xE3\x80"))) ||
                   (piece.size == 3 && cl_starts_with(piece, cl_string("\xEF\xBC")));
    return cl_is_space(piece.data[0]) || (earlier.size && cl_is_space(earlier.data[earlier.size - 1])) ||
           (is_mark && shown->ids.count - shown->agreed >= LONG_WORD);
}

void cl_show_drawn(cl_shown *shown, const cl_transcript *t, int32_t token, cl_constraint *constraint,
                   bool at_once, size_t most) {
    if (!cl_add(t->journal, &shown->ids, token)) {
        return;
    }
    compare(shown, t);
    size_t differing = CL_MAX(shown->ids.count, t->ids.count) - shown->agreed;
    bool must = differing >= CL_REACH || shown->ids.count >= most;
    /* If the canonical tokens are merely fewer, the model would have to go back for its row. */
    if (must || (shown->agreed < t->ids.count && (at_once || word_has_ended(shown, t, constraint)))) {
        cl_show_transcript(shown, t);
    }
}
