/* The filter: a llama_sampler_i that follows the sequence, masks each step and tells of lapses. */
#include "llama/filter.h"

typedef struct {
    cl_cursor cursor;
    cl_filter_params params;
    cl_probes probes;
    cl_masker masker;
    bool no_grammar_ahead;
    bool cloned; /* it may be a discarded guess, so where it stops says nothing about the output */

    struct progress {
        size_t accepted, drawn;
        bool applied, last_was_drawn;
        cl_lapse_cause cause;          /* if the token that the last apply leads to is not allowed */
        cl_strictness outside_grammar; /* of a grammar that is not in the chain */
        size_t prompt_lapse;           /* 1 + the index of one that has not been told yet, or 0 */
    } now;
} filter;

static void tell(const filter *f, cl_lapse_cause cause, size_t index, size_t drawn) {
    if (f->params.on_lapse) {
        f->params.on_lapse(f->params.user, &(cl_lapse){cause, index, drawn});
    }
}

static void tell_if_cut_short(const filter *f) {
    if (f->now.last_was_drawn && !f->cloned && !cl_cursor_can_end(&f->cursor)) {
        tell(f, CL_LAPSE_CUT_SHORT, f->now.accepted - 1, f->now.drawn - 1);
    }
}

static const char *filter_name(const struct llama_sampler *sampler) {
    (void)sampler;
    return "canonical-filter";
}

static void filter_accept(struct llama_sampler *sampler, int32_t token) {
    filter *f = cl_context_of(sampler);
    const cl_vocab *vocab = f->cursor.owned;
    bool ends_well =
        cl_is_token(vocab, token) && cl_has(vocab, token, CL_ENDS) && cl_may_choose(&f->cursor, token);
    if (cl_cursor_feed(&f->cursor, &token, 1) && !ends_well) {
        if (f->now.applied) {
            tell(f, f->now.cause, f->now.accepted, f->now.drawn);
        } else {
            f->now.prompt_lapse = f->now.accepted + 1;
        }
    }
    f->now.accepted++;
    f->now.drawn += f->now.applied;
    f->now.last_was_drawn = f->now.applied;
    f->now.applied = false;
    f->now.outside_grammar = CL_NO_GRAMMAR;
}

static cl_strictness strictness(const filter *f, const cl_llama_candidates *candidates) {
    cl_strictness seen = cl_strictness_seen(&f->probes, candidates);
    if (f->no_grammar_ahead) { /* then it is the program that narrows the choice, as a reasoning budget does
                                */
        return seen == CL_TIGHT_GRAMMAR ? CL_NO_GRAMMAR : f->now.outside_grammar;
    }
    return CL_MAX(seen, f->now.outside_grammar);
}

static void filter_apply(struct llama_sampler *sampler, cl_llama_candidates *candidates) {
    filter *f = cl_context_of(sampler);
    if (f->now.prompt_lapse) {
        tell(f, CL_LAPSE_PROMPT, f->now.prompt_lapse - 1, f->now.drawn);
        f->now.prompt_lapse = 0;
    }
    f->now.cause = cl_masker_apply(&f->masker, &f->cursor, candidates, &f->params, strictness(f, candidates));
    f->now.applied = true;
}

static void filter_reset(struct llama_sampler *sampler) {
    filter *f = cl_context_of(sampler);
    tell_if_cut_short(f);
    cl_state_start(f->cursor.owned, &f->cursor.state);
    f->now = (struct progress){0};
}

/* Everything but the working memory, which stays where it is. */
static void assign(filter *to, const filter *from) {
    cl_masker masker = to->masker;
    cl_vocab_retain(from->cursor.owned);
    cl_vocab_free(to->cursor.owned);
    *to = *from;
    to->masker = masker;
}

static void filter_copy(const struct llama_sampler *from, struct llama_sampler *to) {
    filter *original = cl_context_of(from);
    original->cloned = true;
    assign(cl_context_of(to), original);
}

static void filter_free(struct llama_sampler *sampler) {
    filter *f = cl_context_of(sampler);
    tell_if_cut_short(f);
    cl_masker_free(&f->masker);
    cl_vocab_free(f->cursor.owned);
    free(f);
}

static struct llama_sampler *wrap_copy(const filter *original);

static struct llama_sampler *filter_clone(const struct llama_sampler *sampler) {
    filter *original = cl_context_of(sampler);
    original->cloned = true;
    return wrap_copy(original);
}

static struct llama_sampler *wrap_copy(const filter *original) {
    static const cl_llama_interface interface = {
        .name = filter_name,
        .accept = filter_accept,
        .apply = filter_apply,
        .reset = filter_reset,
        .clone = filter_clone,
        .free = filter_free,
        .copy_state = filter_copy,
    };
    filter *f = cl_allocate(1, sizeof *f);
    if (!f) {
        return NULL;
    }
    assign(f, original);
    return cl_host_of(f->cursor.owned)->api.llama_sampler_init(&interface, f);
}

cl_filter_params cl_filter_defaults(void) {
    return (cl_filter_params){.yield_above = 0.5F};
}

struct llama_sampler *cl_filter_new(cl_vocab *vocab, const cl_filter_params *params, cl_error *error) {
    if (!(params->yield_above >= 0 && params->yield_above <= 1)) {
        cl_fail(error, CL_BAD_ARGUMENT, "yield_above must be from 0 to 1");
        return NULL;
    }
    filter start = {
        .cursor = {.owned = vocab, .rules = cl_rules_from(vocab, params->flags)},
        .params = *params,
        .probes = cl_probes_of(vocab),
    };
    cl_state_start(vocab, &start.cursor.state);
    struct llama_sampler *sampler = wrap_copy(&start);
    if (!sampler) {
        cl_out_of_memory(error);
    }
    return sampler;
}

void cl_filter_consult(struct llama_sampler *sampler, struct llama_sampler *grammar) {
    filter *f = cl_context_of(sampler);
    f->now.outside_grammar = cl_strictness_asked(&f->probes, grammar);
}

void cl_filter_expect_grammar(struct llama_sampler *sampler, bool applied) {
    filter *f = cl_context_of(sampler);
    f->no_grammar_ahead = !applied;
}

void cl_filter_resume(struct llama_sampler *sampler) {
    filter *f = cl_context_of(sampler);
    cl_state_open(f->cursor.owned, &f->cursor.state, 1);
}
