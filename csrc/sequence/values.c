#include "sequence/values.h"

#define MOST_WORDS 3 /* A longer value is a quotation, which copying.c guesses better. */

static bool is_digit(uint8_t byte) {
    return byte >= '0' && byte <= '9';
}

static bool is_capital(uint8_t byte) {
    return byte >= 'A' && byte <= 'Z';
}

static bool is_in_word(uint8_t byte) {
    return byte >= 0x80 || is_digit(byte) || is_capital(byte) || (byte >= 'a' && byte <= 'z');
}

static cl_bytes text_at(const cl_transcript *t, size_t at) {
    const cl_vocab *vocab = t->rules.vocab;
    int32_t token = t->ids.ids[at];
    return cl_is_token(vocab, token) && !cl_is_barrier(vocab, token) ? cl_piece(vocab, token)
                                                                     : cl_string("\n");
}

/* Returns what the output has of the value so far, or nothing if that is long. `room` holds the result. */
static cl_bytes value_so_far(const cl_transcript *t, bool is_quoted, uint8_t *room) {
    size_t size = 0;
    size_t words = 1;
    for (size_t at = t->ids.count; at-- > t->start;) {
        cl_bytes piece = text_at(t, at);
        for (size_t i = piece.size; i-- > 0;) {
            uint8_t byte = piece.data[i];
            if (is_quoted ? byte == '"' : !is_digit(byte) && byte != '.') {
                return (cl_bytes){room + CL_LONGEST_VALUE - size, size};
            }
            words += byte == ' ';
            if (size == CL_LONGEST_VALUE || words > MOST_WORDS) {
                return cl_string("");
            }
            room[CL_LONGEST_VALUE - ++size] = byte;
        }
    }
    return cl_string("");
}

/* Returns the prompt's text from a word that begins in the token `at`, if it begins with the byte `first`. */
static cl_bytes words_from(const cl_transcript *t, size_t at, uint8_t first, uint8_t *room) {
    cl_bytes piece = text_at(t, at);
    size_t skip = piece.size > 1 && piece.data[0] == ' ';
    if (!piece.size || piece.data[skip] != first) {
        return cl_string("");
    }
    cl_bytes before = at && !skip ? text_at(t, at - 1) : cl_string("");
    bool begins_word = !before.size || !is_in_word(before.data[before.size - 1]);
    size_t size = 0;
    for (; begins_word && at < t->base && size < CL_LONGEST_VALUE; at++, skip = 0) {
        piece = text_at(t, at);
        size_t taken = CL_MIN(piece.size - skip, CL_LONGEST_VALUE - size);
        memcpy(room + size, piece.data + skip, taken);
        size += taken;
    }
    return (cl_bytes){room, size};
}

/* A value goes on to the end of its word, and a name goes on over words that begin with capitals. */
static size_t end_of_value(cl_bytes text, size_t from, bool is_quoted) {
    size_t end = from;
    for (; end < text.size; end++) {
        uint8_t byte = text.data[end];
        uint8_t next = end + 1 < text.size ? text.data[end + 1] : 0;
        bool goes_on_with_name = byte == ' ' && is_capital(text.data[0]) && is_capital(next);
        bool joins_words = byte && strchr("-./:@_'", byte) && is_in_word(next);
        bool is_in_string = is_in_word(byte) || goes_on_with_name || joins_words;
        if (is_quoted ? !is_in_string : !is_digit(byte) && !(byte == '.' && is_digit(next))) {
            break;
        }
    }
    return end;
}

/* Ends the text with the first of the marks that the grammar permits there. */
static bool close_value(cl_constraint *constraint, cl_value_ending *ending) {
    static const char *const closings[2][2] = {{",", ""}, {"\",", "\""}};
    for (size_t i = 0; i < CL_LENGTH(closings[0]); i++) {
        cl_bytes marks = cl_string(closings[constraint->place.is_quoted][i]);
        memcpy(ending->text + ending->value_size, marks.data, marks.size);
        ending->size = ending->value_size + marks.size;
        if (ending->size && cl_constraint_permits(constraint, (cl_bytes){ending->text, ending->size})) {
            return true;
        }
    }
    return false;
}

cl_value_ending cl_guess_value_ending(const cl_transcript *t, cl_constraint *constraint) {
    bool is_quoted = constraint->place.is_quoted;
    const cl_outlook *outlook = cl_constraint_outlook(constraint);
    bool is_open = is_quoted ? !cl_outlook_is_narrow(outlook) : !outlook->forced_size;
    if (!constraint->place.depth || !is_open || !constraint->grammar.follows_intent) {
        return (cl_value_ending){0};
    }
    uint8_t rooms[2][CL_LONGEST_VALUE];
    cl_bytes begun = value_so_far(t, is_quoted, rooms[0]);
    for (size_t at = t->base; begun.size && at-- > 0;) {
        cl_bytes words = words_from(t, at, begun.data[0], rooms[1]);
        if (cl_starts_with(words, begun)) {
            cl_value_ending ending = {.value_size = end_of_value(words, begun.size, is_quoted) - begun.size};
            memcpy(ending.text, words.data + begun.size, ending.value_size);
            return close_value(constraint, &ending) ? ending : (cl_value_ending){0};
        }
    }
    return (cl_value_ending){0};
}
