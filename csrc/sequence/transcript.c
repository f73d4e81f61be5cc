#include "sequence/transcript.h"

/* False if the token had to be taken as given. */
static bool advance(const cl_rules *rules, cl_state *state, int32_t token) {
    bool allowed = cl_state_push(rules, state, token);
    if (!allowed) {
        cl_state_take_as_given(rules->vocab, state, token);
    }
    return allowed;
}

/* ---- Reading ---- */

static cl_bytes text_after(const cl_vocab *vocab, int32_t before, int32_t token) {
    return cl_text_of(vocab, token, cl_is_token(vocab, before) && cl_has(vocab, before, CL_SPECIAL));
}

cl_bytes cl_tail_text_at(const cl_transcript *t, const cl_ids *tokens, size_t at) {
    return at ? text_after(t->rules.vocab, tokens->ids[at - 1], tokens->ids[at])
              : cl_text_of(t->rules.vocab, tokens->ids[0], t->anchor.opening);
}

static cl_ids tail_of(const cl_transcript *t) {
    return (cl_ids){t->ids.ids + t->settled, t->ids.count - t->settled, 0};
}

bool cl_write_tail(const cl_transcript *t, cl_buffer *text) {
    cl_ids tail = tail_of(t);
    for (size_t at = 0; at < tail.count; at++) {
        cl_add_text(t->journal, text, cl_tail_text_at(t, &tail, at));
    }
    return cl_add_text(t->journal, text, cl_string(""));
}

bool cl_respell_tail(const cl_transcript *t, cl_bytes more, cl_respelling *result) {
    *result = (cl_respelling){.state = t->anchor};
    cl_write_tail(t, &result->text);
    result->known = result->text.size;
    return cl_add_text(t->journal, &result->text, more) &&
           cl_was_found(t->journal,
                        cl_spell(&t->rules, &result->state, cl_contents(&result->text), false, &result->ids));
}

void cl_respelling_free(cl_respelling *respelling) {
    free(respelling->text.data);
    free(respelling->ids.ids);
}

size_t cl_count_openers(const cl_transcript *t, cl_bytes text, size_t most) {
    cl_ids openers = {0};
    bool found = cl_was_found(t->journal, cl_openers(&t->rules, &t->anchor, text, most, true, &openers));
    free(openers.ids);
    return found ? openers.count : 0;
}

size_t cl_count_standing(const cl_transcript *t, const cl_ids *tokens) {
    cl_ids tail = tail_of(t);
    return cl_shared_prefix(&tail, tokens, 0);
}

bool cl_ends_at(const cl_transcript *t, size_t length) {
    return t->endings.ids[length - t->base];
}

size_t cl_last_ending(const cl_transcript *t, size_t most) {
    size_t length = t->journal->status ? 0 : CL_MIN(most, t->ids.count);
    while (length > t->start && !cl_ends_at(t, length)) {
        length--;
    }
    return CL_MAX(length, t->start);
}

/* ---- Changing ---- */

static void record_ending(cl_transcript *t, bool may_end) {
    cl_put(t->journal, &t->endings, t->ids.count - t->base, &(int32_t){may_end}, 1);
}

/* After `head` has moved past the token. */
static void record(cl_transcript *t, int32_t token) {
    size_t index = t->ids.count;
    cl_add(t->journal, &t->ids, token);
    record_ending(t, cl_state_can_end(t->rules.vocab, &t->head));
    if (t->head.spelled) {
        cl_note(t->journal, CL_EVENT_SPELLED_SPECIAL, true, index, NULL, 0);
    }
    if (t->head.unverified) {
        cl_note(t->journal, CL_EVENT_UNVERIFIED, true, index, NULL, 0);
    }
}

bool cl_push(cl_transcript *t, const cl_rules *rules, int32_t token) {
    bool allowed = cl_state_push(rules, &t->head, token);
    if (allowed) {
        record(t, token);
    }
    return allowed;
}

void cl_append(cl_transcript *t, int32_t token) {
    advance(&t->rules, &t->head, token);
    record(t, token);
}

static void locate_output(cl_transcript *t) {
    t->skip = t->open_size;
    for (t->start = t->base; t->skip && t->start < t->ids.count; t->start++) {
        size_t size = text_after(t->rules.vocab, t->ids.ids[t->start - 1], t->ids.ids[t->start]).size;
        if (size > t->skip) {
            break;
        }
        t->skip -= size;
    }
}

