#include "select/select.h"

#include "base/bits.h"
#include "select/noise.h"
#include "select/truncation.h"

#define PATIENCE 8 /* each rejection costs another pass over the blocks */
#define WATCH_RANKS 128

typedef struct {
    cl_field field;
    uint64_t key;
    double scale;  /* 1 / temperature */
    uint64_t last; /* the order key of the last candidate that may win */
    float lowest;  /* its logit */
    size_t index;
    double score;
    cl_ranks kept;     /* if the draw was among ranks */
    bool left_nucleus; /* a candidate lost for being outside it */
} draw;

static void consider(draw *d, size_t index, double noise_bound) {
    cl_candidate candidate = {cl_id_at(&d->field, index), cl_logit_at(&d->field, index), 0};
    double base = ((double)candidate.logit - d->field.top) * d->scale;
    if (base + noise_bound > d->score && cl_order_key(candidate.logit, index) <= d->last) {
        double score = base + cl_noise_above(d->key, (uint32_t)candidate.id, d->score - base);
        if (score > d->score) {
            d->score = score;
            d->index = index;
        }
    }
}

#define MOST_NOISE 42.0 /* -log(2^-53 / 64) */

static void consider_block(draw *d, size_t block) {
    const cl_field *field = &d->field;
    float highest = field->work->maxima[block];
    double bound = field->in_order ? cl_block_noise_bound(d->key, (uint32_t)block) : MOST_NOISE;
    if (highest >= d->lowest && ((double)highest - field->top) * d->scale + bound > d->score) {
        for (size_t at = block * CL_BLOCK; at < CL_MIN((block + 1) * CL_BLOCK, field->count); at++) {
            consider(d, at, bound);
        }
    }
}

static void forget_leader(draw *d) {
    d->index = CL_NO_CANDIDATE;
    d->score = -INFINITY;
}

/* Goes through the candidates by falling score until one is allowed and inside the nucleus. */
static void draw_from_field(draw *d, const cl_sampler_params *params) {
    cl_field *field = &d->field;
    if (params->min_p > 0 && cl_field_rank(field, 1)) {
        d->lowest = cl_ranked_logit(field, 0) + logf(CL_MIN(params->min_p, 1));
        d->last = cl_order_key(d->lowest, UINT32_MAX);
    }
    for (forget_leader(d); !field->status; forget_leader(d)) {
        consider_block(d, field->top_block); /* a strong leader lets most other blocks be skipped */
        for (size_t block = 0; block < field->blocks; block++) {
            consider_block(d, block);
        }
        if (d->index == CL_NO_CANDIDATE) {
            return;
        }
        cl_field_gate(field, &(uint64_t){d->index}, 1);
        if (cl_field_check(field, d->index, PATIENCE)) {
            if (params->top_p >= 1 || cl_in_nucleus(field, d->index, params->top_p)) {
                return;
            }
            d->left_nucleus = true;
            d->lowest = cl_logit_at(field, d->index);
            d->last = cl_order_key(d->lowest, d->index) - 1;
        }
    }
}

static void draw_from_ranks(draw *d, cl_ranks kept) {
    d->kept = kept;
    for (size_t rank = kept.begin; rank < kept.end && !d->field.status; rank++) {
        consider(d, cl_ranked(&d->field, rank), MOST_NOISE);
    }
    d->lowest = d->index == CL_NO_CANDIDATE ? d->lowest : cl_ranked_logit(&d->field, kept.end - 1);
}

static bool is_greedy(const cl_sampler_params *params) {
    return params->temperature == 0;
}

/* Truncation by rank always keeps the best token. So if that wins without it, no more need be ranked. */
static bool best_wins_anyway(draw *d, const cl_sampler_params *params) {
    draw_from_field(d, &(cl_sampler_params){.top_p = 1, .min_p = params->min_p});
    if (cl_field_rank(&d->field, 1) && d->index == cl_ranked(&d->field, 0)) {
        return true;
    }
    d->last = UINT64_MAX;
    forget_leader(d);
    return false;
}

static void run(draw *d, const cl_selector *selector, cl_choice *choice) {
    const cl_sampler_params *params = &selector->params;
    cl_field *field = &d->field;
    if (is_greedy(params)) {
        draw_from_ranks(d, (cl_ranks){0, cl_field_rank(field, 1)});
    } else if (params->mirostat) {
        cl_ranks kept =
            cl_truncate_mirostat(field, params->mirostat, selector->mu, selector->vocabulary_size);
        draw_from_ranks(d, kept);
        if (d->index != CL_NO_CANDIDATE) {
            double weight = cl_weight(cl_logit_at(field, d->index), cl_ranked_logit(field, 0));
            choice->surprise = log2(cl_ranks_weight(field, kept) / weight);
        }
    } else if (params->top_k > 0 || params->typical_p < 1 ||
               (selector->measures && (params->top_p < 1 || params->min_p > 0))) {
        if (!field->gate || params->typical_p < 1 || !best_wins_anyway(d, params)) {
            draw_from_ranks(d, cl_truncate(field, params));
        }
    } else {
        draw_from_field(d, params);
    }
}

