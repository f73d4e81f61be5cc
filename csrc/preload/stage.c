/* The stage that goes into each chain: the filter, and what it takes to live in a program that does
 * not know of it. */
#include "preload/preload.h"

/* A stage's context. It is NULL in a clone for which memory ran out. */
typedef struct {
    struct llama_sampler *filter;
    bool started;        /* something has been accepted or applied since the last reset */
    bool fed;            /* it has been given a prompt */
    bool drafts;         /* it only proposes tokens, which another chain checks */
    bool behind_grammar; /* in its own chain */
} stage;

static atomic_bool program_feeds_prompts;

/* llama.cpp's programs keep the grammar outside the chain, and give each token first to the grammar
 * and then to the chain. This is the grammar between those two calls. */
static _Thread_local struct llama_sampler *grammar_beside;
static _Thread_local int32_t grammar_token;
/* The candidates to which a grammar has been applied since a stage last was. It is only compared. */
static _Thread_local const cl_llama_candidates *narrowed_by_grammar;

static const char *stage_name(const struct llama_sampler *sampler) {
    (void)sampler;
    return "canonical-filter";
}

static void stage_accept(struct llama_sampler *sampler, int32_t token) {
    stage *s = cl_context_of(sampler);
    if (!s || s->drafts) {
        return;
    }
    if (!s->started) {
        s->started = s->fed = true;
        atomic_store(&program_feeds_prompts, true);
    }
    cl_interface_of(s->filter)->accept(s->filter, token);
    if (grammar_beside && token == grammar_token) {
        cl_filter_consult(s->filter, grammar_beside);
    }
}

/* Where other chains are given the prompt, one that never is belongs to a draft. It could not judge
 * without the prompt, and what it draws is not output. */
static void start_without_prompt(stage *s) {
    s->started = true;
    s->drafts = !s->fed && atomic_load(&program_feeds_prompts);
    cl_filter_resume(s->filter);
    if (!s->drafts) {
        CL_SAY_ONCE("this program does not show its sampler the prompt, so the output is checked alone");
    }
}

static void stage_apply(struct llama_sampler *sampler, cl_llama_candidates *candidates) {
    stage *s = cl_context_of(sampler);
    if (s && !s->started) {
        start_without_prompt(s);
    }
    if (s && !s->drafts) {
        cl_filter_expect_grammar(s->filter, s->behind_grammar || candidates == narrowed_by_grammar);
        cl_interface_of(s->filter)->apply(s->filter, candidates);
    }
    narrowed_by_grammar = NULL;
}

static void stage_reset(struct llama_sampler *sampler) {
    stage *s = cl_context_of(sampler);
    if (s) {
        s->started = s->drafts = false;
        cl_interface_of(s->filter)->reset(s->filter);
    }
}

static void stage_free(struct llama_sampler *sampler) {
    stage *s = cl_context_of(sampler);
    if (s) {
        cl_llama()->llama_sampler_free(s->filter);
    }
    free(s);
}

/* llama.cpp runs a stage that answers no, and all that follow it, on the CPU. */
static bool stage_backend_init(struct llama_sampler *sampler, void *buffer_type, uint32_t outputs) {
    (void)sampler;
    (void)buffer_type;
    (void)outputs;
    CL_SAY_ONCE("the filter cannot sample on the backend, so sampling stays on the CPU");
    return false;
}

static struct llama_sampler *stage_clone(const struct llama_sampler *sampler);

static const cl_llama_interface interface = {
    .name = stage_name,
    .accept = stage_accept,
    .apply = stage_apply,
    .reset = stage_reset,
    .clone = stage_clone,
    .free = stage_free,
    .backend_init = stage_backend_init,
};

/* Takes over the filter. Never NULL, because llama.cpp does not check. */
static struct llama_sampler *wrap(stage contents) {
    stage *s = contents.filter ? malloc(sizeof *s) : NULL;
    if (s) {
        *s = contents;
    } else {
        cl_say("NOT active for one chain: out of memory");
        cl_llama()->llama_sampler_free(contents.filter);
    }
    return cl_llama()->llama_sampler_init(&interface, s);
}

