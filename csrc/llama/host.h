/* llama.cpp's ABI, as far as this library needs it. Nothing outside this folder depends on it. */
#pragma once

#include "select/select.h"

struct gguf_context;
struct ggml_context;
struct ggml_cgraph;
struct ggml_tensor;
struct llama_context;

/* llama_token_data_array */
typedef struct {
    cl_candidate *data;
    size_t size;
    int64_t selected;
    bool sorted;
} cl_llama_candidates;

/* llama_sampler_data */
typedef struct {
    struct ggml_tensor *logits, *probs, *sampled, *candidates;
} cl_llama_tensors;

/* llama_sampler_i. It has grown from six fields to twelve, and hosts ignore what they do not know. */
typedef struct {
    const char *(*name)(const struct llama_sampler *);
    void (*accept)(struct llama_sampler *, int32_t token);
    void (*apply)(struct llama_sampler *, cl_llama_candidates *);
    void (*reset)(struct llama_sampler *);
    struct llama_sampler *(*clone)(const struct llama_sampler *);
    void (*free)(struct llama_sampler *);
    bool (*backend_init)(struct llama_sampler *, void *buffer_type, uint32_t outputs_per_sequence);
    void (*backend_accept)(void);
    void (*backend_apply)(struct llama_sampler *, struct ggml_context *, struct ggml_cgraph *,
                          cl_llama_tensors *);
    void (*backend_set_input)(void);
    void (*backend_reset)(struct llama_sampler *);
    void (*copy_state)(const struct llama_sampler *from, struct llama_sampler *to);
    void (*room_to_grow[16])(void);
} cl_llama_interface;

/* llama_sampler. The context may be replaced by llama_sampler_copy, so it is never kept. */
typedef struct {
    const cl_llama_interface *interface;
    void *context;
} cl_llama_shell;

static inline void *cl_context_of(const struct llama_sampler *sampler) {
    return ((const cl_llama_shell *)sampler)->context;
}

/* gguf_init_params */
typedef struct {
    bool no_alloc;
    struct ggml_context **context;
} cl_gguf_params;

/* ggml_init_params */
typedef struct {
    size_t size;
    void *memory;
    bool no_alloc;
} cl_ggml_params;

/* A list of functions is a macro that applies F to each one's result, name and parameters. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are parts of a type */
#define CL_DECLARE_FUNCTION(result, name, parameters) result(*name) parameters;
#define CL_BIND_FUNCTION(result, name, parameters) \
    api->name = (result(*) parameters)cl_find_symbol(symbols, #name, &missing);
/* NOLINTEND(bugprone-macro-parentheses) */

/* Sets `missing` to the name if it is not there. */
void (*cl_find_symbol(const cl_symbol *symbols, const char *name, const char **missing))(void);

/* clang-format off */
#define CL_HOST_FUNCTIONS(F) \
    F(int, llama_vocab_type, (const struct llama_vocab *)) \
    F(int32_t, llama_vocab_n_tokens, (const struct llama_vocab *)) \
    F(const char *, llama_vocab_get_text, (const struct llama_vocab *, int32_t)) \
    F(float, llama_vocab_get_score, (const struct llama_vocab *, int32_t)) \
    F(int, llama_vocab_get_attr, (const struct llama_vocab *, int32_t)) \
    F(bool, llama_vocab_is_eog, (const struct llama_vocab *, int32_t)) \
    F(int32_t, llama_token_to_piece, (const struct llama_vocab *, int32_t, char *, int32_t, int32_t, bool)) \
    F(int32_t, llama_tokenize, \
      (const struct llama_vocab *, const char *, int32_t, int32_t *, int32_t, bool, bool)) \
    F(struct llama_sampler *, llama_sampler_init, (const cl_llama_interface *, void *)) \
    F(struct llama_sampler *, llama_sampler_init_dist, (uint32_t)) \
    F(uint32_t, llama_sampler_get_seed, (const struct llama_sampler *)) \
    F(void, llama_sampler_free, (struct llama_sampler *)) \
    F(struct gguf_context *, gguf_init_from_file, (const char *, cl_gguf_params)) \
    F(void, gguf_free, (struct gguf_context *)) \
    F(int64_t, gguf_find_key, (const struct gguf_context *, const char *)) \
    F(int, gguf_get_kv_type, (const struct gguf_context *, int64_t)) \
    F(const char *, gguf_get_val_str, (const struct gguf_context *, int64_t)) \
    F(int, gguf_get_arr_type, (const struct gguf_context *, int64_t)) \
    F(size_t, gguf_get_arr_n, (const struct gguf_context *, int64_t)) \
    F(const char *, gguf_get_arr_str, (const struct gguf_context *, int64_t, size_t))
/* clang-format on */

typedef struct {
    CL_HOST_FUNCTIONS(CL_DECLARE_FUNCTION)
} cl_host_api;

/* ---- load.c ---- */

/* What a cl_vocab keeps of its host. */
typedef struct {
    cl_host_api api;
    const struct llama_vocab *vocab;
    char model_name[64], pre_name[64];
    void *owned_model; /* freed with the vocabulary, if set */
    void (*free_model)(void *);
} cl_host;

static inline cl_host *cl_host_of(const cl_vocab *vocab) {
    return vocab->tokenizer.self;
}

/* cl_vocab_new with two more choices. `pre_name`, unless NULL, overrides the file's. */
cl_vocab *cl_vocab_load(const cl_symbol *symbols, const struct llama_vocab *vocab, const char *path,
                        const char *pre_name, bool always_fallback, cl_error *error);

/* Whether the pre-tokenizer's name is probably wrong. If so, `warning`, unless NULL, says why. */
bool cl_is_mislabelled(const cl_vocab *vocab, cl_error *warning);

/* ---- sampler.c ---- */

typedef struct {
    cl_cursor cursor;
    cl_selector selector;
    bool random_seed;
    bool awaits_accept; /* mirostat learns from a draw only once its token is kept */
    int32_t token;
    cl_choice choice;
} cl_plugin;
