/* The public cursor. */
#include "base/bits.h"
#include "cursor/spell.h"

cl_rules cl_rules_from(const cl_vocab *vocab, uint32_t flags) {
    cl_spelling spelling = flags & CL_ALLOW_SPELLED_SPECIALS ? CL_SPELL_ANY
                           : flags & CL_SPELL_CONTROL_FLAG   ? CL_SPELL_CONTROL
                                                             : CL_SPELL_NONE;
    return (cl_rules){vocab, spelling, flags & CL_STRICT};
}

cl_status cl_vocab_status(const cl_vocab *vocab) {
    return vocab->native || vocab->tokenizer.tokenize ? CL_OK : CL_HOST_CLOSED;
}

bool cl_vocab_is_canonical(const cl_vocab *vocab, const int32_t *ids, size_t count) {
    cl_rules rules = cl_rules_from(vocab, 0);
    cl_state state;
    cl_state_start(vocab, &state);
    size_t done = vocab->native ? 0 : cl_state_follow(&rules, &state, ids, count);
    /* Only the end matters, so there is no need to ask on the way whether it can be reached. */
    while (vocab->native && done < count && cl_is_token(vocab, ids[done]) &&
           cl_state_step(&rules, &state, ids[done])) {
        done++;
    }
    return done == count && cl_state_can_end(vocab, &state);
}

cl_cursor *cl_cursor_new(cl_vocab *vocab, uint32_t flags) {
    cl_cursor start = {.owned = vocab, .rules = cl_rules_from(vocab, flags)};
    cl_state_start(vocab, &start.state);
    return cl_cursor_clone(&start);
}

cl_cursor *cl_cursor_clone(const cl_cursor *cursor) {
    cl_cursor *clone = malloc(sizeof *clone);
    if (clone) {
        *clone = *cursor;
        cl_vocab_retain(clone->owned);
    }
    return clone;
}

void cl_cursor_free(cl_cursor *cursor) {
    if (cursor) {
        cl_vocab_free(cursor->owned);
        free(cursor);
    }
}

bool cl_cursor_allows(const cl_cursor *cursor, int32_t token) {
    return cl_state_allows(&cursor->rules, &cursor->state, token);
}

bool cl_cursor_can_end(const cl_cursor *cursor) {
    return cl_state_can_end(cursor->owned, &cursor->state);
}

cl_status cl_cursor_push(cl_cursor *cursor, int32_t token) {
    if (!cl_is_token(cursor->owned, token)) {
        return CL_BAD_ARGUMENT;
    }
    if (cl_vocab_status(cursor->owned)) {
        return CL_HOST_CLOSED;
    }
    return cl_state_push(&cursor->rules, &cursor->state, token) ? CL_OK : CL_NOT_ALLOWED;
}

size_t cl_cursor_feed(cl_cursor *cursor, const int32_t *ids, size_t count) {
    size_t given = 0;
    while (given < count) {
        size_t fault = given + cl_state_follow(&cursor->rules, &cursor->state, ids + given, count - given);
        if (fault == count) {
            break;
        }
        cl_state_take_as_given(cursor->owned, &cursor->state, ids[fault]);
        given = fault + 1;
    }
    return given;
}

cl_status cl_cursor_spell(const cl_cursor *cursor, const char *text, size_t size, int32_t *ids,
                          size_t capacity, size_t *count) {
    cl_ids out = {0};
    cl_state state = cursor->state;
    cl_status status = cl_vocab_status(cursor->owned);
    if (!status) {
        status = cl_spell(&cursor->rules, &state, (cl_bytes){(const uint8_t *)text, size}, false, &out);
    }
    *count = status ? 0 : out.count;
    for (size_t i = 0; i < CL_MIN(*count, capacity); i++) {
        ids[i] = out.ids[i];
    }
    free(out.ids);
    return *count > capacity ? CL_BAD_ARGUMENT : status;
}

cl_status cl_cursor_bitmask(const cl_cursor *cursor, uint64_t *bits) {
    return cl_state_mask(&cursor->rules, &cursor->state, bits);
}

cl_status cl_cursor_mask(const cl_cursor *cursor, bool *allowed) {
    int32_t size = cursor->owned->size;
    uint64_t *bits = malloc(cl_bit_words(size) * sizeof *bits);
    cl_status status = bits ? cl_cursor_bitmask(cursor, bits) : CL_OUT_OF_MEMORY;
    if (!status) {
        bool spread[256][8];
        for (int pattern = 0; pattern < 256; pattern++) {
            for (int bit = 0; bit < 8; bit++) {
                spread[pattern][bit] = pattern >> bit & 1;
            }
        }
        int32_t token = 0;
        for (; token + 64 <= size; token += 64) {
            uint64_t word = bits[token >> 6];
            for (int bit = 0; bit < 64; bit += 8) {
                memcpy(allowed + token + bit, spread[word >> bit & 0xFF], sizeof *spread);
            }
        }
        for (; token < size; token++) {
            allowed[token] = cl_bit(bits, token);
        }
    }
    free(bits);
    return status;
}