static void list_rejected(const draw *d, bool greedy, cl_choice *choice) {
    const cl_field *field = &d->field;
    double scores[CL_REMEMBERED];
    for (size_t i = 0; i < CL_MIN(field->struck_count, CL_REMEMBERED); i++) {
        cl_candidate struck = field->struck[i];
        double score = ((double)struck.logit - field->top) * d->scale;
        score += greedy ? 0 : cl_noise_above(d->key, (uint32_t)struck.id, -INFINITY);
        if (struck.logit >= d->lowest && (greedy || score > d->score)) {
            size_t at = choice->rejected_count++;
            for (; at && scores[at - 1] < score; at--) {
                scores[at] = scores[at - 1];
                choice->rejected[at] = choice->rejected[at - 1];
            }
            scores[at] = score;
            choice->rejected[at] = struck.id;
        }
    }
}

/* `total` is the weight before anything was struck. */
static bool is_mostly_rejected(cl_field *field, double total) {
    double allowed = 0;
    for (size_t rank = 0; !field->masked && rank < WATCH_RANKS; rank++) {
        if (allowed >= total / 2 || field->struck_mass > total / 2 ||
            cl_field_rank(field, rank + 1) <= rank) {
            break;
        }
        allowed += cl_weight(cl_ranked_logit(field, rank), field->top);
    }
    if (allowed < total / 2 && field->struck_mass <= total / 2) {
        cl_field_mask(field);
    }
    return field->masked ? cl_field_weigh(field, field->top, 1) < total / 2 : field->struck_mass > allowed;
}

static size_t likeliest(const cl_field *field) {
    size_t index = field->top_block * CL_BLOCK;
    while (cl_logit_at(field, index) != field->top) {
        index++;
    }
    return index;
}

static double log_sum(const cl_field *field, double scale) {
    float best = field->work->maxima[field->top_block];
    return log(cl_field_weigh(field, best, (float)scale)) + ((double)best - field->top) * scale;
}

static void run_and_measure(draw *d, const cl_selector *selector, cl_choice *choice) {
    cl_field *field = &d->field;
    double plain = log_sum(field, 1);
    double all = d->scale == 1 ? plain : log_sum(field, d->scale);
    cl_field_mask_at_any_cost(field);
    run(d, selector, choice);
    if (d->index == CL_NO_CANDIDATE) {
        return;
    }
    double allowed = log_sum(field, d->scale);
    double logit = cl_logit_at(field, d->index);
    choice->log_z = CL_MIN(allowed - all, 0);
    choice->model_logprob = logit - field->top - plain;
    double others = 0;
    for (size_t rank = d->kept.begin; rank < d->kept.end; rank++) {
        others += exp((cl_ranked_logit(field, rank) - logit) * d->scale);
    }
    choice->logprob = CL_MIN(d->kept.end ? -log(others) : (logit - field->top) * d->scale - allowed, 0);
}

static cl_choice choose(draw *d, cl_selector *selector) {
    const cl_sampler_params *params = &selector->params;
    cl_field *field = &d->field;
    field->kernels = selector->kernels;
    field->work = &selector->work;
    d->key = cl_noise_key(params->seed, selector->step);
    d->scale = params->mirostat || is_greedy(params) ? 1 : 1 / (double)params->temperature;
    d->last = UINT64_MAX;
    d->lowest = -INFINITY;
    forget_leader(d);
    cl_choice choice = {.index = CL_NO_CANDIDATE};
    if (cl_field_survey(field)) {
        choice.index = likeliest(field);
        bool watches = selector->watches_mass && field->cursor && !field->gate;
        double total = watches ? cl_field_weigh(field, field->top, 1) : 0;
        (selector->measures ? run_and_measure : run)(d, selector, &choice);
        list_rejected(d, is_greedy(params), &choice);
        choice.checks = field->checks;
        choice.mostly_rejected = watches && !field->status && is_mostly_rejected(field, total);
    }
    choice.index = d->index == CL_NO_CANDIDATE ? choice.index : d->index;
    choice.status = field->status ? field->status : d->index == CL_NO_CANDIDATE ? CL_NOT_ALLOWED : CL_OK;
    return choice;
}

void cl_selector_restart(cl_selector *selector) {
    selector->step = 0;
    selector->mu = 2 * (double)selector->params.mirostat_tau;
}

void cl_selector_learn(cl_selector *selector, const cl_choice *kept) {
    selector->mu -= selector->params.mirostat_eta * (kept->surprise - selector->params.mirostat_tau);
}

