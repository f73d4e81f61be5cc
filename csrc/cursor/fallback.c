/* The checker for tokenizers without a native model. A token is allowed if the host, given a window
 * of the last tokens' text and one of a few continuations, starts with those same tokens. */
#include "cursor/state.h"
#include "split/unicode.h"

#define MAX_TEXT ((size_t)4 * CL_MAX_PIECE) /* std::regex recurses for each character */
#define SLIDE_AT_TOKENS 16
#define SLIDE_AT_BYTES ((size_t)CL_MAX_PIECE)
#define KEEP_TOKENS 8
#define LEAP_TOKENS 12

/* One of each class, and rare ones that are unlikely to merge with what comes before. */
static const char *const continuations[] = {" ",
                                            "a",
                                            "\n",
                                            "1",
                                            ".",
                                            "A",
                                            "11",
                                            " a",
                                            "e",
                                            "l",
                                            "s",
                                            "q",
                                            "'",
                                            "/",
                                            "\t",
                                            "\r",
                                            "  ",
                                            "  a",
                                            "\x01",
                                            "\xC3\xA9",
                                            "\xD0\xB6",
                                            "\xD9\xA3",
                                            "\xCC\x81",
                                            "\xE4\xB8\xAD",
                                            "\xEA\x99\xAE",
                                            "\xE2\x80\x83",
                                            "\xF0\x9F\x99\x82",
                                            "\xF0\x90\x90\x80"};

/* The window's text, to which continuations are appended. */
typedef struct {
    const cl_vocab *vocab;
    cl_window *window;
    size_t size;
    uint8_t text[MAX_TEXT + sizeof((cl_window){0}.witness)];
} question;

static bool pose(question *q, const cl_vocab *vocab, cl_window *window) {
    q->vocab = vocab;
    q->window = window;
    q->size = cl_decode(vocab, window->ids, window->count, true, q->text, MAX_TEXT);
    return q->size <= MAX_TEXT;
}

/* On success the two parts become the window's witness. */
static bool agrees(question *q, cl_bytes first, cl_bytes second) {
    cl_window *window = q->window;
    size_t added = first.size + second.size;
    if (added > sizeof window->witness) {
        return false;
    }
    memcpy(q->text + q->size, first.data, first.size);
    memcpy(q->text + q->size + first.size, second.data, second.size);
    int32_t ids[CL_WINDOW + 2 * sizeof window->witness];
    int32_t count = cl_encode(q->vocab, (cl_bytes){q->text, q->size + added}, ids, CL_LENGTH(ids));
    if (count < window->count || (!added && count > window->count) ||
        memcmp(ids, window->ids, window->count * sizeof *ids) != 0) {
        return false;
    }
    /* A tokenizer that drops or normalizes text may agree on a continuation that it cannot write. */
    uint8_t written[sizeof q->text];
    if (added && (cl_decode(q->vocab, ids, (size_t)count, true, written, sizeof written) != q->size + added ||
                  memcmp(written, q->text, q->size + added) != 0)) {
        return false;
    }
    memcpy(window->witness, q->text + q->size, added);
    window->witness_size = (uint8_t)added;
    return true;
}

static bool agrees_after(question *q, cl_bytes completion, size_t tries) {
    bool found = agrees(q, completion, cl_string(""));
    for (size_t i = 0; !found && i < tries; i++) {
        found = agrees(q, completion, cl_string(continuations[i]));
    }
    return found;
}

static bool agrees_on_character(question *q, cl_utf8 character, uint32_t code_point, size_t tries) {
    uint8_t bytes[4];
    size_t size = cl_utf8_write(code_point, bytes);
    return agrees_after(q, (cl_bytes){bytes + size - character.missing, character.missing}, tries);
}

/* Pieces that begin inside a character show which bytes merge with one another first. */
static bool agrees_on_a_piece(question *q, cl_utf8 character) {
    cl_span tokens = cl_tokens_starting(q->vocab, 0x80, 0xBF);
    for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
        cl_bytes piece = cl_piece(q->vocab, *token);
        cl_utf8 after = character;
        if (piece.size > 1 && cl_utf8_read_all(&after, piece) &&
            agrees(q, piece, (cl_bytes){(const uint8_t *)"\xA1\xA1\xA1", after.missing})) {
            return true;
        }
    }
    return false;
}

