/* One draw, and what each mode does about a token that is not allowed. */
#include "sequence/sequence.h"

cl_policy cl_policy_of(cl_mode mode, bool has_grammar) {
    static const cl_policy policies[] = {
        [CL_MODE_SAMPLE] = {.masks = true, .mends = true},
        [CL_MODE_REWRITE] = {.mends = true},
        [CL_MODE_OBSERVE] = {.judges = true},
        [CL_MODE_MASK] = {.masks = true},
    };
    /* Masking under a grammar leads to dead ends, or pushes the model off the value that it was spelling. */
    return has_grammar && policies[mode].mends ? (cl_policy){.mends = true, .insists = true} : policies[mode];
}

static cl_choice select_permitted(cl_sequence *s, const float *logits, const cl_cursor *cursor) {
    cl_gate gate = cl_constraint_gate(s->grammar, false);
    cl_choice choice = cl_select_row(&s->selector, cursor, &gate, logits);
    if (choice.status == CL_NOT_ALLOWED) {
        gate = cl_constraint_gate(s->grammar, true);
        choice = cl_select_row(&s->selector, cursor, &gate, logits);
    }
    choice.status = s->grammar->status ? s->grammar->status : choice.status;
    return choice;
}

static cl_choice select_from(cl_sequence *s, const cl_row *row, const cl_cursor *cursor) {
    if (row->leading) {
        return cl_select_leading(&s->selector, cursor, row->leading);
    }
    const float *logits = row->adjusted ? row->adjusted : row->logits;
    return s->grammar ? select_permitted(s, logits, cursor)
                      : cl_select_row(&s->selector, cursor, NULL, logits);
}

/* The caller has struck all that the grammar permits. A text that may end does so, and any other fails. */
static cl_choice overrule_caller(cl_sequence *s, const cl_row *row) {
    cl_choice choice = select_permitted(s, row->logits, NULL);
    if (choice.status) {
        choice.status = choice.status == CL_NOT_ALLOWED ? CL_GRAMMAR_FAILED : choice.status;
        return choice;
    }
    float *endings = malloc((size_t)s->vocab->size * sizeof *endings);
    if (!endings) {
        return (cl_choice){.status = CL_OUT_OF_MEMORY};
    }
    for (int32_t token = 0; token < s->vocab->size; token++) {
        endings[token] = cl_has(s->vocab, token, CL_ENDS) ? row->logits[token] : -INFINITY;
    }
    choice = select_permitted(s, endings, NULL);
    free(endings);
    choice.status =
        choice.status == CL_NOT_ALLOWED || choice.status == CL_BAD_LOGITS ? CL_CONFLICT : choice.status;
    return choice;
}

static cl_choice draw_freely(cl_sequence *s, const cl_row *row) {
    cl_choice choice = select_from(s, row, NULL);
    if (s->grammar && choice.status == CL_NOT_ALLOWED) {
        choice = overrule_caller(s, row);
    }
    s->status = s->status ? s->status : choice.status;
    s->step.checks++;
    return choice;
}

static cl_cursor cursor_at_head(const cl_sequence *s) {
    return (cl_cursor){s->vocab, s->choice_rules, s->transcript.head};
}

/* False if no token is allowed, or only ones that the caller has struck. */
static bool draw_allowed(cl_sequence *s, const cl_row *row, cl_choice *choice) {
    cl_cursor cursor = cursor_at_head(s);
    *choice = select_from(s, row, &cursor);
    s->step.checks += choice->checks;
    s->status = s->status || choice->status == CL_NOT_ALLOWED ? s->status : choice->status;
    return !choice->status && !cl_is_struck(row, (int32_t)choice->index);
}

