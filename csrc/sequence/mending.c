/* Keeps the text that the model chose, and mends the tokens. */
#include "sequence/sequence.h"

#define LONG_WORD 8 /* tokens, after which punctuation ends a word too: some scripts have no spaces */

/* The token's text, less the space that SentencePiece adds. A space that a grammar has read is real. */
static cl_bytes text_drawn(const cl_sequence *s, int32_t token) {
    const cl_transcript *t = &s->transcript;
    bool first = s->context.ids[s->context.count - 1] == t->ids.ids[t->ids.count - 1];
    return cl_text_of(s->vocab, token, t->head.opening && first && !s->grammar);
}

static cl_rules strictly_if_asked(const cl_sequence *s) {
    return (cl_rules){s->vocab, s->transcript.rules.spelling, s->choice_rules.strict};
}

static bool may_follow(const cl_sequence *s, const cl_state *state, int32_t barrier) {
    return cl_has(s->vocab, barrier, CL_ENDS) ? cl_state_can_end(s->vocab, state)
                                              : cl_state_allows(&s->transcript.rules, state, barrier);
}

static bool spelling_is_banned(const cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    bool differs = false;
    for (size_t i = 0; i < s->spelled.count; i++) {
        differs |= t->settled + i >= t->ids.count || t->ids.ids[t->settled + i] != s->spelled.ids[i];
        if (differs && cl_is_banned(s, s->spelled.ids[i])) {
            return true;
        }
    }
    return false;
}

/* Spells the unsettled text and `more` into s->spelled. `state` is left after it. */
static bool spell_with(cl_sequence *s, cl_bytes more, cl_state *state) {
    const cl_transcript *t = &s->transcript;
    *state = t->anchor;
    s->spelled.count = 0;
    if (!cl_load_tail(s) || !cl_add_text(s, more) ||
        !cl_went_well(s, cl_spell(&t->rules, state, cl_text(s), false, &s->spelled))) {
        return false;
    }
    cl_rules rules = strictly_if_asked(s);
    cl_state trial = t->anchor;
    for (size_t i = 0; rules.strict && i < s->spelled.count; i++) {
        if (!cl_state_push(&rules, &trial, s->spelled.ids[i])) {
            return false;
        }
    }
    return true;
}

static void rewrite(cl_sequence *s, int32_t drawn) {
    cl_replace(s, &s->spelled, CL_EVENT_REWRITTEN, drawn);
}

static cl_event_kind why_unspelled(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    if (s->vocab->native) {
        cl_settle(s, 0);
    }
    /* Output that has yet to be canonical still hangs on the prompt's last tokens. */
    bool at_seam = t->settled == t->base || cl_sequence_last_ending(s, t->ids.count) == t->start;
    return at_seam && !t->tail_size ? CL_EVENT_SEAM : t->pinned ? CL_EVENT_REACH : CL_EVENT_UNSPELLABLE;
}

/* Whether the text stops inside a token that more bytes can complete, as <0xC3> does inside "ç". */
static bool awaits_character(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    s->spelled.count = 0;
    return !s->choice_rules.strict && t->ids.count - t->settled < (size_t)2 * CL_REACH &&
           cl_went_well(s, cl_openers(&t->rules, &t->anchor, cl_text(s), 1, true, &s->spelled)) &&
           s->spelled.count;
}

/* Ending generation is the caller's business, so such a token is not added. */
static void add_barrier(cl_sequence *s, int32_t token) {
    if (!cl_has(s->vocab, token, CL_ENDS)) {
        cl_append(s, token);
    }
    cl_settle_all(s);
    s->transcript.pinned = false;
}

static bool place_barrier(cl_sequence *s, int32_t token, cl_event_kind *obstacle) {
    cl_transcript *t = &s->transcript;
    cl_state state;
    if (t->head.character.missing) {
        *obstacle = CL_EVENT_NOT_TEXT;
        return false;
    }
    if (!may_follow(s, &t->head, token)) {
        bool spelled =
            s->policy.mends && spell_with(s, cl_string(""), &state) && may_follow(s, &state, token);
        if (!spelled || spelling_is_banned(s)) {
            *obstacle = spelled ? CL_EVENT_BANNED : why_unspelled(s);
            return false;
        }
        rewrite(s, CL_NONE);
    }
    add_barrier(s, token);
    return true;
}

