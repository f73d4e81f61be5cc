/* The rules that both paths share, and the choice between them. */
#include "cursor/state.h"

#include "base/bits.h"

/* For the fallback, which has no list of the splitter's states. */
static const char *const opening_texts[] = {"a", "Q", "1", "12", " ", "\n", ".", "'", "\xE4\xB8\xAD", "x\t"};

/* Forgets the pre-token, but not the scan. */
static void cut_here(const cl_vocab *vocab, cl_state *state, int32_t before) {
    state->opening = state->hollow = state->loose = false;
    state->character = (cl_utf8){0};
    if (vocab->native) {
        state->native = (cl_native_state){CL_NONE, 1, {{CL_FRESH, 0}}};
    } else {
        state->window = (cl_window){.ids = {before}, .count = before != CL_NONE};
    }
}

void cl_state_start(const cl_vocab *vocab, cl_state *state) {
    *state = (cl_state){.scan.last_special = CL_NONE};
    cut_here(vocab, state, CL_NONE);
    state->opening = vocab->adds_space;
}

static void resume(const cl_vocab *vocab, cl_state *state) {
    cut_here(vocab, state, vocab->adds_space ? vocab->lead : CL_NONE);
}

int32_t cl_opening_count(const cl_vocab *vocab) {
    return vocab->native ? vocab->native->splitter.automaton.state_count
                         : 2 + (int32_t)CL_LENGTH(opening_texts);
}

void cl_state_open(const cl_vocab *vocab, cl_state *state, int32_t opening) {
    cl_state_start(vocab, state);
    if (opening) {
        resume(vocab, state);
    }
    if (opening > 1 && vocab->native) {
        state->native.readings[0].split = opening;
    } else if (opening > 1) {
        cl_window_set(vocab, &state->window, opening_texts[opening - 2]);
    }
}

bool cl_state_can_end(const cl_vocab *vocab, const cl_state *state) {
    return !state->character.missing && !state->hollow &&
           (vocab->native ? cl_native_can_end(vocab->native, &state->native) : !state->window.witness_size);
}

static bool step_loose(cl_state *state, cl_bytes piece) {
    if (piece.size > state->character.missing || !cl_utf8_read_all(&state->character, piece)) {
        return false;
    }
    state->loose = state->character.missing;
    return true;
}

/* Everything but the fallback's sliding, which only a token that is kept is worth. */
static bool step(const cl_rules *rules, cl_state *state, int32_t token) {
    const cl_vocab *vocab = rules->vocab;
    cl_bytes piece = cl_piece(vocab, token);
    bool special = cl_has(vocab, token, CL_SPECIAL);
    if (!piece.size || (cl_has(vocab, token, CL_SPECIAL | CL_ENDS) && !cl_state_can_end(vocab, state)) ||
        (special && !cl_bit(vocab->specials.valid, token))) {
        return false;
    }
    state->spelled = state->unverified = false;
    if (state->loose) {
        return step_loose(state, piece);
    }
    cl_bytes text = state->opening ? cl_text_of(vocab, token, true) : piece;
    cl_scan_result scanned = cl_scan_read(rules, &state->scan, text, special ? token : CL_NONE);
    if (scanned == CL_SCAN_REFUSED) {
        return false;
    }
    state->spelled = scanned == CL_SCAN_SPELLED;
    if (special) {
        /* SentencePiece starts afresh after it anyway, so a window can do without one that is refused. */
        cut_here(vocab, state, !vocab->native && cl_can_encode(vocab, piece) ? token : CL_NONE);
        state->opening = vocab->adds_space;
        return true;
    }
    bool lacks_space = state->opening && text.size == piece.size;
    state->opening = false;
    state->hollow = !text.size;
    if (vocab->native) {
        return !lacks_space && cl_native_step(vocab, state, token, CL_CUT | CL_JOIN);
    }
    if (state->spelled) { /* the host would cut it out, so it cannot be asked */
        bool whole = cl_utf8_read_all(&state->character, piece) && !state->character.missing;
        resume(vocab, state);
        return whole;
    }
    return cl_window_step(vocab, state, token, rules->strict);
}