static bool agrees_on_a_completion(question *q, cl_utf8 character) {
    uint32_t first;
    uint32_t last;
    cl_utf8_range(character, &first, &last);
    uint32_t stride = 1U << 6 * (character.missing - 1);
    for (uint32_t start = first, i = 0; start <= last; start += stride, i++) {
        if (agrees_on_character(q, character, start + (i * 37 + 29) % stride, 0)) {
            return true;
        }
    }
    uint8_t tried[CL_SYMBOL_CATEGORY + 1] = {0};
    for (size_t run = 0; run < cl_unicode_run_count && cl_run_start(run) <= last; run++) {
        uint8_t *times = &tried[cl_run_category(run)];
        bool overlaps = run + 1 == cl_unicode_run_count || cl_run_start(run + 1) > first;
        if (!overlaps || *times == 8) {
            continue;
        }
        size_t tries = (*times)++ ? 0 : 6;
        if (agrees_on_character(q, character, CL_MAX(cl_run_start(run), first), tries)) {
            return true;
        }
    }
    return agrees_on_a_piece(q, character);
}

bool cl_window_step(const cl_vocab *vocab, cl_state *state, int32_t token, bool strict) {
    cl_window *window = &state->window;
    question q;
    window->ids[window->count++] = token;
    if (!cl_utf8_read_all(&state->character, cl_piece(vocab, token)) || !pose(&q, vocab, window)) {
        return false;
    }
    if (state->character.missing) {
        return !strict && agrees_on_a_completion(&q, state->character);
    }
    return agrees_after(&q, cl_string(""), strict ? 0 : CL_LENGTH(continuations));
}

size_t cl_window_leap(const cl_rules *rules, cl_state *state, const int32_t *ids, size_t count) {
    const cl_vocab *vocab = rules->vocab;
    if (count < LEAP_TOKENS || state->window.count + LEAP_TOKENS >= CL_WINDOW || state->opening ||
        state->loose) {
        return 0;
    }
    cl_state next = *state;
    for (size_t i = 0; i < LEAP_TOKENS; i++) {
        if (!cl_is_token(vocab, ids[i]) || cl_has(vocab, ids[i], CL_SPECIAL | CL_ENDS) ||
            cl_scan_read(rules, &next.scan, cl_piece(vocab, ids[i]), CL_NONE) != CL_SCAN_CLEAN) {
            return 0;
        }
        next.window.ids[next.window.count++] = ids[i];
    }
    question q;
    if (!pose(&q, vocab, &next.window) || q.size > 2 * SLIDE_AT_BYTES ||
        !agrees_after(&q, cl_string(""), 0)) {
        return 0;
    }
    next.character = (cl_utf8){0};
    next.hollow = next.spelled = next.unverified = false;
    cl_window_slide(vocab, &next);
    *state = next;
    return LEAP_TOKENS;
}

/* Drops the tokens before `start`, if the host still agrees with the rest, alone or after the lead. */
static bool restart_at(const cl_vocab *vocab, cl_window *window, size_t start) {
    cl_bytes witness = {window->witness, window->witness_size};
    for (size_t led = 0; led <= (vocab->lead != CL_NONE && start > 1); led++) {
        cl_window shorter = {.ids = {vocab->lead}, .count = (uint8_t)(window->count - start + led)};
        memcpy(shorter.ids + led, window->ids + start, (window->count - start) * sizeof(int32_t));
        question q;
        if (pose(&q, vocab, &shorter) && agrees(&q, witness, cl_string(""))) {
            *window = shorter;
            return true;
        }
    }
    return false;
}

static bool starts_word(cl_bytes piece) {
    return piece.size > 1 && piece.data[0] == ' ' && !cl_is_space(piece.data[1]);
}

void cl_window_slide(const cl_vocab *vocab, cl_state *state) {
    cl_window *window = &state->window;
    size_t size = cl_decode(vocab, window->ids, window->count, true, NULL, 0);
    if (window->count < SLIDE_AT_TOKENS && size < SLIDE_AT_BYTES) {
        return;
    }
    bool full = window->count == CL_WINDOW || size > MAX_TEXT - CL_MAX_PIECE;
    size_t keep = full ? 1 : CL_MIN(KEEP_TOKENS, window->count / 2U + 1);
    for (int anywhere = 0; anywhere < 2; anywhere++) {
        for (size_t start = window->count - keep; start > 0; start--) {
            if (starts_word(cl_piece(vocab, window->ids[start])) != anywhere &&
                restart_at(vocab, window, start)) {
                return;
            }
        }
    }
    if (full) {
        cl_utf8 character = state->character;
        cl_state_take_as_given(vocab, state, CL_NONE);
        state->character = character;
        state->loose = character.missing;
        state->unverified = true;
    }
}

bool cl_window_set(const cl_vocab *vocab, cl_window *window, const char *text) {
    cl_window fresh = {0};
    int32_t count = cl_encode(vocab, cl_string(text), fresh.ids, KEEP_TOKENS);
    fresh.count = (uint8_t)CL_MAX(count, 0);
    question q;
    if (count <= 0 || !pose(&q, vocab, &fresh) || !agrees_after(&q, cl_string(""), 0)) {
        return false;
    }
    *window = fresh;
    return true;
}