bool cl_place(cl_sequence *s, int32_t token, cl_event_kind *obstacle) {
    cl_transcript *t = &s->transcript;
    if (cl_is_barrier(s->vocab, token)) {
        return place_barrier(s, token, obstacle);
    }
    cl_bytes text = text_drawn(s, token);
    cl_rules rules = strictly_if_asked(s);
    bool reads_alike = text.size == cl_text_of(s->vocab, token, t->head.opening).size;
    if (!t->dangles && reads_alike && cl_push(s, &rules, token)) {
        return true;
    }
    cl_utf8 character = t->head.character;
    if (!cl_piece(s->vocab, token).size || !cl_utf8_read_all(&character, text)) {
        *obstacle = CL_EVENT_NOT_TEXT;
        return false;
    }
    cl_state state;
    if (s->policy.mends && spell_with(s, text, &state)) {
        if (spelling_is_banned(s)) {
            *obstacle = CL_EVENT_BANNED;
            return false;
        }
        rewrite(s, token);
        return true;
    }
    if (s->policy.mends && character.missing && awaits_character(s)) {
        cl_append(s, token);
        t->dangles = true;
        return true;
    }
    *obstacle = why_unspelled(s);
    return false;
}

void cl_insist(cl_sequence *s, int32_t token, cl_event_kind obstacle) {
    cl_transcript *t = &s->transcript;
    bool ends = cl_has(s->vocab, token, CL_ENDS);
    if (s->status || (ends && !s->grammar)) { /* cutting back will do, but a grammar needs all its text */
        return;
    }
    cl_note(s, obstacle, true, obstacle == CL_EVENT_SEAM ? t->base : t->ids.count, &token, 1);
    if (ends) {
        cl_put(s, &t->endings, t->ids.count - t->base, &(int32_t){true}, 1);
        return;
    }
    cl_state state;
    if (obstacle == CL_EVENT_SEAM && s->policy.mends && !cl_is_barrier(s->vocab, token)) {
        cl_state_force(s->vocab, &t->anchor, CL_NONE); /* the output can still be canonical on its own */
        if (spell_with(s, text_drawn(s, token), &state) && !spelling_is_banned(s)) {
            rewrite(s, CL_NONE);
            return;
        }
    }
    cl_append(s, token);
    cl_settle_all(s);
}

void cl_mend_ending(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    cl_state state;
    if (!s->policy.masks && s->policy.mends && t->ids.count > t->start &&
        !cl_state_can_end(s->vocab, &t->head) && spell_with(s, cl_string(""), &state) &&
        cl_state_can_end(s->vocab, &state) && !spelling_is_banned(s)) {
        rewrite(s, CL_NONE);
    }
}

void cl_respell_context(cl_sequence *s) {
    const cl_ids *ids = &s->transcript.ids;
    if (cl_put(s, &s->context, s->agreed, ids->ids + s->agreed, ids->count - s->agreed)) {
        s->agreed = ids->count;
    }
}

static bool is_punctuation(uint8_t byte) {
    return byte < '0' || (byte > '9' && byte < 'A') || (byte > 'Z' && byte < 'a') ||
           (byte > 'z' && byte < 0x80);
}

static bool word_has_ended(cl_sequence *s) {
    const cl_ids *context = &s->context;
    const cl_ids *ids = &s->transcript.ids;
    int32_t last = context->ids[context->count - 1];
    cl_bytes piece = cl_piece(s->vocab, last);
    if (cl_is_barrier(s->vocab, last) || !piece.size) {
        return true;
    }
    uint8_t final = piece.data[piece.size - 1];
    if (s->grammar && is_punctuation(final) && cl_outlook_is_narrow(cl_constraint_outlook(s->grammar))) {
        return true; /* out of free text */
    }
    /* The next word must have begun in a piece that stands, or the model would lose its place in that one. */
    if (last != ids->ids[ids->count - 1] || cl_is_space(final)) {
        return false;
    }
    int32_t before = context->ids[context->count - 2];
    cl_bytes earlier = cl_is_token(s->vocab, before) ? cl_piece(s->vocab, before) : cl_string("");
    bool is_mark = is_punctuation(final) ||
                   (piece.size == 3 && cl_starts_with(piece, cl_string("\xE3\x80"))) ||
                   (piece.size == 3 && cl_starts_with(piece, cl_string("\xEF\xBC")));
    return cl_is_space(piece.data[0]) || (earlier.size && cl_is_space(earlier.data[earlier.size - 1])) ||
           (is_mark && context->count - s->agreed >= LONG_WORD);
}

void cl_respell_after_word(cl_sequence *s) {
    size_t longer = CL_MAX(s->context.count, s->transcript.ids.count);
    s->agreed = cl_shared_prefix(&s->context, &s->transcript.ids, s->agreed);
    if (s->agreed == longer) {
        return;
    }
    bool must = longer - s->agreed >= CL_REACH || s->context.count >= s->max_length;
    /* If the canonical tokens are merely fewer, the model would have to go back for its row. */
    if (must || (s->agreed < s->transcript.ids.count && (s->policy.masks || word_has_ended(s)))) {
        cl_respell_context(s);
    }
}
