/* Making, copying and freeing a sequence. */
#include "sequence/drafting.h"

#define CROWD 8 /* sequences */
#define USUAL_COST_PER_TOKEN 0.3F

cl_sequence_params cl_sequence_defaults(void) {
    return (cl_sequence_params){.sampling = cl_sampler_defaults(),
                                .mode = CL_MODE_REWRITE,
                                .heals = true,
                                .forces = true,
                                .guesses = true,
                                .costs = cl_costs_linear(USUAL_COST_PER_TOKEN)};
}

static cl_chooser chooser_for(const cl_vocab *vocab, const cl_sequence_params *params,
                              const cl_selector *selector, bool has_grammar) {
    cl_chooser chooser = {cl_policy_of(params->mode, has_grammar),
                          cl_rules_from(vocab, params->sampling.flags), *selector, .checks = 0};
    chooser.rules.strict &= !has_grammar; /* it may demand a split character, which that rule cannot write */
    chooser.selector.watches_mass = true;
    chooser.selector.measures = params->measures;
    return chooser;
}

static void open_runs(cl_sequence *s, const int32_t *prompt, size_t count, const cl_sequence_params *params) {
    cl_journal *journal = &s->journal;
    const cl_policy *policy = &s->chooser.policy;
    s->steering = (cl_steering){.journal = journal, .vocab = s->vocab};
    cl_put(journal, &s->steering.drawn, 0, prompt, count);
    for (size_t i = 0; i < params->banned_count; i++) {
        cl_ban(&s->steering, params->banned[i], UINT32_MAX);
    }

    bool heals = params->heals && policy->mends && params->fixed < count;
    size_t from = heals ? CL_MAX(params->fixed, count - CL_MIN(count, CL_REACH + 1)) : count;
    s->transcript.journal = journal;
    s->transcript.rules =
        (cl_rules){s->vocab, policy->judges ? s->chooser.rules.spelling : CL_SPELL_ANY, false};
    cl_transcript_open(&s->transcript, prompt, count, from, params->cursor,
                       s->vocab->native || !s->constraint);

    cl_put(journal, &s->shown.ids, 0, prompt, count);
    s->shown.agreed = count;
    s->batch.journal = journal;
    cl_copier_open(&s->copier, &s->transcript, params->prediction, params->prediction_count);
}

static bool opens_with_free_text(const cl_sequence *s) {
    cl_constraint *c = s->constraint;
    if (!c || !c->grammar.follows_intent || !c->grammar.look || !s->vocab->native) {
        return false;
    }
    const cl_outlook *outlook = cl_constraint_outlook(c);
    return !outlook->forced_size && !memchr(outlook->next, false, sizeof outlook->next);
}

cl_status cl_sequence_make(cl_vocab *vocab, const int32_t *prompt, size_t count,
                           const cl_sequence_params *params, const cl_selector *selector,
                           const cl_grammar *grammar, cl_sequence **made) {
    cl_sequence *s = *made = cl_allocate(1, sizeof *s);
    if (!s) {
        return CL_OUT_OF_MEMORY;
    }
    s->vocab = cl_vocab_retain(vocab);
    s->chooser = chooser_for(vocab, params, selector, grammar);
    s->max_tokens = params->max_tokens ? CL_MIN(params->max_tokens, INT32_MAX / 4) : INT32_MAX / 4;
    s->max_length = params->max_length ? params->max_length : SIZE_MAX;
    s->forces = params->forces && s->chooser.policy.insists;
    s->guesses = params->guesses && s->chooser.policy.mends;
    s->guesser = (cl_guesser){.costs = params->costs, .sharers = params->crowded ? CROWD : 1};
    s->step.end_token = CL_NONE;
    if (grammar) {
        s->constraint =
            cl_constraint_new(&s->journal, vocab, grammar, !s->chooser.policy.judges, params->layout);
    }
    open_runs(s, prompt, count, params);
    /* Any other grammar chooses the first text, which is then mended. */
    if ((!grammar || opens_with_free_text(s)) && count < s->max_length) {
        s->healing = cl_healing_new(&s->transcript, s->chooser.rules.spelling, s->max_length);
    }
    cl_status status = cl_sequence_next_step(s);
    if (status) {
        cl_sequence_free(s);
        *made = NULL;
    }
    return status;
}

cl_sequence *cl_sequence_clone(const cl_sequence *sequence) {
    cl_sequence *s = malloc(sizeof *s);
    if (!s) {
        return NULL;
    }
    cl_journal *journal = &s->journal;
    *s = *sequence;
    cl_vocab_retain(s->vocab);
    s->journal = cl_journal_copy(&sequence->journal);
    s->chooser.selector.work = (cl_workspace){0};
    s->steering = cl_steering_copy(&sequence->steering, journal);
    s->transcript = cl_transcript_copy(&sequence->transcript, journal);
    s->shown.ids = cl_ids_copy(journal, &sequence->shown.ids);
    s->batch.journal = journal;
    s->batch.ids = cl_ids_copy(journal, &sequence->batch.ids);
    s->copier.prediction = cl_ids_copy(journal, &sequence->copier.prediction);
    s->drafting = cl_duplicate(journal, sequence->drafting, sizeof *s->drafting);
    s->healing = cl_healing_copy(sequence->healing, journal);
    s->constraint = cl_constraint_copy(sequence->constraint, journal);
    if (cl_sequence_publish(s)) {
        cl_sequence_free(s);
        return NULL;
    }
    journal->status = sequence->journal.status;
    return s;
}

void cl_sequence_free(cl_sequence *sequence) {
    if (!sequence) {
        return;
    }
    free(sequence->journal.events);
    cl_workspace_free(&sequence->chooser.selector.work);
    cl_steering_free(&sequence->steering);
    cl_transcript_free(&sequence->transcript);
    free(sequence->shown.ids.ids);
    free(sequence->batch.ids.ids);
    free(sequence->copier.prediction.ids);
    free(sequence->drafting);
    cl_healing_free(sequence->healing);
    cl_constraint_free(sequence->constraint);
    cl_vocab_free(sequence->vocab);
    free(sequence);
}
