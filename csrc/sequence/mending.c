#include "sequence/mending.h"

typedef enum { RESPELLED, NO_SPELLING, NEEDS_BANNED } attempt;

static cl_bytes text_drawn(const cl_mender *m, int32_t token) {
    return cl_text_of(m->transcript->rules.vocab, token, m->drops_space);
}

static cl_rules rules_of(const cl_mender *m) {
    return (cl_rules){m->transcript->rules.vocab, m->transcript->rules.spelling, m->strict};
}

/* CL_NONE stands for the end of the text. */
static bool may_follow(const cl_transcript *t, const cl_state *state, int32_t barrier) {
    const cl_vocab *vocab = t->rules.vocab;
    return barrier == CL_NONE || cl_has(vocab, barrier, CL_ENDS) ? cl_state_can_end(vocab, state)
                                                                 : cl_state_allows(&t->rules, state, barrier);
}

static bool find_spelling(const cl_mender *m, cl_bytes more, cl_respelling *r) {
    bool found = cl_respell_tail(m->transcript, more, r);
    cl_rules rules = rules_of(m);
    cl_state trial = m->transcript->anchor;
    for (size_t i = 0; found && rules.strict && i < r->ids.count; i++) {
        found = cl_state_push(&rules, &trial, r->ids.ids[i]);
    }
    return found;
}

static attempt adopt(const cl_mender *m, const cl_ids *tokens, int32_t drawn) {
    for (size_t i = cl_count_standing(m->transcript, tokens); i < tokens->count; i++) {
        if (cl_is_banned(m->steering, tokens->ids[i])) {
            return NEEDS_BANNED;
        }
    }
    cl_replace(m->transcript, tokens, CL_EVENT_REWRITTEN, drawn);
    return RESPELLED;
}

/* Respells the tail together with more text. `drawn` is for the report. */
static attempt respell_with(const cl_mender *m, cl_bytes more, int32_t drawn) {
    cl_respelling r = {0};
    attempt result = m->respells && find_spelling(m, more, &r) ? adopt(m, &r.ids, drawn) : NO_SPELLING;
    cl_respelling_free(&r);
    return result;
}

static attempt respell_before(const cl_mender *m, int32_t barrier) {
    cl_respelling r = {0};
    bool found =
        m->respells && find_spelling(m, cl_string(""), &r) && may_follow(m->transcript, &r.state, barrier);
    attempt result = found ? adopt(m, &r.ids, CL_NONE) : NO_SPELLING;
    cl_respelling_free(&r);
    return result;
}

static cl_event_kind why_not(cl_transcript *t, attempt failed) {
    if (failed == NEEDS_BANNED) {
        return CL_EVENT_BANNED;
    }
    if (t->rules.vocab->native) {
        cl_settle(t, 0);
    }
    /* Output that has yet to be canonical still hangs on the prompt's last tokens. */
    bool at_seam = t->settled == t->base || cl_last_ending(t, t->ids.count) == t->start;
    return at_seam && !t->open_size ? CL_EVENT_SEAM : t->pinned ? CL_EVENT_REACH : CL_EVENT_UNSPELLABLE;
}

/* Whether the text would stop inside a token that more bytes can complete, as <0xC3> does inside "ç". */
static bool awaits_character(const cl_mender *m, cl_bytes more) {
    const cl_transcript *t = m->transcript;
    cl_buffer text = {0};
    bool awaits = m->respells && !m->strict && t->ids.count - t->settled < (size_t)2 * CL_REACH &&
                  cl_write_tail(t, &text) && cl_add_text(t->journal, &text, more) &&
                  cl_count_openers(t, cl_contents(&text), 1);
    free(text.data);
    return awaits;
}

static bool place_barrier(const cl_mender *m, int32_t token, cl_event_kind *obstacle) {
    cl_transcript *t = m->transcript;
    if (t->head.character.missing) {
        *obstacle = CL_EVENT_NOT_TEXT;
        return false;
    }
    attempt result = may_follow(t, &t->head, token) ? RESPELLED : respell_before(m, token);
    if (result != RESPELLED) {
        *obstacle = why_not(t, result);
        return false;
    }
    if (!cl_has(t->rules.vocab, token, CL_ENDS)) {
        cl_append(t, token);
    }
    cl_settle_all(t);
    t->pinned = false;
    return true;
}

bool cl_place(const cl_mender *m, int32_t token, cl_event_kind *obstacle) {
    cl_transcript *t = m->transcript;
    cl_rules rules = rules_of(m);
    if (cl_is_barrier(rules.vocab, token)) {
        return place_barrier(m, token, obstacle);
    }
    cl_bytes text = text_drawn(m, token);
    bool reads_alike = text.size == cl_text_of(rules.vocab, token, t->head.opening).size;
    if (!t->dangles && reads_alike && cl_push(t, &rules, token)) {
        return true;
    }
    cl_utf8 character = t->head.character;
    if (!cl_piece(rules.vocab, token).size || !cl_utf8_read_all(&character, text)) {
        *obstacle = CL_EVENT_NOT_TEXT;
        return false;
    }
    attempt result = respell_with(m, text, token);
    if (result == NO_SPELLING && character.missing && awaits_character(m, text)) {
        cl_append(t, token);
        t->dangles = true;
        return true;
    }
    if (result != RESPELLED) {
        *obstacle = why_not(t, result);
    }
    return result == RESPELLED;
}

void cl_insist(const cl_mender *m, int32_t token, cl_event_kind obstacle) {
    cl_transcript *t = m->transcript;
    const cl_vocab *vocab = t->rules.vocab;
    bool ends = cl_has(vocab, token, CL_ENDS);
    if (t->journal->status || (ends && !m->keeps_all)) { /* cutting back will do */
        return;
    }
    cl_note(t->journal, obstacle, true, obstacle == CL_EVENT_SEAM ? t->base : t->ids.count, &token, 1);
    if (ends) {
        cl_permit_ending(t);
        return;
    }
    if (obstacle == CL_EVENT_SEAM && m->respells && !cl_is_barrier(vocab, token)) {
        cl_state_take_as_given(vocab, &t->anchor, CL_NONE); /* the output can still be canonical on its own */
        if (respell_with(m, text_drawn(m, token), CL_NONE) == RESPELLED) {
            return;
        }
    }
    cl_append(t, token);
    cl_settle_all(t);
}

void cl_mend_ending(const cl_mender *m) {
    const cl_transcript *t = m->transcript;
    if (t->ids.count > t->start && !may_follow(t, &t->head, CL_NONE)) {
        respell_before(m, CL_NONE);
    }
}
