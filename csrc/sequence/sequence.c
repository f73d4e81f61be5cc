/* From one step to the next: reading a row, ending, and deciding which row is wanted. */
#include "sequence/sequence.h"

#define SPARE_DRAWS 8

cl_sequence_params cl_sequence_defaults(void) {
    return (cl_sequence_params){.sampling = cl_sampler_defaults(),
                                .mode = CL_MODE_REWRITE,
                                .heals = true,
                                .forces = true,
                                .guesses = true};
}

size_t cl_limit(const cl_sequence *s) {
    return CL_MIN(s->max_length, s->transcript.start + s->max_tokens);
}

static void end_at(cl_sequence *s, size_t length, bool exactly, cl_end end) {
    cl_transcript *t = &s->transcript;
    length = exactly ? CL_MIN(length, t->ids.count) : cl_sequence_last_ending(s, length);
    if (!exactly && length < t->ids.count) {
        cl_note(s, CL_EVENT_CUT_BACK, false, length, t->ids.ids + length, t->ids.count - length);
    }
    if (s->policy.judges && length > t->start && !t->endings.ids[length - t->base]) {
        cl_note(s, CL_EVENT_CUT_SHORT, true, length - 1, NULL, 0);
    }
    t->ids.count = length;
    if (length <= t->start) {
        cl_put(s, &t->ids, 0, s->drawn.ids, t->prompt_count);
        t->start = t->prompt_count;
        t->skip = 0;
        length = t->base;
    }
    s->step.unchanged = CL_MIN(s->step.unchanged, length);
    s->step.end = end;
}

static void end_at_limit(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    size_t room = cl_limit(s) - CL_MIN(cl_limit(s), t->start);
    if (t->ids.count >= cl_limit(s) || s->draws >= 2 * room + SPARE_DRAWS) {
        cl_mend_ending(s);
        end_at(s, cl_limit(s), false, CL_END_LENGTH);
    }
}

static bool batch_has_row_after(const cl_sequence *s, const cl_ids *wanted, size_t shared) {
    for (size_t i = 0; shared == wanted->count && i < s->row_count; i++) {
        if (s->rows[i] + 1 == shared) {
            return true;
        }
    }
    return false;
}

bool cl_add_guess(cl_sequence *s, int32_t token) {
    if (s->row_count == CL_MAX_ROWS || s->batch.count + 1 >= cl_limit(s) ||
        !cl_put(s, &s->batch, s->batch.count, &token, 1)) {
        return false;
    }
    s->rows[s->row_count++] = s->batch.count - 1;
    return true;
}

/* Guesses, drafts and healing's rows are all checked here: a row serves if its tokens are the ones wanted. */
static void ask_for_row_after(cl_sequence *s, const cl_ids *wanted) {
    cl_step *step = &s->step;
    size_t shared = cl_shared_prefix(&s->batch, wanted, step->floor);
    step->row = wanted->count - 1;
    step->row_count = 0;
    step->keep = s->batch.count;
    if (batch_has_row_after(s, wanted, shared)) {
        return;
    }
    size_t first_row = s->healing && !s->batch.count ? s->transcript.base - 1 : step->row;
    step->keep = CL_MIN(shared, first_row);
    if (!cl_put(s, &s->batch, step->keep, wanted->ids + step->keep, wanted->count - step->keep)) {
        return;
    }
    for (s->row_count = 0; first_row + s->row_count < wanted->count; s->row_count++) {
        s->rows[s->row_count] = first_row + s->row_count;
    }
    cl_guess(s);
    if (s->batch.count == wanted->count) {
        cl_guess_copy(s);
    }
    step->row_count = s->row_count;
}

static cl_status publish(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    cl_step *step = &s->step;
    s->status = s->status || !s->grammar ? s->status : s->grammar->status;
    step->context = s->batch.ids;
    step->context_count = s->batch.count;
    step->rows = s->rows;
    step->drawn = s->drawn.ids;
    step->drawn_count = s->drawn.count;
    step->adjustable = !step->end && s->asked != s->drawn.count;
    step->ids = t->ids.ids;
    step->count = t->ids.count;
    step->start = t->start;
    step->skip = t->skip;
    return s->status;
}

static cl_status next_step(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    cl_step *step = &s->step;
    if (!s->status && !step->end && !s->healing) {
        cl_force(s);
        end_at_limit(s);
    }
    if (s->status) {
        return publish(s);
    }
    if (step->end) {
        step->keep = cl_shared_prefix(&s->batch, &t->ids, 0);
        step->row_count = 0;
        cl_put(s, &s->batch, 0, t->ids.ids, t->ids.count);
        return publish(s);
    }
    if (!s->healing) {
        ask_for_row_after(s, &s->context);
    } else if (cl_healing_path(s, &s->spelled)) {
        ask_for_row_after(s, &s->spelled);
    }
    size_t floor = CL_MIN(t->settled, s->agreed);
    floor = floor > t->start ? cl_sequence_last_ending(s, floor) : floor;
    step->floor = floor > t->start ? floor : t->base;
    return publish(s);
}

