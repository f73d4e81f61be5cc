/* The one rule for how far to guess, whatever the guesses come from.
 *
 * The text is the same whatever is guessed, so it leaves a run of guesses at the same place however they are
 * shared out among passes, and all that follows that place costs the same. The rule therefore takes the
 * passes that are expected to reach that place at the least cost. */
#pragma once

#include "sequence/journal.h"

#include <math.h>

#define CL_MAX_GUESSES 48

/* A token that may come next, as the rule sees it. */
typedef struct {
    double chance;   /* This is the chance that it is right, if all before it are. */
    double price;    /* This is what it costs to make the guess, which is 0 unless a draft model makes it. */
    bool needs_draw; /* Otherwise it is forced, and joins the pass of the token before it anyway. */
} cl_bet;

typedef struct {
    const cl_bet *bets;
    size_t count;
    size_t paid;     /* So many leading bets have been made already, so their price is spent. */
    size_t required; /* The next pass has so many tokens without any guess. */
    size_t sharers;  /* So many sequences share each pass, this one included. */
} cl_offer;

typedef struct {
    size_t length; /* This is how many of the guesses go into the next pass. */
    double rate;   /* This is how many draws that pass is expected to serve, for each unit of its cost. */
} cl_plan;

bool cl_costs_are_valid(const cl_costs *costs);
/* Returns the costs with the attention to so many tokens added in. */
cl_costs cl_costs_after(const cl_costs *costs, size_t context);
/* A pass that fills a kernel's tiles can be cheaper than a shorter one. This gives the size to pad it to. */
size_t cl_padded_size(const cl_costs *costs, size_t tokens);
cl_plan cl_plan_pass(const cl_costs *costs, const cl_offer *offer);
