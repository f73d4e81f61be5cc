/* The sampler that runs inside ggml's graph. It keeps a row of logits on the device, and sends back the
 * highest few. The rest is fetched only as far as a draw needs it.
 *
 * It has no settings, because llama.cpp reserves its graph again whenever a context's samplers change. */
#include "llama/device.h"

#include "base/bits.h"
#include "sequence/sequence.h"

typedef struct ggml_tensor tensor;
typedef struct ggml_context arena;
struct ggml_backend_buffer;
struct ggml_backend_buffer_type;

#define TYPE_F32 0

/* clang-format off */
#define DEVICE_FUNCTIONS(F) \
    F(size_t, ggml_tensor_overhead, (void)) \
    F(arena *, ggml_init, (cl_ggml_params)) \
    F(void, ggml_free, (arena *)) \
    F(tensor *, ggml_new_tensor_1d, (arena *, unsigned, int64_t)) \
    F(int64_t, ggml_nelements, (const tensor *)) \
    F(tensor *, ggml_cpy, (arena *, tensor *, tensor *)) \
    F(tensor *, ggml_reshape_2d, (arena *, tensor *, int64_t, int64_t)) \
    F(tensor *, ggml_top_k, (arena *, tensor *, int)) \
    F(tensor *, ggml_get_rows, (arena *, tensor *, tensor *)) \
    F(struct ggml_backend_buffer *, ggml_backend_alloc_ctx_tensors_from_buft, \
      (arena *, struct ggml_backend_buffer_type *)) \
    F(void, ggml_backend_buffer_free, (struct ggml_backend_buffer *)) \
    F(void, ggml_backend_tensor_get, (const tensor *, void *, size_t, size_t)) \
    F(float *, llama_get_sampled_logits_ith, (struct llama_context *, int32_t)) \
    F(int32_t *, llama_get_sampled_candidates_ith, (struct llama_context *, int32_t))
/* clang-format on */

typedef struct {
    DEVICE_FUNCTIONS(CL_DECLARE_FUNCTION)
} device_api;

typedef struct {
    device_api api;
    int32_t size, leading;
    /* The row has memory of its own, since a batch may run several graphs, and each reuses the last one's. */
    arena *arena;
    tensor *kept;
    struct ggml_backend_buffer *buffer;
    cl_device_row row;
    uint64_t *known;
    float ceiling;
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
    device *d = cl_context_of(sampler);
    if (outputs_per_sequence == 1 && !d->buffer) {
        d->buffer = d->api.ggml_backend_alloc_ctx_tensors_from_buft(d->arena, buffer_type);
    }
    d->row.is_ready = d->buffer;
    return d->row.is_ready;
}

static void device_build(struct llama_sampler *sampler, arena *g, struct ggml_cgraph *unused,
                         cl_llama_tensors *tensors) {
    (void)unused;
    const device *d = cl_context_of(sampler);
    const device_api *api = &d->api;
    /* llama.cpp also calls this with a row of another size, only to count the nodes. */
    int64_t size = api->ggml_nelements(tensors->logits);
    tensor *row = api->ggml_cpy(g, tensors->logits,
                                size == d->size ? d->kept : api->ggml_new_tensor_1d(g, TYPE_F32, size));
    tensors->candidates = api->ggml_top_k(g, row, d->leading);
    tensors->logits = api->ggml_get_rows(g, api->ggml_reshape_2d(g, row, 1, size), tensors->candidates);
}

static void destroy(device *d) {
    if (d) {
        d->api.ggml_backend_buffer_free(d->buffer);
        d->api.ggml_free(d->arena);
        free(d->row.logits);
        free(d->known);
        free(d);
    }
}

static void device_free(struct llama_sampler *sampler) {
    destroy(cl_context_of(sampler));
}

struct llama_sampler *cl_device_new(cl_vocab *vocab, const cl_symbol *symbols, int32_t leading,
                                    cl_error *error) {
    static const cl_llama_interface interface = {
        .name = device_name,
        .apply = device_apply,
        .free = device_free,
        .backend_init = device_init,
        .backend_apply = device_build,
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
        *d = (device){*api,
                      vocab->size,
                      CL_MIN(CL_MAX(leading, 1), vocab->size),
                      .arena = api->ggml_init((cl_ggml_params){api->ggml_tensor_overhead(), NULL, true}),
                      .row.logits = cl_allocate((size_t)vocab->size, sizeof(float)),
                      .known = cl_allocate(cl_bit_words(vocab->size), sizeof(uint64_t))};
    }
    if (!d || !d->arena || !d->row.logits || !d->known) {
        destroy(d);
        cl_out_of_memory(error);
        return NULL;
    }
    d->kept = api->ggml_new_tensor_1d(d->arena, TYPE_F32, d->size);
    return cl_host_of(vocab)->api.llama_sampler_init(&interface, d);
}

const cl_device_row *cl_device_row_of(const struct llama_sampler *sampler) {
    return &((const device *)cl_context_of(sampler))->row;
}

static void fetch_range(device *d, size_t first, size_t count) {
    d->api.ggml_backend_tensor_get(d->kept, d->row.logits + first, first * sizeof(float),
                                   count * sizeof(float));
    d->row.bytes += count * sizeof(float);
}

void cl_device_fetch(struct llama_sampler *sampler, const int32_t *tokens, size_t count) {
    device *d = cl_context_of(sampler);
    if (count > CL_MOST_WANTED && !d->row.is_whole) {
        fetch_range(d, 0, (size_t)d->size);
        d->row.is_whole = true;
    }
    for (size_t i = 0; i < count && !d->row.is_whole; i++) {
        if (!cl_bit(d->known, tokens[i])) {
            fetch_range(d, (size_t)tokens[i], 1);
            cl_bit_put(d->known, tokens[i], true);
        }
    }
}

cl_status cl_device_receive(struct llama_sampler *sampler, struct llama_context *context, int32_t index) {
    device *d = cl_context_of(sampler);
    const float *logits = d->api.llama_get_sampled_logits_ith(context, index);
    const int32_t *ids = d->api.llama_get_sampled_candidates_ith(context, index);
    if (!d->row.is_ready || !logits || !ids) {
        return CL_BAD_ARGUMENT;
    }
    for (int32_t token = 0; token < d->size; token++) {
        d->row.logits[token] = -INFINITY;
    }
    memset(d->known, 0, cl_bit_words(d->size) * sizeof *d->known);
    d->row.bytes += (size_t)d->leading * (sizeof *logits + sizeof *ids);
    d->row.is_whole = false;
    d->ceiling = INFINITY;
    for (int32_t i = 0; i < d->leading && !d->row.is_whole; i++) {
        if (ids[i] < 0 || ids[i] >= d->size || isnan(logits[i])) { /* a backend may do anything with NaN */
            cl_device_fetch(sampler, NULL, SIZE_MAX);
        } else {
            d->row.logits[ids[i]] = logits[i];
            d->ceiling = CL_MIN(d->ceiling, logits[i]);
            cl_bit_put(d->known, ids[i], true);
        }
    }
    return CL_OK;
}

cl_status cl_device_offer(struct llama_sampler *sampler, cl_sequence *sequence, const float *adjusted,
                          bool *was_read) {
    const device *d = cl_context_of(sampler);
    cl_remainder rest = {d->known, d->ceiling, .wanted_count = 0};
    cl_status status =
        cl_sequence_read_row(sequence, &(cl_row){d->row.logits, adjusted, d->row.is_whole ? NULL : &rest});
    cl_device_fetch(sampler, rest.wanted, rest.wanted_count);
    *was_read = !rest.wanted_count;
    return status;
}