cl_status cl_sequence_make(cl_vocab *vocab, const int32_t *prompt, size_t count,
                           const cl_sequence_params *params, const cl_selector *selector,
                           const cl_grammar *grammar, cl_sequence **made) {
    cl_sequence *s = *made = cl_allocate(1, sizeof *s);
    if (!s) {
        return CL_OUT_OF_MEMORY;
    }
    s->vocab = cl_vocab_retain(vocab);
    if (grammar) {
        s->status = cl_constraint_new(vocab, grammar, params->mode != CL_MODE_OBSERVE, &s->grammar);
    }
    s->policy = cl_policy_of(params->mode, grammar);
    s->choice_rules = cl_rules_from(vocab, params->sampling.flags);
    s->choice_rules.strict &= !grammar; /* it may demand a split character, which that rule cannot write */
    s->transcript.rules =
        (cl_rules){vocab, s->policy.judges ? s->choice_rules.spelling : CL_SPELL_ANY, false};
    s->selector = *selector;
    s->selector.watches_mass = true;
    s->selector.measures = params->measures;
    s->max_tokens = params->max_tokens ? CL_MIN(params->max_tokens, INT32_MAX / 4) : INT32_MAX / 4;
    s->max_length = params->max_length ? params->max_length : SIZE_MAX;
    s->forces = params->forces && s->policy.insists;
    s->guesses = params->guesses && s->policy.insists;
    s->agreed = count;
    s->step.end_token = CL_NONE;
    for (size_t i = 0; i < params->banned_count; i++) {
        cl_ban(s, params->banned[i], UINT32_MAX);
    }
    cl_put(s, &s->drawn, 0, prompt, count);
    cl_put(s, &s->context, 0, prompt, count);
    cl_transcript_open(s, prompt, count, params);
    if (!grammar && count < s->max_length) { /* a grammar chooses the first text, which is then mended */
        cl_healing_open(s);
    }
    cl_status status = next_step(s);
    if (status) {
        cl_sequence_free(s);
        *made = NULL;
    }
    return status;
}

static void read_to_draw(cl_sequence *s, cl_row row) {
    float *seam = s->steering.seam;
    if (seam && s->drawn.count == s->transcript.prompt_count) { /* processors are not asked twice */
        for (int32_t token = 0; token < s->vocab->size; token++) {
            seam[token] += row.logits[token];
        }
        row.adjusted = seam;
    }
    int32_t token = cl_choose(s, &row);
    free(seam);
    s->steering.seam = NULL;
    if (!s->status && cl_has(s->vocab, token, CL_ENDS)) {
        bool fits = s->transcript.ids.count <= cl_limit(s);
        s->step.end_token = fits ? token : CL_NONE;
        end_at(s, cl_limit(s), false, fits ? CL_END_TOKEN : CL_END_LENGTH);
    }
}

cl_status cl_sequence_read_row(cl_sequence *s, const cl_row *given) {
    s->status = s->status ? s->status : cl_vocab_status(s->vocab);
    if (s->status || s->step.end) {
        return s->status ? s->status : CL_BAD_ARGUMENT;
    }
    cl_row row = {given->logits, s->step.adjustable ? given->adjusted : NULL, given->leading};
    s->asked = s->drawn.count;
    s->step.unchanged = s->transcript.ids.count;
    if (row.adjusted) {
        cl_steering_read(s, &row);
    }
    if (s->healing && !s->status) {
        cl_healing_read(s, &row);
    } else if (!s->status) {
        read_to_draw(s, row);
    }
    return next_step(s);
}

cl_status cl_sequence_read(cl_sequence *sequence, const float *logits, const float *adjusted) {
    return logits ? cl_sequence_read_row(sequence, &(cl_row){logits, adjusted, NULL}) : CL_BAD_ARGUMENT;
}

cl_status cl_sequence_propose(cl_sequence *sequence, const int32_t *draft, size_t count) {
    cl_sequence *s = sequence;
    if (s->status || !s->step.row_count) {
        return s->status ? s->status : CL_BAD_ARGUMENT;
    }
    for (size_t i = 0; i < count && cl_is_token(s->vocab, draft[i]) && cl_add_guess(s, draft[i]); i++) {
    }
    s->step.row_count = s->row_count;
    return publish(s);
}

size_t cl_sequence_commit(cl_sequence *sequence) {
    cl_sequence *s = sequence;
    const cl_transcript *t = &s->transcript;
    if (s->step.end) {
        return t->ids.count;
    }
    /* Where a mask leads, nothing is held back until processors have shown that they may leave no token. */
    bool may_rewrite = s->policy.mends && (!s->policy.masks || s->steering.constrains || t->dangles);
    if (!may_rewrite && t->ids.count > t->start) {
        cl_settle_all(s);
    } else if (!s->healing && s->vocab->native) {
        cl_settle(s, 1); /* the last is seldom settled, and slow to tell */
    }
    return CL_MIN(t->settled, s->agreed);
}

cl_status cl_sequence_cut(cl_sequence *sequence, size_t length, bool exactly) {
    cl_sequence *s = sequence;
    if (s->status) {
        return s->status;
    }
    s->step.unchanged = s->transcript.ids.count;
    s->step.end_token = CL_NONE;
    if (!exactly && !s->step.end && length >= s->transcript.ids.count) {
        cl_mend_ending(s);
        length = cl_limit(s);
    }
    end_at(s, length, exactly, CL_END_CALLER);
    return next_step(s);
}

void cl_sequence_reseed(cl_sequence *sequence, uint32_t seed, uint32_t stream) {
    sequence->selector.params.seed = seed;
    sequence->selector.step = (uint64_t)stream << 32;
}

const cl_step *cl_sequence_step(const cl_sequence *sequence) {
    return &sequence->step;
}

const cl_event *cl_sequence_events(const cl_sequence *sequence, size_t *count) {
    *count = sequence->event_count;
    return sequence->events;
}
