/* The plugin's half that runs inside ggml's graph. It reduces a row of logits to the highest few and
 * the mass of the rest, with operations that the CPU, Metal and CUDA backends all have.
 *
 * It is a sampler of its own because a chain skips, on the host, those that ran on the device. */
#include "llama/host.h"
#include "sequence/sequence.h"

typedef struct ggml_tensor tensor;
typedef struct ggml_context graph;

/* clang-format off */
#define DEVICE_FUNCTIONS(F) \
    F(int64_t, ggml_nelements, (const tensor *)) \
    F(void, ggml_set_output, (tensor *)) \
    F(tensor *, ggml_cont, (graph *, tensor *)) \
    F(tensor *, ggml_reshape_2d, (graph *, tensor *, int64_t, int64_t)) \
    F(tensor *, ggml_top_k, (graph *, tensor *, int)) \
    F(tensor *, ggml_get_rows, (graph *, tensor *, tensor *)) \
    F(tensor *, ggml_argmax, (graph *, tensor *)) \
    F(tensor *, ggml_scale, (graph *, tensor *, float)) \
    F(tensor *, ggml_sub, (graph *, tensor *, tensor *)) \
    F(tensor *, ggml_relu, (graph *, tensor *)) \
    F(tensor *, ggml_exp, (graph *, tensor *)) \
    F(tensor *, ggml_sum_rows, (graph *, tensor *)) \
    F(tensor *, ggml_concat, (graph *, tensor *, tensor *, int)) \
    F(void, ggml_backend_tensor_get, (const tensor *, void *, size_t, size_t)) \
    F(void, llama_synchronize, (struct llama_context *)) \
    F(float *, llama_get_sampled_logits_ith, (struct llama_context *, int32_t)) \
    F(float *, llama_get_sampled_probs_ith, (struct llama_context *, int32_t)) \
    F(int32_t *, llama_get_sampled_candidates_ith, (struct llama_context *, int32_t))
/* clang-format on */

typedef struct {
    DEVICE_FUNCTIONS(CL_DECLARE_FUNCTION)
} device_api;

typedef struct {
    device_api api;
    int32_t vocabulary_size, count;
    float temperature;
    tensor *row; /* in the current graph */
    float *fetched;
    cl_candidate *leading, *all;
} device;

static const char *device_name(const struct llama_sampler *sampler) {
    (void)sampler;
    return "canonical-leading";
}

static void device_apply(struct llama_sampler *sampler, cl_llama_candidates *candidates) {
    (void)sampler; /* on the host, all the logits are at hand already */
    (void)candidates;
}

static bool device_init(struct llama_sampler *sampler, void *buffer_type, uint32_t outputs_per_sequence) {
    (void)sampler;
    (void)buffer_type; /* the scheduler moves an operation that a backend lacks to the CPU */
    return outputs_per_sequence == 1;
}

/* The sum of exp(-shortfall / temperature). */
static tensor *mass_of(const device_api *api, graph *g, tensor *shortfall, float temperature) {
    return api->ggml_sum_rows(g, api->ggml_exp(g, api->ggml_scale(g, shortfall, -1 / temperature)));
}

/* Masses are relative to the least of the leading logits and capped at 1 a token. Nothing overflows,
 * and each leading token counts exactly 1, even among ties. */
static void device_build(struct llama_sampler *sampler, graph *g, struct ggml_cgraph *unused,
                         cl_llama_tensors *tensors) {
    (void)unused;
    device *d = cl_context_of(sampler);
    const device_api *api = &d->api;
    tensor *row = d->row = api->ggml_cont(g, tensors->logits);
    api->ggml_set_output(row); /* keeps its memory from being reused before a fetch */
    tensor *ids = api->ggml_top_k(g, row, d->count);
    tensor *values = api->ggml_get_rows(g, api->ggml_reshape_2d(g, row, 1, api->ggml_nelements(row)), ids);
    tensor *negated = api->ggml_reshape_2d(g, api->ggml_scale(g, values, -1), d->count, 1);
    tensor *least = api->ggml_get_rows(g, values, api->ggml_argmax(g, negated));
    tensor *shortfall = api->ggml_relu(g, api->ggml_scale(g, api->ggml_sub(g, row, least), -1));
    tensors->candidates = ids;
    tensors->logits = values;
    tensors->probs =
        api->ggml_concat(g, mass_of(api, g, shortfall, d->temperature), mass_of(api, g, shortfall, 1), 0);
}