bool cl_state_step(const cl_rules *rules, cl_state *state, int32_t token) {
    bool stepped = step(rules, state, token);
    if (stepped && !rules->vocab->native) {
        cl_window_slide(rules->vocab, state);
    }
    return stepped;
}

bool cl_state_acceptable(const cl_rules *rules, const cl_state *state) {
    const cl_vocab *vocab = rules->vocab;
    return cl_state_can_end(vocab, state) || state->loose ||
           (!rules->strict && (!vocab->native || cl_native_viable(rules, state)));
}

typedef enum { NO, YES, UNSURE } answer;

/* Settles nearly every ordinary check from two table rows and one pair. */
static answer quick_check(const cl_native *native, const cl_native_state *state, int32_t token,
                          int32_t shape) {
    const cl_automaton *automaton = &native->splitter.automaton;
    answer result = NO;
    bool joins = false;
    for (int32_t i = 0; i < state->count; i++) {
        cl_reading reading = state->readings[i];
        int32_t cut = cl_after_shape(native, cl_reading_cut(native, reading), shape);
        int32_t joined = reading.word == CL_SEALED ? CL_DEAD : cl_after_shape(native, reading.split, shape);
        if (cl_accepts(automaton, cut)) {
            return YES;
        }
        bool ends =
            cl_accepts(automaton, joined) &&
            (!reading.word || cl_word_may_end(native, cl_trie_child(&native->words, reading.word, token)));
        joins |= ends;
        if (cut != CL_DEAD || (joined != CL_DEAD && !ends)) {
            result = UNSURE;
        }
    }
    return joins && cl_can_follow(&native->merges, state->previous, token) ? YES : result;
}

bool cl_state_allows(const cl_rules *rules, const cl_state *state, int32_t token) {
    const cl_vocab *vocab = rules->vocab;
    if (!cl_is_token(vocab, token)) {
        return false;
    }
    if (cl_has(vocab, token, CL_PLAIN) && !state->scan.node && cl_state_is_calm(vocab, state)) {
        answer quick = quick_check(vocab->native, &state->native, token, vocab->tokens[token].shape);
        if (quick != UNSURE) {
            return quick == YES;
        }
    }
    cl_state next = *state;
    return step(rules, &next, token) && cl_state_acceptable(rules, &next);
}

bool cl_state_push(const cl_rules *rules, cl_state *state, int32_t token) {
    cl_state next = *state;
    if (!cl_is_token(rules->vocab, token) || !cl_state_step(rules, &next, token) ||
        !cl_state_acceptable(rules, &next)) {
        return false;
    }
    *state = next;
    return true;
}

size_t cl_state_follow(const cl_rules *rules, cl_state *state, const int32_t *ids, size_t count) {
    cl_rules lenient = {rules->vocab, rules->spelling, false};
    size_t done = 0;
    while (done < count) {
        size_t leap = rules->vocab->native ? 0 : cl_window_leap(&lenient, state, ids + done, count - done);
        if (!leap && !cl_state_push(&lenient, state, ids[done])) {
            break;
        }
        done += CL_MAX(leap, 1);
    }
    return done;
}

void cl_state_take_as_given(const cl_vocab *vocab, cl_state *state, int32_t id) {
    cl_utf8 character = cl_is_token(vocab, id) ? state->character : (cl_utf8){0};
    cl_bytes piece = cl_is_token(vocab, id) ? cl_piece(vocab, id) : cl_string("");
    cl_rules rules = {vocab, CL_SPELL_NONE, false};
    cl_state_start(vocab, state);
    if (piece.size && cl_has(vocab, id, CL_SPECIAL) && step(&rules, state, id)) {
        return;
    }
    for (size_t at = 0; at < piece.size; at++) {
        if (!cl_utf8_read(&character, piece.data[at])) {
            cl_utf8 fresh = {0};
            character = cl_utf8_read(&fresh, piece.data[at]) ? fresh : (cl_utf8){0};
        }
    }
    resume(vocab, state);
    state->character = character;
    state->loose = character.missing;
}
