/* The canonical tokens of prompt plus output, and the checker's place in them. */
#include "sequence/sequence.h"

/* False if the token had to be taken as given. */
static bool advance(const cl_rules *rules, cl_state *state, int32_t token) {
    bool allowed = cl_state_push(rules, state, token);
    if (!allowed) {
        cl_state_force(rules->vocab, state, token);
    }
    return allowed;
}

cl_bytes cl_text_at(const cl_sequence *s, const cl_ids *ids, size_t at) {
    int32_t before = ids->ids[at - 1];
    return cl_text_of(s->vocab, ids->ids[at],
                      cl_is_token(s->vocab, before) && cl_has(s->vocab, before, CL_SPECIAL));
}

bool cl_load_tail(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    s->text.size = 0;
    for (size_t at = t->settled; at < t->ids.count; at++) {
        cl_add_text(s, at == t->settled ? cl_text_of(s->vocab, t->ids.ids[at], t->anchor.opening)
                                        : cl_text_at(s, &t->ids, at));
    }
    return cl_add_text(s, cl_string(""));
}

static void record_ending(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    cl_put(s, &t->endings, t->ids.count - t->base, &(int32_t){cl_state_can_end(s->vocab, &t->head)}, 1);
}

/* After `head` has moved past the token. */
static void record(cl_sequence *s, int32_t token) {
    cl_transcript *t = &s->transcript;
    size_t index = t->ids.count;
    cl_put(s, &t->ids, index, &token, 1);
    record_ending(s);
    if (t->head.spelled) {
        cl_note(s, CL_EVENT_SPELLED_SPECIAL, true, index, NULL, 0);
    }
    if (t->head.unverified) {
        cl_note(s, CL_EVENT_UNVERIFIED, true, index, NULL, 0);
    }
}

bool cl_push(cl_sequence *s, const cl_rules *rules, int32_t token) {
    bool allowed = cl_state_push(rules, &s->transcript.head, token);
    if (allowed) {
        record(s, token);
    }
    return allowed;
}

void cl_append(cl_sequence *s, int32_t token) {
    advance(&s->transcript.rules, &s->transcript.head, token);
    record(s, token);
}

static void locate_output(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    t->start = t->base;
    t->skip = t->tail_size;
    while (t->skip && t->start < t->ids.count && cl_text_at(s, &t->ids, t->start).size <= t->skip) {
        t->skip -= cl_text_at(s, &t->ids, t->start++).size;
    }
}

size_t cl_replace(cl_sequence *s, const cl_ids *tokens, cl_event_kind kind, int32_t drawn) {
    cl_transcript *t = &s->transcript;
    size_t same = 0;
    t->head = t->anchor;
    while (same < tokens->count && t->settled + same < t->ids.count &&
           t->ids.ids[t->settled + same] == tokens->ids[same]) {
        advance(&t->rules, &t->head, tokens->ids[same++]);
    }
    size_t index = t->settled + same;
    size_t kept = 0;
    for (size_t i = 0; i < s->event_count; i++) { /* the new tokens say so again, if it is still true */
        if (s->events[i].index < index || s->events[i].kind != CL_EVENT_SPELLED_SPECIAL) {
            s->events[kept++] = s->events[i];
        }
    }
    s->event_count = kept;
    cl_put(s, &t->ids, t->ids.count, &drawn, drawn != CL_NONE);
    if (index < t->ids.count) {
        cl_note(s, kind, false, index, t->ids.ids + index, t->ids.count - index);
    }
    t->ids.count = index;
    t->dangles = false;
    s->agreed = CL_MIN(s->agreed, index);
    s->step.unchanged = CL_MIN(s->step.unchanged, index);
    for (size_t i = same; i < tokens->count; i++) {
        cl_append(s, tokens->ids[i]);
    }
    locate_output(s);
    return index;
}

static void settle_one(cl_transcript *t, bool pinned) {
    advance(&t->rules, &t->anchor, t->ids.ids[t->settled++]);
    t->pinned = pinned;
}

static bool has_one_opener(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    s->spelled.count = 0;
    return cl_load_tail(s) && s->text.size &&
           cl_went_well(s, cl_openers(&t->rules, &t->anchor, cl_text(s), 2, true, &s->spelled)) &&
           s->spelled.count < 2;
}

void cl_settle(cl_sequence *s, size_t spared) {
    cl_transcript *t = &s->transcript;
    while (!t->dangles && t->settled + spared < t->ids.count && has_one_opener(s)) {
        settle_one(t, false);
    }
}

void cl_settle_out_of_reach(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    while (!t->dangles && t->ids.count - t->settled > CL_REACH) {
        settle_one(t, true);
    }
}

void cl_settle_all(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    t->pinned = t->pinned || t->settled < t->ids.count;
    t->settled = t->ids.count;
    t->anchor = t->head;
    t->dangles = false;
}

/* Checks the prompt, and leaves `anchor` before the tokens from `from` on that follow the last barrier. */
static void check_prompt(cl_sequence *s, size_t from) {
    cl_transcript *t = &s->transcript;
    cl_cursor cursor = {.owned = s->vocab, .rules = cl_rules_from(s->vocab, 0)};
    cl_state_start(s->vocab, &cursor.state);
    size_t given = cl_cursor_feed(&cursor, t->ids.ids, from);
    t->settled = from;
    t->anchor = cursor.state;
    for (size_t at = from; at < t->ids.count; at++) {
        given = advance(&cursor.rules, &cursor.state, t->ids.ids[at]) ? given : at + 1;
        if (given == at + 1 || cl_is_barrier(s->vocab, t->ids.ids[at])) {
            t->settled = at + 1;
            t->anchor = cursor.state;
        }
    }
    t->head = cursor.state;
    if (given) {
        cl_note(s, CL_EVENT_NONCANONICAL_PROMPT, false, given - 1, &t->ids.ids[given - 1], 1);
    }
}

void cl_transcript_open(cl_sequence *s, const int32_t *prompt, size_t count,
                        const cl_sequence_params *params) {
    cl_transcript *t = &s->transcript;
    if (!cl_put(s, &t->ids, 0, prompt, count)) {
        return;
    }
    t->prompt_count = t->settled = t->start = count;
    bool heals = params->heals && s->policy.mends && params->fixed < count;
    size_t from = heals ? CL_MAX(params->fixed, count - CL_MIN(count, CL_REACH + 1)) : count;
    if (params->cursor) {
        t->head = t->anchor = params->cursor->state;
    } else {
        check_prompt(s, from);
    }
    if (t->settled == from && from < count) { /* it stays, since the model needs a token to predict from */
        if (!has_one_opener(s)) {
            cl_note(s, CL_EVENT_REACH, false, from, NULL, 0);
        }
        settle_one(t, false);
    }
    if (s->vocab->native || !s->grammar) {
        cl_settle(s, 0);
    }
    t->base = t->settled;
    cl_load_tail(s);
    t->tail_size = s->text.size;
    t->ids.count = t->base;
    t->head = t->anchor;
    record_ending(s);
    for (size_t at = t->base; at < count; at++) {
        cl_append(s, prompt[at]);
    }
}

size_t cl_sequence_last_ending(const cl_sequence *sequence, size_t most) {
    const cl_transcript *t = &sequence->transcript;
    size_t length = sequence->status ? 0 : CL_MIN(most, t->ids.count);
    while (length > t->start && !sequence->policy.judges && !t->endings.ids[length - t->base]) {
        length--;
    }
    return CL_MAX(length, t->start);
}