static void device_forget_graph(struct llama_sampler *sampler) {
    ((device *)cl_context_of(sampler))->row = NULL;
}

static void destroy(device *d) {
    if (d) {
        free(d->fetched);
        free(d->leading);
        free(d->all);
        free(d);
    }
}

static void device_free(struct llama_sampler *sampler) {
    destroy(cl_context_of(sampler));
}

struct llama_sampler *cl_device_new(cl_vocab *vocab, const cl_symbol *symbols, int32_t count,
                                    float temperature, cl_error *error) {
    static const cl_llama_interface interface = {
        .name = device_name,
        .apply = device_apply,
        .free = device_free,
        .backend_init = device_init,
        .backend_apply = device_build,
        .backend_reset = device_forget_graph,
    };
    device_api *api = &(device_api){0};
    const char *missing = NULL;
    DEVICE_FUNCTIONS(CL_BIND_FUNCTION)
    if (missing) {
        cl_fail(error, CL_UNSUPPORTED, "this llama.cpp has no %s", missing);
        return NULL;
    }
    device *d = malloc(sizeof *d);
    if (d) {
        count = CL_MIN(CL_MAX(count, 1), vocab->size);
        *d = (device){*api,
                      vocab->size,
                      count,
                      temperature > 0 ? temperature : 1,
                      NULL,
                      cl_allocate((size_t)vocab->size, sizeof(float)),
                      cl_allocate((size_t)count, sizeof(cl_candidate)),
                      cl_allocate((size_t)vocab->size, sizeof(cl_candidate))};
    }
    if (!d || !d->fetched || !d->leading || !d->all) {
        destroy(d);
        cl_out_of_memory(error);
        return NULL;
    }
    return cl_host_of(vocab)->api.llama_sampler_init(&interface, d);
}

typedef struct {
    device *d;
    struct llama_context *context;
} fetcher;

static cl_candidate *fetch(void *context) {
    const fetcher *f = context;
    device *d = f->d;
    d->api.llama_synchronize(f->context);
    d->api.ggml_backend_tensor_get(d->row, d->fetched, 0, (size_t)d->vocabulary_size * sizeof(float));
    for (int32_t id = 0; id < d->vocabulary_size; id++) {
        d->all[id] = (cl_candidate){id, d->fetched[id], 0};
    }
    return d->all;
}

static double log_mass_of_rest(const device *d, float sum, float least, float temperature) {
    return isnan(sum) ? NAN : log(CL_MAX((double)sum - d->count, 0)) + (double)least / temperature;
}

cl_status cl_device_read(struct llama_sampler *device_sampler, struct llama_context *context,
                         cl_sequence *sequence) {
    device *d = cl_context_of(device_sampler);
    const float *logits = d->api.llama_get_sampled_logits_ith(context, -1);
    const float *sums = d->api.llama_get_sampled_probs_ith(context, -1);
    const int32_t *ids = d->api.llama_get_sampled_candidates_ith(context, -1);
    bool usable = d->row && logits && sums && ids;
    float least = INFINITY;
    for (int32_t i = 0; usable && i < d->count; i++) {
        d->leading[i] = (cl_candidate){ids[i], logits[i], 0};
        least = CL_MIN(least, logits[i]);
        usable = ids[i] >= 0 && ids[i] < d->vocabulary_size && !isnan(logits[i]);
    }
    if (!usable) {
        return CL_BAD_LOGITS;
    }
    cl_leading leading = {d->leading,
                          (size_t)d->count,
                          least,
                          log_mass_of_rest(d, sums[0], least, d->temperature),
                          log_mass_of_rest(d, sums[1], least, 1),
                          fetch,
                          &(fetcher){d, context}};
    return cl_sequence_read_row(sequence, &(cl_row){.leading = &leading});
}
