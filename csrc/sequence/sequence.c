/* From one step to the next: reading a row, ending, and deciding which row is wanted. */
#include "sequence/sequence.h"

#include "sequence/drafting.h"
#include "sequence/foreseeing.h"

#define SPARE_DRAWS 8

size_t cl_sequence_limit(const cl_sequence *s) {
    return CL_MIN(s->max_length, s->transcript.start + s->max_tokens);
}

static cl_mender mender_of(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    bool is_first = cl_last(&s->shown.ids) == cl_last(&t->ids);
    /* A grammar that goes by tokens reads the added space, which thereby becomes text. */
    bool reads_space = s->constraint && (!s->constraint->grammar.follows_intent || s->chooser.policy.judges);
    return (cl_mender){t,
                       &s->steering,
                       .respells = s->chooser.policy.mends,
                       .strict = s->chooser.rules.strict,
                       .drops_space = t->head.opening && is_first && !reads_space,
                       .keeps_all = s->constraint};
}

static cl_forcer forcer_of(cl_sequence *s) {
    return (cl_forcer){s->constraint, &s->transcript, &s->steering, cl_sequence_limit(s)};
}

/* ---- Ending ---- */

size_t cl_sequence_last_ending(const cl_sequence *sequence, size_t most) {
    const cl_transcript *t = &sequence->transcript;
    return sequence->chooser.policy.judges ? CL_MAX(CL_MIN(most, t->ids.count), t->start)
                                           : cl_last_ending(t, most);
}

static void end_at(cl_sequence *s, size_t length, bool exactly, cl_end end) {
    cl_transcript *t = &s->transcript;
    if (s->journal.status) {
        return;
    }
    length = exactly ? CL_MIN(length, t->ids.count) : cl_sequence_last_ending(s, length);
    if (!exactly && length < t->ids.count) {
        cl_note(&s->journal, CL_EVENT_CUT_BACK, false, length, t->ids.ids + length, t->ids.count - length);
    }
    if (s->chooser.policy.judges && length > t->start && !cl_ends_at(t, length)) {
        cl_note(&s->journal, CL_EVENT_CUT_SHORT, true, length - 1, NULL, 0);
    }
    cl_close(t, length, s->steering.drawn.ids);
    s->step.end = end;
}

/* Ends with as much of the text as can be canonical. */
static void end_here(cl_sequence *s, cl_end end) {
    if (!s->chooser.policy.masks && !s->journal.status) {
        cl_mender mender = mender_of(s);
        cl_mend_ending(&mender);
    }
    end_at(s, cl_sequence_limit(s), false, end);
}

static void end_with(cl_sequence *s, int32_t token) {
    bool fits = s->transcript.ids.count <= cl_sequence_limit(s);
    s->step.end_token = fits ? token : CL_NONE;
    end_at(s, cl_sequence_limit(s), false, fits ? CL_END_TOKEN : CL_END_LENGTH);
}

/* No pass is spent on an end that is certain, and needs no mending. */
static bool end_if_forced(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    cl_forcer forcer = forcer_of(s);
    int32_t token = s->forces ? cl_forced_end(&forcer) : CL_NONE;
    if (token == CL_NONE || t->dangles || !cl_ends_at(t, t->ids.count)) {
        return false;
    }
    cl_add_draw(&s->steering, token);
    end_with(s, token);
    return true;
}

static bool is_at_limit(const cl_sequence *s) {
    size_t limit = cl_sequence_limit(s);
    size_t room = limit - CL_MIN(limit, s->transcript.start);
    return s->transcript.ids.count >= limit || s->steering.draws >= 2 * room + SPARE_DRAWS;
}

/* ---- The next step ---- */

/* Done at every step, and not when a stream asks, so that asking cannot change the output. */
static void settle(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    const cl_policy *policy = &s->chooser.policy;
    /* Where a mask leads, a token is replaced only if processors leave no allowed one after it. */
    bool may_rewrite = policy->mends && (!policy->masks || cl_may_constrain(&s->steering) || t->dangles);
    if (!may_rewrite && t->ids.count > t->start) {
        cl_settle_all(t);
    } else if (s->vocab->native) {
        cl_settle(t, 1); /* the last is seldom settled, and slow to tell */
    }
    cl_settle_out_of_reach(t);
}