static void keep_allowed(cl_sequence *s, const cl_choice *choice) {
    size_t index = s->transcript.ids.count;
    int32_t token = (int32_t)choice->index;
    if (choice->rejected_count) {
        cl_note(s, CL_EVENT_REJECTED, false, index, choice->rejected, choice->rejected_count);
    }
    if (choice->mostly_rejected) {
        cl_note(s, CL_EVENT_MOSTLY_REJECTED, false, index, NULL, 0);
    }
    cl_event_kind obstacle;
    if (!cl_place(s, token, &obstacle)) {
        cl_insist(s, token, obstacle);
    }
}

static cl_choice observe(cl_sequence *s, const cl_row *row) {
    cl_choice choice = draw_freely(s, row);
    int32_t token = (int32_t)choice.index;
    cl_cursor cursor = cursor_at_head(s);
    if (!s->status && !cl_may_choose(&cursor, token)) {
        cl_note(s, CL_EVENT_OBSERVED, true, s->transcript.ids.count, &token, 1);
    }
    if (!s->status && !cl_has(s->vocab, token, CL_ENDS)) {
        cl_append(s, token);
    }
    return choice;
}

/* A grammar's text wins over canonicity, and canonicity over any other text, if there is an alternative. */
static cl_choice keep_text(cl_sequence *s, const cl_row *row) {
    cl_choice choice = draw_freely(s, row);
    int32_t token = (int32_t)choice.index;
    cl_event_kind obstacle;
    if (s->status || cl_place(s, token, &obstacle)) {
        return choice;
    }
    cl_choice other;
    bool may_yield = !s->policy.insists && (obstacle == CL_EVENT_NOT_TEXT || !s->transcript.dangles);
    if (!may_yield || !draw_allowed(s, row, &other)) {
        cl_insist(s, token, obstacle);
        return choice;
    }
    if (!other.rejected_count) {
        other.rejected[other.rejected_count++] = token;
    }
    if (obstacle != CL_EVENT_NOT_TEXT) {
        cl_note(s, obstacle, false, s->transcript.ids.count, &token, 1);
    }
    keep_allowed(s, &other);
    return other;
}

static cl_choice draw(cl_sequence *s, const cl_row *row) {
    if (s->policy.judges) {
        return observe(s, row);
    }
    /* A bias towards "No" means that text, even if the prompt ends in a space that has to join it. */
    bool steered_at_seam =
        row->adjusted && s->transcript.tail_size && s->drawn.count == s->transcript.prompt_count;
    cl_choice choice;
    /* A processor that wants certain text may leave only a way out, such as ending, among the allowed. */
    bool follows_text = s->steering.constrains && s->policy.mends;
    if (s->policy.masks && !steered_at_seam && !s->transcript.dangles && draw_allowed(s, row, &choice) &&
        !(follows_text && choice.mostly_rejected)) {
        keep_allowed(s, &choice);
        return choice;
    }
    return keep_text(s, row);
}

int32_t cl_choose(cl_sequence *s, const cl_row *row) {
    cl_choice choice = draw(s, row);
    if (s->status) {
        return CL_NONE;
    }
    int32_t token = (int32_t)choice.index;
    cl_selector *selector = &s->selector;
    selector->mu -= selector->params.mirostat_eta * (choice.surprise - selector->params.mirostat_tau);
    selector->step++;
    cl_bytes piece = cl_piece(s->vocab, token);
    if (piece.size && cl_is_space(piece.data[0])) {
        s->steering.word_draw = s->draws;
    }
    s->draws++;
    s->step.logprob = choice.logprob;
    s->step.model_logprob = choice.model_logprob;
    s->step.log_z = choice.log_z;
    cl_put(s, &s->drawn, s->drawn.count, &token, 1);
    if (cl_has(s->vocab, token, CL_ENDS)) {
        return token;
    }
    if (s->grammar && !s->status) {
        s->status = cl_constraint_accept(s->grammar, token, piece);
    }
    if (cl_put(s, &s->context, s->context.count, &token, 1)) {
        cl_respell_after_word(s);
        cl_settle_out_of_reach(s);
    }
    return token;
}
