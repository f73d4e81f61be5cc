#include "select/truncation.h"

#define FALLBACK_RANKS 2048 /* asking the host about every token would take seconds a step */
#define MIROSTAT_FIT 100

static size_t rank_all(cl_field *field) {
    cl_field_mask(field);
    return cl_field_rank(field, field->cursor && !field->masked ? FALLBACK_RANKS : SIZE_MAX);
}

double cl_ranks_weight(const cl_field *field, cl_ranks ranks) {
    double total = 0;
    for (size_t rank = ranks.begin; rank < ranks.end; rank++) {
        total += cl_ranked_weight(field, rank);
    }
    return total;
}

/* Surprise rises with rank, so the tokens nearest the entropy lie on both sides of one point. */
static cl_ranks typical(const cl_field *field, size_t count, double share) {
    double total = 0;
    double mean_logit = 0;
    for (size_t rank = 0; rank < count; rank++) {
        double weight = exp((double)cl_ranked_logit(field, rank) - cl_ranked_logit(field, 0));
        total += weight;
        mean_logit += weight * cl_ranked_logit(field, rank);
    }
    mean_logit /= total;
    cl_ranks kept = {0, 0};
    while (kept.end < count && cl_ranked_logit(field, kept.end) > mean_logit) {
        kept.begin = ++kept.end;
    }
    for (double sum = 0; sum <= share * total && kept.end - kept.begin < count;) {
        bool upward =
            kept.end == count || (kept.begin && cl_ranked_logit(field, kept.begin - 1) - mean_logit <
                                                    mean_logit - cl_ranked_logit(field, kept.end));
        sum += cl_ranked_weight(field, upward ? --kept.begin : kept.end++);
    }
    return kept;
}

cl_ranks cl_truncate(cl_field *field, const cl_sampler_params *params) {
    cl_ranks kept = {0, params->top_k > 0 ? cl_field_rank(field, (size_t)params->top_k) : rank_all(field)};
    if (!kept.end) {
        return kept;
    }
    if (params->typical_p < 1) {
        kept = typical(field, kept.end, CL_MAX(params->typical_p, 0));
    }
    if (params->top_p < 1) {
        double missing = params->top_p * cl_ranks_weight(field, kept);
        size_t end = kept.begin;
        do {
            missing -= cl_ranked_weight(field, end++);
        } while (missing > 0 && end < kept.end);
        kept.end = end;
    }
    float lowest = params->min_p > 0 ? cl_ranked_logit(field, kept.begin) + logf(params->min_p) : -INFINITY;
    while (kept.end > kept.begin + 1 && cl_ranked_logit(field, kept.end - 1) < lowest) {
        kept.end--;
    }
    return kept;
}

/* Fits Zipf's law to the leading candidates, and keeps as many as give the target surprise. */
static size_t mirostat_1(cl_field *field, double mu, int32_t vocabulary_size) {
    size_t count = cl_field_rank(field, MIROSTAT_FIT);
    double products = 0;
    double squares = 0;
    for (size_t rank = 1; rank < count; rank++) {
        double step = log((double)(rank + 1) / (double)rank);
        products += step * ((double)cl_ranked_logit(field, rank - 1) - cl_ranked_logit(field, rank));
        squares += step * step;
    }
    double exponent = count > 1 ? products / squares : 0;
    if (exponent <= 0) {
        return count;
    }
    double keep = pow((exponent - 1) * exp2(mu) / (1 - pow(vocabulary_size, 1 - exponent)), 1 / exponent);
    return cl_field_rank(field, keep >= 1 ? (size_t)CL_MIN(keep, (double)field->count) : 1);
}

static size_t mirostat_2(cl_field *field, double mu) {
    cl_field_mask(field);
    bool lazy = !field->cursor || field->masked;
    size_t count = lazy ? cl_field_rank(field, 1) : rank_all(field);
    if (!count) {
        return 0;
    }
    double lightest =
        exp2(-mu) * (lazy ? cl_field_mass(field) : cl_ranks_weight(field, (cl_ranks){0, count}));
    size_t kept = 1;
    while (cl_field_rank(field, kept + 1) > kept && cl_ranked_weight(field, kept) >= lightest) {
        kept++;
    }
    return kept;
}

cl_ranks cl_truncate_mirostat(cl_field *field, int32_t version, double mu, int32_t vocabulary_size) {
    return (cl_ranks){0, version == 1 ? mirostat_1(field, mu, vocabulary_size) : mirostat_2(field, mu)};
}

/* It is kept if the allowed weight above it is under top_p of all allowed weight. That total lies
 * between what has been ranked and what has not been struck, and the two close in. */
bool cl_in_nucleus(cl_field *field, size_t index, double top_p) {
    double above = 0;
    double seen = 0;
    bool passed = false;
    for (size_t rank = 0; cl_field_rank(field, rank + 1) > rank; rank++) {
        passed |= cl_ranked(field, rank) == index;
        seen += cl_ranked_weight(field, rank);
        above = passed ? above : seen;
        if (passed && (above == 0 || above < top_p * seen)) {
            return true;
        }
        /* Weighing the field costs about as much as ranking this many. */
        if ((rank >= 128 || field->knows_mass) && above >= top_p * cl_field_mass(field)) {
            break;
        }
    }
    return false;
}
