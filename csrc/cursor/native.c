/* One step of the native checker. At the gap between two tokens the pre-tokenizer either cuts, or leaves them
 * joined, and then the merges must leave them apart. Both readings are followed. */
#include "cursor/state.h"

/* What follows the gap, in the splitter's terms. */
typedef struct {
    int32_t symbol;
    int32_t class; /* of a character that comes before the shape, or CL_NONE */
    int32_t shape;
    bool whole_word;
} unit;

static int32_t after_unit(const cl_native *native, int32_t split, const unit *next) {
    if (next->class != CL_NONE) {
        split = cl_after_class(&native->splitter.automaton, split, next->class);
    }
    return cl_after_shape(native, split, next->shape);
}

static int32_t word_after(const cl_native *native, int32_t word, int32_t symbol) {
    return symbol == CL_NONE ? 0 : cl_trie_child(&native->words, word, symbol);
}

/* There is room: see check_readings in splitter.c. */
static void add_reading(cl_native_state *state, cl_reading reading) {
    state->readings[state->count++] = reading;
}

static bool cross_gap(const cl_native *native, cl_native_state *state, const unit *next, int gaps) {
    cl_native_state before;
    memcpy(&before, state, offsetof(cl_native_state, readings) + (size_t)state->count * sizeof(cl_reading));
    state->count = 0;
    state->previous = next->whole_word ? CL_NONE : next->symbol;
    for (int32_t i = 0; i < before.count; i++) {
        cl_reading reading = before.readings[i];
        int32_t split = gaps & CL_CUT ? after_unit(native, cl_reading_cut(native, reading), next) : CL_DEAD;
        if (split != CL_DEAD) {
            add_reading(state, (cl_reading){split, next->whole_word ? CL_SEALED
                                                                    : word_after(native, 0, next->symbol)});
        }
        bool may_join = gaps & CL_JOIN && !next->whole_word && reading.word != CL_SEALED;
        split = may_join ? after_unit(native, reading.split, next) : CL_DEAD;
        if (split != CL_DEAD && cl_can_follow(&native->merges, before.previous, next->symbol)) {
            add_reading(state, (cl_reading){
                                   split, reading.word ? word_after(native, reading.word, next->symbol) : 0});
        }
    }
    return state->count > 0;
}

/* Byte tokens must add up to a character that is no token. It then crosses the gap as one unit. */
static bool step_byte(const cl_vocab *vocab, cl_state *state, uint8_t byte, int gaps) {
    const cl_native *native = vocab->native;
    if (byte == ' ' || !cl_utf8_read(&state->character, byte)) {
        return false;
    }
    if (native->merges.symbol_count == vocab->size) {
        state->native.previous = CL_NONE; /* no such character merges, so more states share a verdict */
    }
    if (state->character.missing) {
        return true;
    }
    uint32_t character = state->character.value;
    unit next = {cl_pair_map_find(&native->merges.characters, 0, (int32_t)character),
                 native->splitter.alphabet->class_of[character], 0, false};
    return !cl_is_token(vocab, next.symbol) && cross_gap(native, &state->native, &next, gaps);
}

bool cl_native_step(const cl_vocab *vocab, cl_state *state, int32_t token, int gaps) {
    const cl_native *native = vocab->native;
    const cl_token *info = &vocab->tokens[token];
    if (info->flags & CL_BYTE) {
        return step_byte(vocab, state, cl_piece(vocab, token).data[0], gaps);
    }
    if (!(info->flags & CL_NATIVE_FLAGS) || (info->head > 0) != (state->character.missing > 0)) {
        return false;
    }
    unit next = {token, CL_NONE, info->shape, info->flags & CL_WHOLE_WORD};
    if (info->head || info->tail) {
        cl_bytes piece = cl_piece(vocab, token);
        if (!cl_utf8_read_all(&state->character, cl_slice(piece, 0, info->head)) ||
            (state->character.missing && piece.size > info->head)) {
            return false;
        }
        if (info->head) {
            gaps &= CL_JOIN;
            next.class = state->character.missing
                             ? CL_NONE
                             : native->splitter.alphabet->class_of[state->character.value];
        }
        cl_utf8_read_all(&state->character, cl_slice(piece, piece.size - info->tail, piece.size));
    }
    return cross_gap(native, &state->native, &next, gaps);
}

bool cl_native_can_end(const cl_native *native, const cl_native_state *state) {
    for (int32_t i = 0; i < state->count; i++) {
        if (cl_accepts(&native->splitter.automaton, state->readings[i].split) &&
            cl_word_may_end(native, state->readings[i].word)) {
            return true;
        }
    }
    return false;
}