/* The first kind of guess that has something to offer is taken. */
static void guess(cl_sequence *s) {
    size_t count = s->shown.ids.count;
    cl_guesser *guesser = &s->guesser;
    cl_constraint *c = s->constraint;
    bool is_as_written = s->shown.agreed == count && count == s->transcript.ids.count;
    if (c && is_as_written) {
        cl_forcer forcer = forcer_of(s);
        cl_guess_by_grammar(&forcer, guesser, !s->forces);
    }
    if (!guesser->count) {
        cl_guess_copy(&s->copier, guesser, &s->shown.ids, &s->transcript, c);
    }
    cl_place_guesses(guesser, &s->batch, s->step.keep, cl_sequence_limit(s));
}

static void ask_for_row_after(cl_sequence *s, const cl_ids *wanted) {
    cl_step *step = &s->step;
    if (s->journal.status) {
        return;
    }
    cl_judge_guesses(&s->guesser, wanted);
    step->row = wanted->count - 1;
    step->row_count = 0;
    step->keep = s->batch.ids.count;
    if (cl_batch_has_row_after(&s->batch, wanted, step->floor)) {
        return;
    }
    size_t first_row = s->healing && !s->batch.ids.count ? s->transcript.base - 1 : step->row;
    step->keep = cl_batch_start(&s->batch, wanted, step->floor, first_row);
    cl_guesser_restart(&s->guesser, wanted->count);
    if (s->guesses && !s->healing && !s->journal.status) {
        guess(s);
    }
    step->row_count = s->batch.row_count;
}

static void raise_floor(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    size_t floor = cl_sequence_commit(s);
    floor = floor > t->start ? cl_sequence_last_ending(s, floor) : floor;
    s->step.floor = floor > t->start ? floor : t->base;
}

cl_status cl_sequence_publish(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    cl_step *step = &s->step;
    step->context = s->batch.ids.ids;
    step->context_count = s->batch.ids.count;
    step->rows = s->batch.rows;
    step->drawn = s->steering.drawn.ids;
    step->drawn_count = s->steering.drawn.count;
    step->adjustable = !step->end && s->steering.asked != s->steering.drawn.count;
    step->ids = t->ids.ids;
    step->count = t->ids.count;
    step->start = t->start;
    step->skip = t->skip;
    step->unchanged = t->unchanged;
    step->checks = s->chooser.checks;
    return s->journal.status;
}

cl_status cl_sequence_next_step(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    cl_step *step = &s->step;
    if (!s->journal.status && !step->end && !s->healing) {
        cl_forcer forcer = forcer_of(s);
        if (s->forces && cl_force(&forcer)) {
            cl_show_transcript(&s->shown, t);
        }
        if (is_at_limit(s)) {
            end_here(s, CL_END_LENGTH);
        } else if (s->journal.status || !end_if_forced(s)) {
            settle(s);
        }
    }
    if (s->drafting && !s->journal.status && !step->end && !cl_draft_goes_on(s)) {
        end_at(s, t->ids.count, true, CL_END_CALLER);
    }
    if (step->end) {
        step->keep = cl_shared_prefix(&s->batch.ids, &t->ids, 0);
        step->row_count = 0;
        cl_put(&s->journal, &s->batch.ids, 0, t->ids.ids, t->ids.count);
        return cl_sequence_publish(s);
    }
    cl_ids path = s->healing ? cl_healing_path(s->healing, t) : (cl_ids){0};
    ask_for_row_after(s, s->healing ? &path : &s->shown.ids);
    free(path.ids);
    raise_floor(s);
    return cl_sequence_publish(s);
}

/* ---- Reading a row ---- */

static void heal(cl_sequence *s, const cl_row *row) {
    cl_healer healer = {&s->transcript, &s->steering, &s->chooser.selector, s->constraint};
    if (!cl_healing_read(s->healing, &healer, row)) {
        cl_healing_free(s->healing);
        s->healing = NULL;
        cl_show_transcript(&s->shown, &s->transcript);
    }
}

static void draw(cl_sequence *s, cl_row row) {
    cl_transcript *t = &s->transcript;
    cl_step *step = &s->step;
    float *shifted = cl_spend_seam_shift(&s->steering, row.logits);
    row.adjusted = shifted && s->steering.drawn.count == t->prompt_count ? shifted : row.adjusted;
    cl_mender mender = mender_of(s);
    if (s->constraint) {
        s->constraint->drops_space = mender.drops_space;
    }
    cl_choice choice = cl_choose(&s->chooser, &mender, s->constraint, &row);
    free(shifted);
    if (s->journal.status) {
        return;
    }
    int32_t token = (int32_t)choice.index;
    step->logprob = choice.logprob;
    step->model_logprob = choice.model_logprob;
    step->log_z = choice.log_z;
    cl_add_draw(&s->steering, token);
    if (cl_has(s->vocab, token, CL_ENDS)) {
        end_with(s, token);
        return;
    }
    cl_bytes text = cl_text_of(s->vocab, token, mender.drops_space);
    if (s->constraint && text.size) {
        cl_constraint_accept(s->constraint, token, text);
    }
    cl_show_drawn(&s->shown, t, token, s->constraint, s->chooser.policy.masks, s->max_length);
}

