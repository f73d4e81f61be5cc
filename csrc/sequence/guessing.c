#include "sequence/guessing.h"

/* The usual evidence has this weight in a track record. One outcome at even odds has a quarter. */
#define PRIOR_WEIGHT 2.0
/* A track record shrinks by this factor at each draw, so a kind that was given up is tried again. */
#define FADING 0.98
#define SUREST 0.99 /* An agreement of 0 or 1 would have infinite log-odds, which no outcome could move. */

void cl_guesser_restart(cl_guesser *guesser, size_t start) {
    guesser->count = guesser->judged = 0;
    guesser->start = start;
}

bool cl_add_guess(cl_guesser *guesser, cl_guess guess) {
    if (guesser->count == CL_MAX_GUESSES) {
        return false;
    }
    guesser->guesses[guesser->count++] = guess;
    return true;
}

/* ---- Chances ---- */

static double chance_of(const cl_guesser *guesser, const cl_guess *guess) {
    return guess->needs_draw ? 1 / (1 + exp(-guess->evidence - guesser->records[guess->kind].shift)) : 1;
}

static cl_guess undrafted(const cl_guesser *guesser) {
    double agreement = CL_MAX(CL_MIN(guesser->costs.draft_agreement, SUREST), 1 - SUREST);
    return (cl_guess){CL_NONE, CL_GUESS_UNDRAFTED, cl_log_odds(agreement), true};
}

/* This is one step of Newton's method. */
static void learn(cl_guesser *guesser, const cl_guess *guess, bool was_right) {
    cl_track_record *record = &guesser->records[guess->kind];
    double chance = chance_of(guesser, guess);
    record->weight += chance * (1 - chance);
    record->shift += (was_right ? 1 - chance : -chance) / (PRIOR_WEIGHT + record->weight);
}

void cl_judge_guesses(cl_guesser *guesser, const cl_ids *text) {
    for (size_t kind = 0; kind < CL_GUESS_KINDS; kind++) {
        guesser->records[kind].shift *= FADING;
        guesser->records[kind].weight *= FADING;
    }
    while (guesser->judged < guesser->count && guesser->start + guesser->judged < text->count) {
        const cl_guess *guess = &guesser->guesses[guesser->judged];
        bool was_right = text->ids[guesser->start + guesser->judged] == guess->token;
        if (guess->needs_draw) {
            learn(guesser, guess, was_right);
        }
        if (guess->needs_draw && guess->kind == CL_GUESS_DRAFT) {
            cl_guess unseen = undrafted(guesser);
            learn(guesser, &unseen, was_right);
        }
        guesser->judged = was_right ? guesser->judged + 1 : guesser->count;
    }
}

/* ---- Planning ---- */

/* Bets past the guesses, up to `count`, are on tokens that a draft model has yet to draw. */
static cl_plan plan(const cl_guesser *guesser, size_t required, size_t count, bool drafts) {
    cl_costs costs = cl_costs_after(&guesser->costs, guesser->start);
    double price = drafts ? costs.draft_step : 0;
    cl_bet bets[CL_MAX_GUESSES];
    cl_guess unseen = undrafted(guesser);
    for (size_t at = 0; at < count; at++) {
        const cl_guess *guess = at < guesser->count ? &guesser->guesses[at] : &unseen;
        bets[at] = (cl_bet){chance_of(guesser, guess), guess->needs_draw ? price : 0, guess->needs_draw};
    }
    return cl_plan_pass(&costs, &(cl_offer){bets, count, guesser->count, required, guesser->sharers});
}

cl_plan cl_plan_guesses(const cl_guesser *guesser, size_t required) {
    return plan(guesser, required, guesser->count, false);
}

cl_plan cl_plan_drafting(const cl_guesser *guesser, size_t required) {
    return plan(guesser, required, CL_MAX_GUESSES, true);
}

void cl_place_guesses(const cl_guesser *guesser, cl_batch *batch, size_t keep, size_t limit) {
    cl_batch_drop_guesses(batch, guesser->start);
    size_t required = guesser->start - keep;
    size_t length = cl_plan_guesses(guesser, required).length;
    /* The first batch may come partly from a cache, so its size is not known. */
    if (keep && guesser->sharers <= 1) {
        cl_costs costs = cl_costs_after(&guesser->costs, guesser->start);
        length = cl_padded_size(&costs, required + length) - required;
    }
    cl_guess padding = {.token = batch->ids.ids[guesser->start - 1], .needs_draw = true};
    for (size_t at = 0; at < length; at++) {
        const cl_guess *guess = at < guesser->count ? &guesser->guesses[at] : &padding;
        if (!cl_batch_guess(batch, guess->token, guess->needs_draw, limit)) {
            break;
        }
    }
}
