/* A draft is a clone of a sequence that reads a smaller model's logits. It has the sequence's noise, checker
 * and grammar, so it mostly draws what the sequence will. Its draws become the sequence's guesses. */
#include "sequence/drafting.h"

/* The log-odds that a drafted token stands rise with the margin by which it won. These two were fitted to
 * SmolLM2-135M drafting for SmolLM2-1.7B, and a sequence's track record corrects them for other pairs. */
#define EVIDENCE_OF_A_TIE (-0.8)
#define EVIDENCE_PER_MARGIN 1.05
#define MOST_EVIDENCE 6.0
/* A reply is expected to go on for as long as it has so far, and for this many more tokens. */
#define LEAST_HORIZON 48

static size_t required_tokens(const cl_sequence *s) {
    return s->guesser.start - s->step.keep;
}

/* Before its first step, the draft model must read all that it lacks. The rest of the reply repays that. */
static bool pays_to_draft(const cl_sequence *s, size_t held) {
    const cl_costs *costs = &s->guesser.costs;
    size_t count = s->shown.ids.count;
    size_t room = cl_sequence_limit(s) - CL_MIN(cl_sequence_limit(s), count + 1);
    size_t horizon = CL_MIN(s->steering.draws + LEAST_HORIZON, room);
    if (!horizon) {
        return false;
    }
    double catching_up = costs->draft_token * (double)(count - CL_MIN(held + 1, count)) / (double)horizon;
    cl_guesser blank = s->guesser;
    cl_guesser_restart(&blank, count);
    cl_plan drafted = cl_plan_drafting(&blank, required_tokens(s));
    double rate_without = cl_plan_guesses(&s->guesser, required_tokens(s)).rate;
    return drafted.length && 1 / drafted.rate + catching_up < 1 / rate_without;
}

cl_sequence *cl_sequence_draft(const cl_sequence *sequence, size_t held) {
    const cl_sequence *s = sequence;
    bool may_draft = cl_sequence_can_guess(s) && s->steering.draws && !s->drafting;
    cl_sequence *draft = may_draft && pays_to_draft(s, held) ? cl_sequence_clone(s) : NULL;
    if (!draft) {
        return NULL;
    }
    draft->drafting =
        cl_duplicate(&draft->journal, &(cl_drafting){s->guesser, required_tokens(s)}, sizeof(cl_drafting));
    if (draft->drafting) {
        cl_guesser_restart(&draft->drafting->guesser, s->guesser.start);
    }
    if (draft->constraint) { /* The layout is the larger model's, and the draft must not teach it its own. */
        draft->constraint->own_layout = *cl_constraint_layout(draft->constraint);
        draft->constraint->shared_layout = NULL;
    }
    draft->chooser.selector.measures = false;
    draft->chooser.finds_margins = true;
    draft->guesses = false;
    draft->batch.ids.count = draft->step.floor = CL_MIN(held, s->guesser.start);
    draft->batch.row_count = 0;
    if (cl_sequence_next_step(draft)) {
        cl_sequence_free(draft);
        return NULL;
    }
    return draft;
}

/* Returns false once the text has been respelled, since one batch cannot hold both spellings. */
static bool note_new_tokens(cl_sequence *draft, size_t drawn_at) {
    cl_guesser *guesser = &draft->drafting->guesser;
    const cl_ids *shown = &draft->shown.ids;
    if (shown->count <= drawn_at ||
        cl_shared_prefix(&draft->batch.ids, shown, draft->step.floor) < drawn_at) {
        return false;
    }
    double evidence = CL_MIN(EVIDENCE_OF_A_TIE + EVIDENCE_PER_MARGIN * draft->chooser.margin, MOST_EVIDENCE);
    for (size_t at = drawn_at; at < shown->count; at++) {
        if (!cl_add_guess(guesser, (cl_guess){shown->ids[at], CL_GUESS_DRAFT, evidence, at == drawn_at})) {
            return false;
        }
    }
    return true;
}

bool cl_draft_goes_on(cl_sequence *draft) {
    const cl_drafting *drafting = draft->drafting;
    const cl_guesser *guesser = &drafting->guesser;
    size_t drawn_at = guesser->start + guesser->count;
    if (!draft->batch.row_count) { /* It has not read a row yet. */
        return true;
    }
    return note_new_tokens(draft, drawn_at) &&
           cl_plan_drafting(guesser, drafting->required).length > guesser->count;
}

cl_status cl_sequence_take_draft(cl_sequence *sequence, const cl_sequence *draft) {
    cl_sequence *s = sequence;
    if (s->journal.status || !cl_sequence_can_guess(s) || !draft->drafting || draft->vocab != s->vocab ||
        draft->drafting->guesser.start != s->guesser.start) {
        return s->journal.status ? s->journal.status : CL_BAD_ARGUMENT;
    }
    s->guesser = draft->drafting->guesser;
    return cl_sequence_place_guesses(s);
}