cl_status cl_sequence_read_row(cl_sequence *s, const cl_row *given) {
    if (!cl_went_well(&s->journal, cl_vocab_status(s->vocab)) || s->step.end) {
        return s->journal.status ? s->journal.status : CL_BAD_ARGUMENT;
    }
    cl_row row = {given->logits, s->step.adjustable ? given->adjusted : NULL, given->rest};
    if (row.rest && (s->healing || s->steering.seam_shift)) {
        row.rest->wanted_count = CL_MOST_WANTED + 1;
        return CL_OK;
    }
    s->transcript.unchanged = s->transcript.ids.count;
    if (row.adjusted) {
        cl_steering_read(&s->steering, &row);
    }
    if (s->healing) {
        heal(s, &row);
    } else {
        draw(s, row);
    }
    if (row.rest && s->journal.status == CL_UNDECIDED) { /* nothing is added before the last selection */
        s->chooser.checks = s->step.checks;
        return s->journal.status = CL_OK;
    }
    s->steering.asked = s->step.drawn_count;
    return cl_sequence_next_step(s);
}

cl_status cl_sequence_read(cl_sequence *sequence, const float *logits, const float *adjusted) {
    return logits ? cl_sequence_read_row(sequence, &(cl_row){logits, adjusted, NULL}) : CL_BAD_ARGUMENT;
}

/* ---- The caller's other moves ---- */

bool cl_sequence_can_guess(const cl_sequence *s) {
    return !s->journal.status && s->step.row_count && !s->healing;
}

cl_status cl_sequence_place_guesses(cl_sequence *s) {
    cl_place_guesses(&s->guesser, &s->batch, s->step.keep, cl_sequence_limit(s));
    s->step.row_count = s->batch.row_count;
    return cl_sequence_publish(s);
}

cl_status cl_sequence_share(cl_sequence *sequence, size_t sharers) {
    cl_sequence *s = sequence;
    bool has_changed = s->guesses && sharers != s->guesser.sharers;
    s->guesser.sharers = sharers;
    return has_changed && cl_sequence_can_guess(s) ? cl_sequence_place_guesses(s) : s->journal.status;
}

cl_status cl_sequence_propose(cl_sequence *sequence, const int32_t *guesses, size_t count) {
    cl_sequence *s = sequence;
    if (s->journal.status || !s->step.row_count) {
        return s->journal.status ? s->journal.status : CL_BAD_ARGUMENT;
    }
    for (size_t i = 0; i < count && cl_is_token(s->vocab, guesses[i]) &&
                       cl_batch_guess(&s->batch, guesses[i], true, cl_sequence_limit(s));
         i++) {
    }
    s->step.row_count = s->batch.row_count;
    return cl_sequence_publish(s);
}

size_t cl_sequence_commit(cl_sequence *sequence) {
    const cl_transcript *t = &sequence->transcript;
    return sequence->step.end ? t->ids.count : CL_MIN(t->settled, sequence->shown.agreed);
}

cl_status cl_sequence_cut(cl_sequence *sequence, size_t length, bool exactly) {
    cl_sequence *s = sequence;
    if (s->journal.status) {
        return s->journal.status;
    }
    s->transcript.unchanged = s->transcript.ids.count;
    s->step.end_token = CL_NONE;
    if (!exactly && !s->step.end && length >= s->transcript.ids.count) {
        end_here(s, CL_END_CALLER);
    } else {
        end_at(s, length, exactly, CL_END_CALLER);
    }
    return cl_sequence_next_step(s);
}

void cl_sequence_promise_bias_only(cl_sequence *sequence) {
    sequence->steering.bias_only = true;
}

void cl_sequence_reseed(cl_sequence *sequence, uint32_t seed, uint32_t stream) {
    sequence->chooser.selector.params.seed = seed;
    sequence->chooser.selector.step = (uint64_t)stream << 32;
}

const cl_step *cl_sequence_step(const cl_sequence *sequence) {
    return &sequence->step;
}

const cl_event *cl_sequence_events(const cl_sequence *sequence, size_t *count) {
    *count = sequence->journal.count;
    return sequence->journal.events;
}
