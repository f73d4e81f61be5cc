#include "invariants.h"

#include "sequence/sequence.h"
#include "toy_grammar.h"

#define INVARIANT(number, condition) EXPECT((number) && (condition))

tokens tokens_of(const int32_t *ids, size_t count) {
    tokens kept = {.count = count};
    EXPECT(count <= MOST_IDS);
    memcpy(kept.ids, ids, count * sizeof *ids);
    return kept;
}

static bool same(const int32_t *a, const int32_t *b, size_t count) {
    return memcmp(a, b, count * sizeof *a) == 0;
}

bool starts_with(const int32_t *ids, size_t count, const tokens *prefix) {
    return prefix->count <= count && same(ids, prefix->ids, prefix->count);
}

cl_bytes text_of(const cl_vocab *vocab, const int32_t *ids, size_t count, uint8_t *room) {
    return (cl_bytes){room, cl_decode(vocab, ids, count, true, room, MOST_TEXT)};
}

static cl_bytes comparable_text(const cl_vocab *vocab, const cl_ids *run, uint8_t *room) {
    cl_bytes text = text_of(vocab, run->ids, run->count, room);
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        room[size] = room[at];
        size += !vocab->adds_space || room[at] != ' ';
    }
    return (cl_bytes){room, size};
}

static bool have_same_text(const cl_vocab *vocab, const cl_ids *a, const cl_ids *b) {
    uint8_t rooms[2][MOST_TEXT];
    cl_bytes first = comparable_text(vocab, a, rooms[0]);
    cl_bytes second = comparable_text(vocab, b, rooms[1]);
    return first.size == second.size && cl_starts_with(first, second);
}

static void expect_at_all_times(const cl_sequence *s, const history *seen) {
    const cl_transcript *t = &s->transcript;
    const cl_ids *drawn = &s->steering.drawn;
    uint8_t rooms[2][MOST_TEXT];
    cl_bytes prompt = text_of(s->vocab, seen->prompt.ids, seen->prompt.count, rooms[0]);
    INVARIANT(1,
              t->base <= t->start && t->start <= t->ids.count && same(t->ids.ids, seen->prompt.ids, t->base));
    INVARIANT(1, cl_starts_with(text_of(s->vocab, t->ids.ids, t->ids.count, rooms[1]), prompt));
    INVARIANT(1, text_of(s->vocab, t->ids.ids, t->start, rooms[1]).size + t->skip == prompt.size);
    INVARIANT(2, starts_with(drawn->ids, drawn->count, &seen->prompt));
    INVARIANT(2, starts_with(drawn->ids, drawn->count, &seen->drawn));
    INVARIANT(3, t->unchanged <= CL_MIN(seen->ids.count, t->ids.count) &&
                     same(t->ids.ids, seen->ids.ids, t->unchanged));
}

static void expect_of_tail(const cl_transcript *t, const history *seen) {
    INVARIANT(5, t->base <= t->settled && seen->settled <= t->settled && t->settled <= t->ids.count);
    INVARIANT(5, same(t->ids.ids, seen->ids.ids, seen->settled));
    if (t->dangles) {
        return;
    }
    INVARIANT(6, t->ids.count - t->settled <= CL_REACH);
    cl_state state = t->anchor;
    for (size_t at = t->settled; at < t->ids.count; at++) {
        INVARIANT(6, cl_state_push(&t->rules, &state, t->ids.ids[at]));
        INVARIANT(6, cl_ends_at(t, at + 1) == cl_state_can_end(t->rules.vocab, &state));
    }
    for (int32_t token = 0; t->rules.vocab->native && token < t->rules.vocab->size; token += 3) {
        INVARIANT(6,
                  cl_state_allows(&t->rules, &state, token) == cl_state_allows(&t->rules, &t->head, token));
    }
}

static void expect_of_model(const cl_sequence *s, const history *seen) {
    const cl_shown *shown = &s->shown;
    const cl_ids *ids = &s->transcript.ids;
    const cl_batch *batch = &s->batch;
    INVARIANT(7, shown->agreed == cl_shared_prefix(&shown->ids, ids, 0));
    INVARIANT(7, CL_MAX(shown->ids.count, ids->count) - shown->agreed < CL_REACH);
    bool has_row = false;
    for (size_t i = 0; i < batch->row_count; i++) {
        INVARIANT(8, batch->rows[i] < batch->ids.count && (!i || batch->rows[i - 1] < batch->rows[i]));
        has_row |= batch->rows[i] == s->step.row;
    }
    INVARIANT(8, has_row && batch->ids.count < s->max_length);
    INVARIANT(8, s->healing || (s->step.row + 1 == shown->ids.count &&
                                same(batch->ids.ids, shown->ids.ids, shown->ids.count)));
    INVARIANT(9, s->step.floor >= seen->floor && same(batch->ids.ids, seen->batch.ids, seen->floor));
}

static void expect_of_grammar(const cl_sequence *s, const history *seen) {
    const cl_ids *drawn = &s->steering.drawn;
    toy_place place = {.pattern = seen->pattern};
    cl_grammar fresh = toy_byte_grammar(&place);
    for (size_t at = seen->prompt.count; !s->vocab->adds_space && at < drawn->count; at++) {
        cl_bytes piece = cl_piece(s->vocab, drawn->ids[at]);
        fresh.accept(&place, &(cl_continuation){(const char *)piece.data, piece.size, CL_NONE});
    }
    INVARIANT(10,
              s->vocab->adds_space || place.places == ((toy_place *)s->constraint->grammar.state)->places);
}

void expect_invariants(const cl_sequence *sequence, history *seen) {
    const cl_sequence *s = sequence;
    const cl_transcript *t = &s->transcript;
    expect_at_all_times(s, seen);
    if (!s->step.end) {
        INVARIANT(4, have_same_text(s->vocab, &t->ids, &s->steering.drawn));
        INVARIANT(4, have_same_text(s->vocab, &t->ids, &s->shown.ids));
        expect_of_tail(t, seen);
        expect_of_model(s, seen);
    }
    if (!s->step.end && seen->pattern) {
        expect_of_grammar(s, seen);
    }
    seen->drawn = tokens_of(s->steering.drawn.ids, s->steering.drawn.count);
    seen->ids = tokens_of(t->ids.ids, t->ids.count);
    seen->batch = tokens_of(s->batch.ids.ids, s->batch.ids.count);
    seen->settled = t->settled;
    seen->floor = s->step.floor;
}
