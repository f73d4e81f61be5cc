/* The guesses at what follows, each with its chance of being right. A guess comes with evidence, which is
 * the log-odds that such guesses usually have. Each sequence then corrects that by how each kind of guess has
 * fared in it lately. Nothing here reads a clock, so a seed always gives the same passes. */
#pragma once

#include "sequence/batch.h"
#include "sequence/costs.h"

typedef enum {
    CL_GUESS_GRAMMAR,   /* This is the end of forced text, or the layout of JSON. */
    CL_GUESS_COPY,      /* This goes on with an earlier text. */
    CL_GUESS_VALUE,     /* This is the rest of a short value in JSON. */
    CL_GUESS_DRAFT,     /* A draft model has drawn this. */
    CL_GUESS_UNDRAFTED, /* A draft model would draw this, and has not been asked yet. */
    CL_GUESS_KINDS
} cl_guess_kind;

typedef struct {
    int32_t token;
    cl_guess_kind kind;
    double evidence;
    bool needs_draw; /* Otherwise it is certain, if the guesses before it are right. */
} cl_guess;

/* A logistic regression with only an intercept, which is fitted as outcomes arrive. */
typedef struct {
    double shift;  /* This is added to the evidence. */
    double weight; /* This is how much the outcomes so far tell about it. */
} cl_track_record;

typedef struct {
    cl_costs costs;
    size_t sharers;
    cl_track_record records[CL_GUESS_KINDS];
    cl_guess guesses[CL_MAX_GUESSES];
    size_t count;
    size_t judged; /* So many of the guesses have been compared with the text. */
    size_t start;  /* This is the position of the first guess. */
} cl_guesser;

/* Drops the guesses. The next ones begin at the position `start`. */
void cl_guesser_restart(cl_guesser *guesser, size_t start);
/* Returns false if there is no room for more. */
bool cl_add_guess(cl_guesser *guesser, cl_guess guess);
/* Learns from the guesses that the text has reached. Call it once for each draw. */
void cl_judge_guesses(cl_guesser *guesser, const cl_ids *text);

/* Plans a pass of `required` tokens and the guesses. */
cl_plan cl_plan_guesses(const cl_guesser *guesser, size_t required);
/* The same if a draft model may add to the guesses. */
cl_plan cl_plan_drafting(const cl_guesser *guesser, size_t required);
/* Puts the guesses that pay into a batch whose first `keep` tokens need no pass, in place of any others. */
void cl_place_guesses(const cl_guesser *guesser, cl_batch *batch, size_t keep, size_t limit);

static inline double cl_log_odds(double chance) {
    return log(chance / (1 - chance));
}
