#include "sequence/choosing.h"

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

typedef struct {
    cl_chooser *chooser;
    const cl_mender *mender;
    cl_constraint *constraint;
    const cl_row *row;
    cl_transcript *transcript;
    cl_journal *journal;
} turn;

static cl_choice select_permitted(const turn *u, const float *logits, const cl_cursor *cursor) {
    cl_gate gate = cl_constraint_gate(u->constraint, false);
    cl_choice choice = cl_select_row(&u->chooser->selector, cursor, &gate, logits, u->row->rest);
    if (choice.status == CL_NOT_ALLOWED) {
        gate = cl_constraint_gate(u->constraint, true);
        choice = cl_select_row(&u->chooser->selector, cursor, &gate, logits, u->row->rest);
    }
    return choice;
}

/* False if the plain mask should decide. Probabilities that are measured are always those under the mask. */
static bool select_near(const turn *u, const float *logits, cl_choice *choice) {
    cl_selector *selector = &u->chooser->selector;
    if (!u->constraint->grammar.follows_intent || selector->measures) {
        return false;
    }
    cl_gate gate;
    *choice = cl_select_row(selector, NULL, NULL, logits, u->row->rest);
    if (!choice->status) {
        if (!cl_constraint_gate_near(u->constraint, (int32_t)choice->index, &gate)) {
            return false;
        }
        *choice = cl_select_row(selector, NULL, &gate, logits, u->row->rest);
    }
    return choice->status ? choice->status != CL_NOT_ALLOWED : !cl_is_struck(u->row, (int32_t)choice->index);
}

static cl_choice select_from(const turn *u, const cl_cursor *cursor) {
    if (u->journal->status) {
        return (cl_choice){.status = u->journal->status};
    }
    const float *logits = u->row->adjusted ? u->row->adjusted : u->row->logits;
    cl_choice nearby;
    if (u->constraint && !cursor && select_near(u, logits, &nearby)) {
        return nearby;
    }
    return u->constraint ? select_permitted(u, logits, cursor)
                         : cl_select_row(&u->chooser->selector, cursor, NULL, logits, u->row->rest);
}

/* The caller has struck all that the grammar permits. A text that may end does so, and any other fails. */
static cl_choice overrule_caller(const turn *u) {
    const cl_vocab *vocab = u->chooser->rules.vocab;
    cl_choice choice = select_permitted(u, u->row->logits, NULL);
    float *endings = choice.status ? NULL : cl_zeroed(u->journal, (size_t)vocab->size, sizeof *endings);
    if (!endings) {
        return (cl_choice){.status = choice.status == CL_NOT_ALLOWED ? CL_GRAMMAR_FAILED : choice.status};
    }
    for (int32_t token = 0; token < vocab->size; token++) {
        endings[token] = cl_has(vocab, token, CL_ENDS) ? u->row->logits[token] : -INFINITY;
    }
    choice = select_permitted(u, endings, NULL);
    free(endings);
    choice.status =
        choice.status == CL_NOT_ALLOWED || choice.status == CL_BAD_LOGITS ? CL_CONFLICT : choice.status;
    return choice;
}

/* False after a failure. */
static bool draw_freely(const turn *u, cl_choice *choice) {
    *choice = select_from(u, NULL);
    if (u->constraint && choice->status == CL_NOT_ALLOWED) {
        *choice = overrule_caller(u);
    }
    u->chooser->checks++;
    return cl_went_well(u->journal, choice->status);
}

static cl_cursor cursor_at_head(const turn *u) {
    return (cl_cursor){(cl_vocab *)u->chooser->rules.vocab, u->chooser->rules, u->transcript->head};
}

/* False if no token is allowed, or only ones that the caller has struck. */
static bool draw_allowed(const turn *u, cl_choice *choice) {
    cl_cursor cursor = cursor_at_head(u);
    *choice = select_from(u, &cursor);
    u->chooser->checks += choice->checks;
    return cl_was_found(u->journal, choice->status) && !cl_is_struck(u->row, (int32_t)choice->index);
}