void cl_replace(cl_transcript *t, const cl_ids *tokens, cl_event_kind kind, int32_t drawn) {
    size_t standing = cl_count_standing(t, tokens);
    size_t index = t->settled + standing;
    t->head = t->anchor;
    for (size_t i = 0; i < standing; i++) {
        advance(&t->rules, &t->head, tokens->ids[i]);
    }
    cl_retract(t->journal, CL_EVENT_SPELLED_SPECIAL, index); /* the new tokens say so again, if it is true */
    cl_put(t->journal, &t->ids, t->ids.count, &drawn, drawn != CL_NONE);
    if (index < t->ids.count) {
        cl_note(t->journal, kind, false, index, t->ids.ids + index, t->ids.count - index);
    }
    t->ids.count = index;
    t->dangles = false;
    t->unchanged = CL_MIN(t->unchanged, index);
    for (size_t i = standing; i < tokens->count; i++) {
        cl_append(t, tokens->ids[i]);
    }
    locate_output(t);
}

void cl_permit_ending(cl_transcript *t) {
    record_ending(t, true);
}

void cl_close(cl_transcript *t, size_t length, const int32_t *prompt) {
    bool is_empty = length <= t->start;
    t->unchanged = CL_MIN(t->unchanged, is_empty ? t->base : length);
    t->ids.count = length;
    if (is_empty) {
        cl_put(t->journal, &t->ids, 0, prompt, t->prompt_count);
        t->start = t->prompt_count;
        t->skip = 0;
    }
    t->settled = t->ids.count;
}

/* ---- Settling ---- */

static void settle_one(cl_transcript *t, bool pinned) {
    advance(&t->rules, &t->anchor, t->ids.ids[t->settled++]);
    t->pinned = pinned;
}

static bool tail_has_one_opener(const cl_transcript *t) {
    cl_buffer text = {0};
    bool has_one = cl_write_tail(t, &text) && text.size && cl_count_openers(t, cl_contents(&text), 2) < 2;
    free(text.data);
    return has_one && !t->journal->status;
}

void cl_settle(cl_transcript *t, size_t spared) {
    while (!t->dangles && t->settled + spared < t->ids.count && tail_has_one_opener(t)) {
        settle_one(t, false);
    }
}

void cl_settle_out_of_reach(cl_transcript *t) {
    while (!t->dangles && t->ids.count - t->settled > CL_REACH) {
        settle_one(t, true);
    }
}

void cl_settle_all(cl_transcript *t) {
    t->pinned = t->pinned || t->settled < t->ids.count;
    t->settled = t->ids.count;
    t->anchor = t->head;
    t->dangles = false;
}

/* ---- Opening ---- */

/* Checks the prompt, and leaves `anchor` before the tokens from `from` on that follow the last barrier. */
static void check_prompt(cl_transcript *t, size_t from) {
    const cl_vocab *vocab = t->rules.vocab;
    cl_cursor cursor = {.owned = (cl_vocab *)vocab, .rules = cl_rules_from(vocab, 0)};
    cl_state_start(vocab, &cursor.state);
    size_t given = cl_cursor_feed(&cursor, t->ids.ids, from);
    t->settled = from;
    t->anchor = cursor.state;
    for (size_t at = from; at < t->ids.count; at++) {
        given = advance(&cursor.rules, &cursor.state, t->ids.ids[at]) ? given : at + 1;
        if (given == at + 1 || cl_is_barrier(vocab, t->ids.ids[at])) {
            t->settled = at + 1;
            t->anchor = cursor.state;
        }
    }
    if (given) {
        cl_note(t->journal, CL_EVENT_NONCANONICAL_PROMPT, false, given - 1, &t->ids.ids[given - 1], 1);
    }
}

void cl_transcript_open(cl_transcript *t, const int32_t *prompt, size_t count, size_t from,
                        const cl_cursor *cursor, bool settles) {
    if (!cl_put(t->journal, &t->ids, 0, prompt, count)) {
        return;
    }
    t->prompt_count = t->settled = t->start = count;
    if (cursor) {
        t->anchor = cursor->state;
    } else {
        check_prompt(t, from);
    }
    if (t->settled == from && from < count) { /* it stays, since the model needs a token to predict from */
        if (!tail_has_one_opener(t)) {
            cl_note(t->journal, CL_EVENT_REACH, false, from, NULL, 0);
        }
        settle_one(t, false);
    }
    if (settles) {
        cl_settle(t, 0);
    }
    cl_buffer open = {0};
    cl_write_tail(t, &open);
    free(open.data);
    t->open_size = open.size;
    t->ids.count = t->base = t->settled;
    t->head = t->anchor;
    record_ending(t, cl_state_can_end(t->rules.vocab, &t->head));
    for (size_t at = t->base; at < count; at++) {
        cl_append(t, prompt[at]);
    }
}

cl_transcript cl_transcript_copy(const cl_transcript *original, cl_journal *journal) {
    cl_transcript copy = *original;
    copy.journal = journal;
    copy.ids = cl_ids_copy(journal, &original->ids);
    copy.endings = cl_ids_copy(journal, &original->endings);
    return copy;
}

void cl_transcript_free(cl_transcript *t) {
    free(t->ids.ids);
    free(t->endings.ids);
}
