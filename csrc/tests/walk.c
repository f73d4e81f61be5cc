#include "walk.h"

#include "base/bits.h"
#include "cursor/spell.h"

#define LONGEST 48

static void show_and_fail(const toy *t, const int32_t *ids, size_t count, bool canonical) {
    (void)fprintf(stderr, "the definition calls this %scanonical:", canonical ? "" : "non-");
    for (size_t i = 0; i < count; i++) {
        (void)fprintf(stderr, " [%s]/%d", t->tokens[ids[i]].text, t->tokens[ids[i]].attributes);
    }
    abort();
}

/* Follows the cursor to an end, which the definition must confirm. */
static bool can_finish(const toy *t, const cl_cursor *cursor, int32_t *ids, size_t count, int depth) {
    if (cl_cursor_can_end(cursor)) {
        EXPECT(toy_is_canonical(t, ids, count));
        return true;
    }
    for (int32_t token = 0; depth && token < t->token_count; token++) {
        cl_cursor next = *cursor;
        ids[count] = token;
        if (cl_cursor_push(&next, token) == CL_OK && can_finish(t, &next, ids, count + 1, depth - 1)) {
            return true;
        }
    }
    return false;
}

static void expect_respelling(const toy *t, cl_vocab *vocab, const int32_t *ids, size_t count) {
    cl_rules rules = cl_rules_from(vocab, 0);
    cl_state state;
    cl_ids out = {0};
    cl_state_start(vocab, &state);
    EXPECT(cl_respell(&rules, &state, ids, count, false, &out) == CL_OK);
    EXPECT(out.count == count && (!count || memcmp(out.ids, ids, count * sizeof *ids) == 0));
    EXPECT(toy_is_canonical(t, ids, count));
    free(out.ids);
}

void walk(const toy *t, cl_vocab *vocab, const uint8_t *choices, size_t count) {
    bool native = !cl_vocab_fallback_reason(vocab);
    cl_cursor *cursor = cl_cursor_new(vocab, 0);
    EXPECT(cursor);
    int32_t ids[LONGEST + 8];
    size_t length = 0;
    for (size_t i = 0; i < count && length < LONGEST; i++) {
        int32_t token = ids[length] = choices[i] % t->token_count;
        bool canonical = toy_is_canonical(t, ids, length + 1);
        bool allowed = cl_cursor_allows(cursor, token);
        if (cl_vocab_is_canonical(vocab, ids, length + 1) != canonical) {
            show_and_fail(t, ids, length + 1, canonical);
        }
        EXPECT((cl_cursor_push(cursor, token) == CL_OK) == allowed);
        EXPECT(allowed || !canonical);
        if (!allowed) {
            continue;
        }
        EXPECT(cl_cursor_can_end(cursor) == canonical);
        length++;
        if (native) {
            bool mask[TOY_TOKENS];
            EXPECT(can_finish(t, cursor, ids, length, 7));
            uint64_t bits[(TOY_TOKENS + 63) / 64];
            EXPECT(cl_cursor_mask(cursor, mask) == CL_OK && cl_cursor_bitmask(cursor, bits) == CL_OK);
            for (int32_t other = 0; other < t->token_count; other++) {
                EXPECT(mask[other] == cl_cursor_allows(cursor, other) && mask[other] == cl_bit(bits, other));
            }
        }
    }
    if (cl_cursor_can_end(cursor)) {
        expect_respelling(t, vocab, ids, length);
    }
    cl_cursor_free(cursor);
}

void walk_randomly(const toy *t, cl_vocab *vocab, uint64_t seed, int walks) {
    for (int i = 0; i < walks; i++) {
        uint8_t choices[40];
        for (size_t at = 0; at < sizeof choices; at++) {
            seed = cl_mix(seed + CL_GOLDEN);
            choices[at] = (uint8_t)(seed % 2 ? seed >> 8 : (seed >> 8) % 10);
        }
        walk(t, vocab, choices, sizeof choices);
    }
}