static void keep_allowed(const turn *u, const cl_choice *choice) {
    size_t index = u->transcript->ids.count;
    int32_t token = (int32_t)choice->index;
    if (choice->rejected_count) {
        cl_note(u->journal, CL_EVENT_REJECTED, false, index, choice->rejected, choice->rejected_count);
    }
    if (choice->mostly_rejected) {
        cl_note(u->journal, CL_EVENT_MOSTLY_REJECTED, false, index, NULL, 0);
    }
    cl_event_kind obstacle;
    if (!cl_place(u->mender, token, &obstacle)) {
        cl_insist(u->mender, token, obstacle);
    }
}

static cl_choice observe(const turn *u) {
    cl_choice choice;
    if (!draw_freely(u, &choice)) {
        return choice;
    }
    int32_t token = (int32_t)choice.index;
    cl_cursor cursor = cursor_at_head(u);
    if (!cl_may_choose(&cursor, token)) {
        cl_note(u->journal, CL_EVENT_OBSERVED, true, u->transcript->ids.count, &token, 1);
    }
    if (!cl_has(cursor.rules.vocab, token, CL_ENDS)) {
        cl_append(u->transcript, token);
    }
    return choice;
}

/* A grammar's text wins over canonicity, and canonicity over any other text, if there is an alternative. */
static cl_choice keep_text(const turn *u) {
    cl_choice choice;
    cl_event_kind obstacle;
    if (!draw_freely(u, &choice) || cl_place(u->mender, (int32_t)choice.index, &obstacle)) {
        return choice;
    }
    int32_t token = (int32_t)choice.index;
    cl_choice other;
    bool may_yield =
        !u->chooser->policy.insists && (obstacle == CL_EVENT_NOT_TEXT || !u->transcript->dangles);
    if (!may_yield || !draw_allowed(u, &other)) {
        cl_insist(u->mender, token, obstacle);
        return choice;
    }
    if (!other.rejected_count) {
        other.rejected[other.rejected_count++] = token;
    }
    if (obstacle != CL_EVENT_NOT_TEXT) {
        cl_note(u->journal, obstacle, false, u->transcript->ids.count, &token, 1);
    }
    keep_allowed(u, &other);
    return other;
}

static cl_choice draw(const turn *u) {
    const cl_policy *policy = &u->chooser->policy;
    const cl_steering *steering = u->mender->steering;
    const cl_transcript *t = u->transcript;
    if (policy->judges) {
        return observe(u);
    }
    /* A bias towards "No" means that text, even if the prompt ends in a space that has to join it. */
    bool steered_at_seam = u->row->adjusted && t->open_size && steering->drawn.count == t->prompt_count;
    /* A processor that wants certain text may leave only a way out, such as ending, among the allowed. */
    bool follows_text = steering->constrains && policy->mends;
    cl_choice choice;
    if (policy->masks && !steered_at_seam && !t->dangles && draw_allowed(u, &choice) &&
        !(follows_text && choice.mostly_rejected)) {
        keep_allowed(u, &choice);
        return choice;
    }
    return keep_text(u);
}

/* The rival is what the same noise draws without the winner. */
static double margin_of(const turn *u, int32_t winner) {
    const float *logits = u->row->adjusted ? u->row->adjusted : u->row->logits;
    cl_selector *selector = &u->chooser->selector;
    float *others = cl_duplicate(u->journal, logits, (size_t)selector->vocabulary_size * sizeof *logits);
    if (!others) {
        return 0;
    }
    others[winner] = -INFINITY;
    cl_gate gate = u->constraint ? cl_constraint_gate(u->constraint, false) : (cl_gate){0};
    cl_choice rival = cl_select_row(selector, NULL, u->constraint ? &gate : NULL, others, NULL);
    free(others);
    return rival.status ? INFINITY : cl_lead(selector, logits, winner, (int32_t)rival.index);
}

cl_choice cl_choose(cl_chooser *chooser, const cl_mender *mender, cl_constraint *constraint,
                    const cl_row *row) {
    cl_journal *journal = mender->transcript->journal;
    turn u = {chooser, mender, constraint, row, mender->transcript, journal};
    cl_choice choice = draw(&u);
    if (!journal->status && chooser->finds_margins) {
        chooser->margin = margin_of(&u, (int32_t)choice.index);
    }
    if (!journal->status) {
        cl_selector_learn(&chooser->selector, &choice);
        chooser->selector.step++;
    }
    return choice;
}
