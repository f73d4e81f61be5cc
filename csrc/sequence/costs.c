#include "sequence/costs.h"

#define TILE 4         /* Kernels take about this many tokens at a time. */
#define MOST_PADDING 4 /* tokens */

cl_costs cl_costs_linear(float per_token) {
    cl_costs costs = {.per_token = per_token, .draft_step = 0.1F, .draft_agreement = 0.8F};
    for (size_t extra = 0; extra < CL_COSTED_TOKENS; extra++) {
        costs.passes[extra] = 1 + per_token * (float)extra;
    }
    costs.draft_token = per_token * costs.draft_step;
    return costs;
}

static bool is_cost(float value) {
    return isfinite(value) && value >= 0;
}

bool cl_costs_are_valid(const cl_costs *costs) {
    bool is_valid = is_cost(costs->per_token) && is_cost(costs->attention) && is_cost(costs->draft_step) &&
                    is_cost(costs->draft_token) && is_cost(costs->draft_attention) &&
                    is_cost(costs->draft_agreement) && costs->draft_agreement <= 1;
    for (size_t i = 0; i < CL_COSTED_TOKENS; i++) {
        is_valid &= is_cost(costs->passes[i]) && costs->passes[i] > 0;
    }
    return is_valid;
}

cl_costs cl_costs_after(const cl_costs *costs, size_t context) {
    cl_costs later = *costs;
    float attention = costs->attention * (float)context;
    for (size_t extra = 0; extra < CL_COSTED_TOKENS; extra++) {
        later.passes[extra] += attention * (float)(1 + extra);
    }
    later.per_token += attention;
    later.draft_step += costs->draft_attention * (float)context;
    return later;
}

/* Past the end of the table, its last few steps repeat. */
static double listed_cost(const cl_costs *costs, size_t tokens) {
    size_t beyond = tokens > CL_COSTED_TOKENS ? (tokens - CL_COSTED_TOKENS + TILE - 1) / TILE * TILE : 0;
    return costs->passes[tokens - beyond - 1] + costs->per_token * (double)beyond;
}

size_t cl_padded_size(const cl_costs *costs, size_t tokens) {
    size_t best = tokens;
    for (size_t size = tokens + 1; size <= tokens + MOST_PADDING; size++) {
        best = listed_cost(costs, size) < listed_cost(costs, best) ? size : best;
    }
    bool is_cheaper_singly = (double)tokens * costs->passes[0] <= listed_cost(costs, best);
    return is_cheaper_singly ? tokens : best;
}

static double cost_of_pass(const cl_costs *costs, size_t tokens, size_t sharers) {
    if (sharers > 1) { /* A sequence pays for its own tokens, and for its share of the rest. */
        double rest = CL_MAX(costs->passes[0] - costs->per_token, 0);
        return costs->per_token * (double)tokens + rest / (double)sharers;
    }
    return CL_MIN(listed_cost(costs, cl_padded_size(costs, tokens)), (double)tokens * costs->passes[0]);
}

/* What follows from a pass that guesses the bets from `first` on. */
typedef struct {
    double cost; /* This is expected, for that pass and all later ones until a bet fails. */
    cl_plan plan;
} outcome;

/* `later[k]` is the outcome of a pass whose one required token is that of bet k. */
static outcome best_pass(const cl_costs *costs, const cl_offer *offer, const outcome *later, size_t first,
                         size_t required, size_t paid) {
    outcome best = {INFINITY, {0, 0}};
    double survival = 1;
    double prices = 0;
    double draws = 1;
    for (size_t end = first;; end++) {
        bool is_last = end == offer->count;
        double next_survival = is_last ? 0 : survival * offer->bets[end].chance;
        if (is_last || offer->bets[end].needs_draw) {
            double now = prices + cost_of_pass(costs, required + end - first, offer->sharers);
            double cost = is_last ? now : now + next_survival * later[end].cost;
            best = cost < best.cost ? (outcome){cost, {end - first, draws / now}} : best;
            draws += next_survival;
        }
        if (is_last) {
            return best;
        }
        survival = next_survival;
        prices += end < paid ? 0 : offer->bets[end].price;
    }
}

cl_plan cl_plan_pass(const cl_costs *costs, const cl_offer *offer) {
    outcome later[CL_MAX_GUESSES];
    for (size_t at = offer->count; at-- > 0;) {
        later[at] = best_pass(costs, offer, later, at + 1, 1, 0);
    }
    return best_pass(costs, offer, later, 0, offer->required, offer->paid).plan;
}