static struct llama_sampler *stage_clone(const struct llama_sampler *sampler) {
    const stage *s = cl_context_of(sampler);
    stage copy = s ? *s : (stage){0};
    copy.filter = s ? cl_interface_of(s->filter)->clone(s->filter) : NULL;
    return wrap(copy);
}

static bool is_named(const struct llama_sampler *sampler, const char *name) {
    const cl_llama_interface *its = sampler ? cl_interface_of(sampler) : NULL;
    /* llama.cpp marks a name with a sign or a question mark. */
    return its && its->name && strstr(its->name(sampler), name);
}

static bool is_grammar(const struct llama_sampler *sampler) {
    return is_named(sampler, "grammar") || is_named(sampler, "llguidance");
}

static bool is_stage(const struct llama_sampler *sampler) {
    return sampler && cl_interface_of(sampler) == &interface;
}

/* Bias and grammars must win, and could otherwise forbid all that the filter left. */
static bool goes_before_filter(const struct llama_sampler *sampler) {
    return is_grammar(sampler) || is_named(sampler, "logit-bias");
}

/* A chain of no more than these draws nothing. Drafts run one on the backend, to shorten their rows. */
static bool needs_filter(const struct llama_sampler *sampler) {
    return !goes_before_filter(sampler) && !is_named(sampler, "top-k");
}

/* The place of the last sampler in the chain that passes the test, or CL_NONE. */
static int32_t find_last(struct llama_sampler *chain, bool (*test)(const struct llama_sampler *)) {
    int32_t at = cl_llama()->llama_sampler_chain_n(chain) - 1;
    while (at >= 0 && !test(cl_llama()->llama_sampler_chain_get(chain, at))) {
        at--;
    }
    return at;
}

/* A chain grows at its end only, so all that is to follow goes round. */
static void insert(struct llama_sampler *chain, int32_t at, struct llama_sampler *sampler) {
    const cl_originals *llama = cl_llama();
    int32_t following = llama->llama_sampler_chain_n(chain) - at;
    llama->llama_sampler_chain_add(chain, sampler);
    while (following-- > 0) {
        llama->llama_sampler_chain_add(chain, llama->llama_sampler_chain_remove(chain, at));
    }
}

/* Puts the filter right behind the last bias or grammar, now that `added` has joined the chain. */
static void place_filter(struct llama_sampler *chain, const struct llama_sampler *added) {
    int32_t at = find_last(chain, is_stage);
    struct llama_sampler *moving = NULL;
    if (at != CL_NONE && goes_before_filter(added)) {
        moving = cl_llama()->llama_sampler_chain_remove(chain, at);
    } else if (at == CL_NONE && needs_filter(added)) {
        struct llama_sampler *filter = cl_model_filter();
        moving = filter ? wrap((stage){.filter = filter}) : NULL;
    }
    stage *s = moving ? cl_context_of(moving) : NULL;
    if (s) {
        s->behind_grammar = find_last(chain, is_grammar) != CL_NONE;
    }
    if (moving) {
        insert(chain, find_last(chain, goes_before_filter) + 1, moving);
    }
}

/* llama.cpp itself adds to a chain only to clone one, which must stay as it is. */
void cl_stage_add(struct llama_sampler *chain, struct llama_sampler *sampler, const void *caller) {
    const cl_originals *llama = cl_llama();
    llama->llama_sampler_chain_add(chain, sampler);
    if (llama->missing) {
        CL_SAY_ONCE("NOT active: this llama.cpp is not supported: it has no %s", llama->missing);
    } else if (sampler && !cl_is_inside_llama(caller)) {
        place_filter(chain, sampler);
    }
}

void cl_stage_applying(const struct llama_sampler *sampler, const cl_llama_candidates *candidates) {
    if (is_grammar(sampler)) {
        narrowed_by_grammar = candidates;
    }
}

void cl_stage_accepted(struct llama_sampler *sampler, int32_t token) {
    if (is_grammar(sampler)) {
        grammar_beside = sampler;
        grammar_token = token;
    } else if (is_named(sampler, "chain")) {
        grammar_beside = NULL;
    }
}

void cl_stage_forget_grammar(void) {
    grammar_beside = NULL;
    narrowed_by_grammar = NULL;
}