cl_choice cl_select(cl_selector *selector, const cl_cursor *cursor, cl_candidate *candidates, size_t count) {
    draw d = {.field = {.cursor = cursor, .candidates = candidates, .count = count}};
    return choose(&d, selector);
}

/* ---- With part of a row ---- */

static void want(cl_remainder *rest, int32_t token) {
    if (!cl_bit(rest->known, token) && rest->wanted_count++ < CL_MOST_WANTED) {
        rest->wanted[rest->wanted_count - 1] = token;
    }
}

/* Only a narrow grammar leaves few that could be drawn. */
static void want_all_permitted(const draw *d, const cl_gate *gate, cl_remainder *rest) {
    const cl_field *field = &d->field;
    uint64_t *bits = gate && !field->status ? cl_allocate(field->blocks, sizeof *bits) : NULL;
    rest->wanted_count = bits && gate->narrow(gate->self, bits, false) ? 0 : CL_MOST_WANTED + 1;
    for (int32_t token = 0; (size_t)token < field->count && rest->wanted_count <= CL_MOST_WANTED; token++) {
        if (cl_bit(bits, token)) {
            want(rest, token);
        }
    }
    free(bits);
}

/* A token's noise is known without its logit, and few have enough to win from under the ceiling. */
static void want_lucky(const draw *d, cl_remainder *rest) {
    const cl_field *field = &d->field;
    double needed = d->score - ((double)rest->ceiling - field->top) * d->scale;
    for (size_t block = 0; block < field->blocks && rest->wanted_count <= CL_MOST_WANTED; block++) {
        size_t end = cl_block_noise_bound(d->key, (uint32_t)block) >= needed
                         ? CL_MIN((block + 1) * CL_BLOCK, field->count)
                         : 0;
        for (size_t token = block * CL_BLOCK; token < end; token++) {
            if (cl_noise_above(d->key, (uint32_t)token, needed - 1) >= needed) {
                want(rest, (int32_t)token);
            }
        }
    }
}

static bool leads(cl_field *field, size_t count, const cl_remainder *rest) {
    return count && field->ranked >= count && cl_ranked_logit(field, count - 1) > rest->ceiling;
}

/* Lists the missing logits that could change the choice. */
static void find_wanted(draw *d, const cl_selector *selector, const cl_choice *choice, const cl_gate *gate,
                        cl_remainder *rest) {
    const cl_sampler_params *params = &selector->params;
    cl_field *field = &d->field;
    bool by_rank = d->kept.end;
    bool is_sound = !choice->status && !d->left_nucleus && cl_field_rank(field, 1) && leads(field, 1, rest);
    if (selector->measures || params->mirostat || choice->mostly_rejected) { /* these weigh the whole row */
        rest->wanted_count = CL_MOST_WANTED + 1;
    } else if (!is_sound ||
               (by_rank ? !leads(field, is_greedy(params) ? 1 : (size_t)CL_MAX(params->top_k, 0), rest)
                        : params->top_p < 1 && cl_logit_at(field, d->index) <= rest->ceiling)) {
        want_all_permitted(d, gate, rest);
    } else if (!by_rank && d->lowest <= rest->ceiling) {
        want_lucky(d, rest);
    }
}

cl_choice cl_select_row(cl_selector *selector, const cl_cursor *cursor, const cl_gate *gate, const float *row,
                        cl_remainder *rest) {
    draw d = {
        .field = {.cursor = cursor, .gate = gate, .row = row, .count = (size_t)selector->vocabulary_size}};
    cl_choice choice = choose(&d, selector);
    if (rest) {
        find_wanted(&d, selector, &choice, gate, rest);
        choice.status = rest->wanted_count ? CL_UNDECIDED : choice.status;
    }
    return choice;
}

double cl_lead(const cl_selector *selector, const float *row, int32_t winner, int32_t rival) {
    const cl_sampler_params *params = &selector->params;
    uint64_t key = cl_noise_key(params->seed, selector->step);
    double luck =
        cl_noise_above(key, (uint32_t)winner, -INFINITY) - cl_noise_above(key, (uint32_t)rival, -INFINITY);
    double gap = (double)row[winner] - row[rival];
    double lead = gap + luck * (params->mirostat ? 1 : (double)params->temperature);
    /* However lucky the rival is, it cannot win while min-p cuts it off. */
    double to_be_kept = params->min_p > 0 ? gap + log((double)params->min_p) : 0;
    return CL_MAX(CL_MAX(lead, to_be_kept), 0);
}

cl_status cl_row_log_sum(cl_selector *selector, const float *row, double *sum) {
    cl_field field = {.kernels = selector->kernels,
                      .work = &selector->work,
                      .row = row,
                      .count = (size_t)selector->vocabulary_size};
    *sum = cl_field_survey(&field) ? field.top + log_sum(&field, 1) : NAN;
    return field.status;
}
