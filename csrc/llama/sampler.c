/* The plugin: a llama_sampler_i around a cursor and a selector. */
#include "llama/host.h"

#define DEFAULT_SEED UINT32_MAX

static const cl_host_api *api_of(const cl_plugin *plugin) {
    return &cl_host_of(plugin->cursor.owned)->api;
}

static void restart(cl_plugin *plugin) {
    if (plugin->random_seed) { /* C has no portable entropy, and the host does */
        struct llama_sampler *donor = api_of(plugin)->llama_sampler_init_dist(DEFAULT_SEED);
        plugin->selector.params.seed = api_of(plugin)->llama_sampler_get_seed(donor);
        api_of(plugin)->llama_sampler_free(donor);
    }
    cl_selector_restart(&plugin->selector);
    cl_state_start(plugin->cursor.owned, &plugin->cursor.state);
    plugin->awaits_accept = false;
    plugin->choice = (cl_choice){0};
}

static const char *plugin_name(const struct llama_sampler *sampler) {
    (void)sampler;
    return "canonical";
}

static void plugin_accept(struct llama_sampler *sampler, int32_t token) {
    cl_plugin *plugin = cl_context_of(sampler);
    if (plugin->awaits_accept && token == plugin->token) {
        cl_selector_learn(&plugin->selector, &plugin->choice);
    }
    plugin->awaits_accept = false;
    cl_cursor_feed(&plugin->cursor, &token, 1);
}

/* What to select when the logits are unusable: stopping is better than going on with nonsense. */
static size_t way_out(const cl_vocab *vocab, const cl_llama_candidates *candidates) {
    size_t found = 0;
    for (size_t at = candidates->size; at-- > 0;) {
        if (cl_is_token(vocab, candidates->data[at].id) && cl_has(vocab, candidates->data[at].id, CL_ENDS)) {
            found = at;
        }
    }
    return found;
}

/* Candidates come with `p` at 0 unless an earlier stage normalized them, so a pass is seldom needed. */
static void mark_certain(cl_llama_candidates *candidates, size_t index) {
    if (candidates->data[0].p != 0 || candidates->data[index].p != 0) {
        for (size_t at = 0; at < candidates->size; at++) {
            candidates->data[at].p = 0;
        }
    }
    candidates->data[index].p = 1;
}

static void plugin_apply(struct llama_sampler *sampler, cl_llama_candidates *candidates) {
    cl_plugin *plugin = cl_context_of(sampler);
    const cl_vocab *vocab = plugin->cursor.owned;
    cl_choice *choice = &plugin->choice;
    cl_status closed = cl_vocab_status(vocab);
    *choice =
        cl_select(&plugin->selector, closed ? NULL : &plugin->cursor, candidates->data, candidates->size);
    choice->status = closed ? closed : choice->status;
    size_t index = choice->index != CL_NO_CANDIDATE ? choice->index : way_out(vocab, candidates);
    plugin->selector.step++;
    plugin->awaits_accept = !choice->status;
    plugin->token = candidates->size ? candidates->data[index].id : CL_NONE;
    candidates->selected = candidates->size ? (int64_t)index : CL_NONE;
    candidates->sorted = false;
    if (candidates->size) {
        mark_certain(candidates, index);
    }
}

static void plugin_reset(struct llama_sampler *sampler) {
    restart(cl_context_of(sampler));
}

/* Everything but the working memory, which stays where it is. */
static void assign(cl_plugin *to, const cl_plugin *from) {
    cl_workspace work = to->selector.work;
    cl_vocab_retain(from->cursor.owned);
    cl_vocab_free(to->cursor.owned);
    *to = *from;
    to->selector.work = work;
}

static void plugin_copy(const struct llama_sampler *from, struct llama_sampler *to) {
    assign(cl_context_of(to), cl_context_of(from));
}

static void plugin_free(struct llama_sampler *sampler) {
    cl_plugin *plugin = cl_context_of(sampler);
    cl_workspace_free(&plugin->selector.work);
    cl_vocab_free(plugin->cursor.owned);
    free(plugin);
}

static struct llama_sampler *wrap_copy(const cl_plugin *original);

static struct llama_sampler *plugin_clone(const struct llama_sampler *sampler) {
    return wrap_copy(cl_context_of(sampler));
}

static struct llama_sampler *wrap_copy(const cl_plugin *original) {
    static const cl_llama_interface interface = {
        .name = plugin_name,
        .accept = plugin_accept,
        .apply = plugin_apply,
        .reset = plugin_reset,
        .clone = plugin_clone,
        .free = plugin_free,
        .copy_state = plugin_copy,
    };
    cl_plugin *plugin = cl_allocate(1, sizeof *plugin);
    if (!plugin) {
        return NULL;
    }
    assign(plugin, original);
    return api_of(plugin)->llama_sampler_init(&interface, plugin);
}

cl_sampler_params cl_sampler_defaults(void) {
    return (cl_sampler_params){.seed = DEFAULT_SEED,
                               .temperature = 0.8F,
                               .top_k = 40,
                               .typical_p = 1,
                               .top_p = 0.95F,
                               .min_p = 0.05F,
                               .mirostat_tau = 5,
                               .mirostat_eta = 0.1F};
}

static cl_status validate(const cl_sampler_params *params, cl_error *error) {
    if (!(params->temperature >= 0) || isinf(params->temperature)) {
        return cl_fail(error, CL_BAD_ARGUMENT, "the temperature must be finite and at least 0");
    }
    if (isnan(params->typical_p) || isnan(params->top_p) || isnan(params->min_p)) {
        return cl_fail(error, CL_BAD_ARGUMENT, "typical_p, top_p and min_p must be numbers");
    }
    if (params->mirostat < 0 || params->mirostat > 2 ||
        !isfinite(params->mirostat_tau + params->mirostat_eta)) {
        return cl_fail(error, CL_BAD_ARGUMENT, "mirostat must be 0, 1 or 2, with a finite tau and eta");
    }
    return CL_OK;
}

struct llama_sampler *cl_sampler_new(cl_vocab *vocab, const cl_sampler_params *params, cl_error *error) {
    if (validate(params, error)) {
        return NULL;
    }
    cl_plugin plugin = {
        .cursor = {.owned = vocab, .rules = cl_rules_from(vocab, params->flags)},
        .selector = {.params = *params, .kernels = cl_best_kernels(), .vocabulary_size = vocab->size},
        .random_seed = params->seed == DEFAULT_SEED,
    };
    restart(&plugin);
    struct llama_sampler *sampler = wrap_copy(&plugin);
    if (!sampler) {
        cl_out_of_memory(error);
    }
    return sampler;
}

cl_status cl_sampler_status(const struct llama_sampler *sampler) {
    return ((const cl_plugin *)cl_context_of(sampler))->choice.status;
}
