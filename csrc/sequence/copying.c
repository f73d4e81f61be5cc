#include "sequence/copying.h"

#define FIRST_GUESS 3 /* tokens, after the first of a quoted value */
#define LONGEST_GUESS 15
#define LONGEST_WORD 48 /* bytes */
#define LONG_VALUE 2    /* words after its first */
#define MOST_DOUBT 6
#define CROWDED_MATCH 8 /* tokens, after which the next few are nearly certain */
#define CROWDED_GUESS 3

typedef struct {
    size_t end, length;
} echo;

/* The longest run in the prompt that the tokens end with, and of those the latest. */
static echo find_echo(const cl_ids *tokens, size_t base) {
    const int32_t *ids = tokens->ids;
    size_t most = CL_MIN(tokens->count - base, LONGEST_GUESS + MOST_DOUBT);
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

static void judge_last_guess(cl_copier *copier, const cl_ids *tokens) {
    if (copier->guessed_at && copier->guessed_at < tokens->count) {
        bool was_right = tokens->ids[copier->guessed_at] == copier->guessed;
        copier->doubt = was_right ? 0 : CL_MIN(copier->doubt + 1, MOST_DOUBT);
    }
    copier->guessed_at = 0;
}

static size_t length_to_guess(const cl_copier *copier, size_t matched, bool is_in_json, bool opens_string) {
    if (copier->is_crowded) {
        return matched >= CROWDED_MATCH + copier->doubt ? CROWDED_GUESS : 0;
    }
    /* Free text often echoes a few words, and then goes its own way. */
    size_t length = matched >= (is_in_json ? 2 : 3 + copier->doubt) ? CL_MIN(matched, LONGEST_GUESS) : 0;
    return matched && opens_string ? CL_MAX(length, FIRST_GUESS) : length;
}

static bool may_come_next(cl_constraint *constraint, cl_bytes piece) {
    const cl_outlook *outlook = cl_constraint_outlook(constraint);
    bool is_bare = constraint->place.depth && !constraint->place.is_quoted;
    return !piece.size || outlook->forced_size ||
           (outlook->next[piece.data[0]] && !(is_bare && cl_is_space(piece.data[0])));
}

static cl_bytes text_of(const cl_transcript *t, int32_t token) {
    const cl_vocab *vocab = t->rules.vocab;
    return cl_is_token(vocab, token) && !cl_is_barrier(vocab, token) ? cl_piece(vocab, token) : cl_string("");
}

static bool begins_word(const cl_transcript *t, int32_t token) {
    return cl_starts_with(text_of(t, token), cl_string(" "));
}

void cl_guess_copy(cl_copier *copier, cl_batch *batch, const cl_transcript *t, cl_constraint *constraint,
                   size_t limit) {
    const cl_vocab *vocab = t->rules.vocab;
    const cl_ids *tokens = &batch->ids;
    size_t count = tokens->count;
    judge_last_guess(copier, tokens);
    echo found = find_echo(tokens, t->base);
    size_t begin = count - found.length;
    bool is_in_json = constraint && constraint->place.depth;
    bool opens_string = is_in_json && begin > t->base && ends_in_quote(vocab, tokens->ids[begin - 1]);
    size_t length = length_to_guess(copier, found.length, is_in_json, opens_string);
    /* A short value is likely to end with its word. */
    size_t words = 0;
    for (size_t at = begin; at < count; at++) {
        words += begins_word(t, tokens->ids[at]);
    }
    for (size_t at = found.end; at < CL_MIN(found.end + length, t->base); at++) {
        int32_t token = tokens->ids[at];
        if (!cl_is_token(vocab, token) || cl_is_barrier(vocab, token) ||
            (is_in_json && words < LONG_VALUE && begins_word(t, token)) ||
            (constraint && !may_come_next(constraint, cl_piece(vocab, token))) ||
            !cl_batch_guess(batch, token, true, limit)) {
            break;
        }
        copier->guessed_at = count;
        copier->guessed = tokens->ids[count];
    }
}

/* Reads the word that begins with a space in the token `at`. */
static cl_bytes word_at(const cl_transcript *t, size_t at, uint8_t *word) {
    size_t size = 0;
    for (size_t skip = 1; at < t->base; at++, skip = 0) {
        cl_bytes piece = text_of(t, t->ids.ids[at]);
        if (piece.size <= skip || size + piece.size > LONGEST_WORD ||
            (skip ? piece.data[0] != ' ' : piece.data[0] < '0')) {
            break;
        }
        memcpy(word + size, piece.data + skip, piece.size - skip);
        size += piece.size - skip;
    }
    return (cl_bytes){word, size};
}

void cl_guess_first_word(cl_batch *batch, const cl_transcript *t, cl_constraint *constraint, size_t limit) {
    size_t count = t->ids.count;
    if (!constraint->place.is_quoted || cl_outlook_is_narrow(cl_constraint_outlook(constraint)) ||
        count < t->start + 2 || !ends_in_quote(t->rules.vocab, t->ids.ids[count - 2])) {
        return;
    }
    cl_bytes begun = text_of(t, t->ids.ids[count - 1]);
    uint8_t buffer[LONGEST_WORD];
    cl_bytes word = cl_string("");
    for (size_t at = t->base; at-- > 0 && !cl_starts_with(word, begun);) {
        word = word_at(t, at, buffer);
    }
    cl_respelling r = {0};
    size_t tail = count - t->settled;
    if (cl_starts_with(word, begun) && cl_respell_tail(t, cl_slice(word, begun.size, word.size), &r) &&
        cl_count_standing(t, &r.ids) == tail) {
        for (size_t i = tail; i < r.ids.count && cl_batch_guess(batch, r.ids.ids[i], true, limit); i++) {
        }
    }
    cl_respelling_free(&r);
}
