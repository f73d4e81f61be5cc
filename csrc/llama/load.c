/* Reads a vocabulary from llama.cpp. Token attributes come from the loaded model, because loading
 * rewrites them; merges come from the file, because the API does not give them out. */
#include "llama/host.h"

#include <stdio.h>

enum { VOCAB_NONE = 0, VOCAB_SPM = 1, VOCAB_BPE = 2, VOCAB_WPM = 3 };
enum { ATTR_UNKNOWN = 1, ATTR_CONTROL = 8, ATTR_USER_DEFINED = 16, ATTR_LSTRIP = 128, ATTR_RSTRIP = 256 };
enum { GGUF_STRING = 8, GGUF_ARRAY = 9 };

#define MISLABELLED_SHARE 0.005 /* of all tokens */

void (*cl_find_symbol(const cl_symbol *symbols, const char *name, const char **missing))(void) {
    for (; symbols->name; symbols++) {
        if (symbols->function && strcmp(symbols->name, name) == 0) {
            return symbols->function;
        }
    }
    *missing = name;
    return NULL;
}

typedef struct {
    const cl_host_api *api;
    const struct llama_vocab *vocab;
    struct gguf_context *file;
    int64_t merges_key;
} reader;

static cl_bytes text_of(void *self, int32_t token) {
    reader *r = self;
    return cl_string(r->api->llama_vocab_get_text(r->vocab, token));
}

static size_t piece_of(void *self, int32_t token, uint8_t *out) {
    reader *r = self;
    int32_t size = r->api->llama_token_to_piece(r->vocab, token, (char *)out, CL_MAX_PIECE, 0, true);
    return size < 0 ? CL_MAX_PIECE + 1 : (size_t)size;
}

static uint16_t flags_of(void *self, int32_t token) {
    reader *r = self;
    int attributes = r->api->llama_vocab_get_attr(r->vocab, token);
    return (uint16_t)((attributes & (ATTR_UNKNOWN | ATTR_CONTROL) ? CL_SPECIAL | CL_HIDDEN : 0) |
                      (attributes & ATTR_USER_DEFINED ? CL_SPECIAL : 0) |
                      (attributes & ATTR_LSTRIP ? CL_STRIPS_LEFT : 0) |
                      (attributes & ATTR_RSTRIP ? CL_STRIPS_RIGHT : 0) |
                      (r->api->llama_vocab_is_eog(r->vocab, token) ? CL_ENDS : 0));
}

static float score_of(void *self, int32_t token) {
    reader *r = self;
    return r->api->llama_vocab_get_score(r->vocab, token);
}

static cl_bytes merge_of(void *self, size_t rank) {
    reader *r = self;
    return cl_string(r->api->gguf_get_arr_str(r->file, r->merges_key, rank));
}

static int32_t tokenize(void *self, cl_bytes text, int32_t *ids, int32_t capacity) {
    cl_host *host = self;
    return host->api.llama_tokenize(host->vocab, (const char *)text.data, (int32_t)text.size, ids, capacity,
                                    false, true);
}

static void destroy(void *self) {
    cl_host *host = self;
    if (host->owned_model) {
        host->free_model(host->owned_model);
    }
    free(host);
}

/* ggml aborts if asked for the wrong type. */
static const char *string_at(const reader *r, const char *key) {
    int64_t id = r->api->gguf_find_key(r->file, key);
    return id >= 0 && r->api->gguf_get_kv_type(r->file, id) == GGUF_STRING
               ? r->api->gguf_get_val_str(r->file, id)
               : "";
}

static size_t count_strings(const reader *r, int64_t id) {
    bool listed = id >= 0 && r->api->gguf_get_kv_type(r->file, id) == GGUF_ARRAY &&
                  r->api->gguf_get_arr_type(r->file, id) == GGUF_STRING;
    return listed ? r->api->gguf_get_arr_n(r->file, id) : 0;
}

/* Takes over `host`. */
static cl_vocab *assemble(cl_host *host, reader *r, bool always_fallback, cl_error *error) {
    int type = r->api->llama_vocab_type(r->vocab);
    int32_t count = r->api->llama_vocab_n_tokens(r->vocab);
    if (type == VOCAB_NONE || type == VOCAB_WPM) {
        cl_fail(error, CL_UNSUPPORTED, "the '%s' tokenizer cannot be served: %s", host->model_name,
                type == VOCAB_NONE ? "the model has no vocabulary" : "WordPiece does not preserve text");
    } else if (!strcmp(host->pre_name, "whitespace")) {
        /* It drops whitespace, or under another tokenizer makes llama.cpp abort on two spaces. */
        cl_fail(error, CL_UNSUPPORTED,
                "the 'whitespace' pre-tokenizer cannot be served: it does not preserve text");
    } else if (!strcmp(host->pre_name, "jais-2")) {
        cl_fail(error, CL_UNSUPPORTED,
                "the 'jais-2' pre-tokenizer cannot be served: it splits whitespace by a run's whole length, "
                "which cannot be checked token by token; use this model without canonical-llama");
    } else if (count_strings(r, r->api->gguf_find_key(r->file, "tokenizer.ggml.tokens")) != (size_t)count) {
        cl_fail(error, CL_BAD_FILE, "the file does not hold the vocabulary that was loaded");
    } else {
        bool plain_bpe = !strcmp(host->model_name, "gpt2") || !strcmp(host->model_name, "gemma4");
        cl_source source = {
            .model = type == VOCAB_SPM                ? CL_MODEL_SENTENCEPIECE
                     : type == VOCAB_BPE && plain_bpe ? CL_MODEL_BPE
                                                      : CL_MODEL_OTHER,
            .model_name = host->model_name,
            .pre_name = host->pre_name,
            .always_fallback = always_fallback,
            .token_count = count,
            .merge_count = count_strings(r, r->merges_key),
            .self = r,
            .text = text_of,
            .piece = piece_of,
            .flags = flags_of,
            .score = score_of,
            .merge = merge_of,
            .tokenizer = {host, tokenize, destroy},
        };
        return cl_vocab_assemble(&source, error);
    }
    free(host);
    return NULL;
}

cl_vocab *cl_vocab_load(const cl_symbol *symbols, const struct llama_vocab *vocab, const char *path,
                        const char *pre_name, bool always_fallback, cl_error *error) {
    if (!symbols || !vocab || !path) {
        cl_fail(error, CL_BAD_ARGUMENT, "the host's symbols, a vocabulary and a path are all needed");
        return NULL;
    }
    cl_host_api *api = &(cl_host_api){0};
    const char *missing = NULL;
    CL_HOST_FUNCTIONS(CL_BIND_FUNCTION)
    if (missing) {
        cl_fail(error, CL_UNSUPPORTED, "this llama.cpp is not supported: it has no %s", missing);
        return NULL;
    }
    reader r = {api, vocab, api->gguf_init_from_file(path, (cl_gguf_params){true, NULL}), 0};
    if (!r.file) {
        cl_fail(error, CL_BAD_FILE, "cannot read %.200s as a GGUF file", path);
        return NULL;
    }
    r.merges_key = api->gguf_find_key(r.file, "tokenizer.ggml.merges");
    cl_vocab *result = NULL;
    cl_host *host = cl_allocate(1, sizeof *host);
    if (host) {
        *host = (cl_host){.api = *api, .vocab = vocab};
        (void)snprintf(host->model_name, sizeof host->model_name, "%s",
                       string_at(&r, "tokenizer.ggml.model"));
        pre_name = !strcmp(host->model_name, "gemma4") ? "gemma4"
                   : pre_name                          ? pre_name
                                                       : string_at(&r, "tokenizer.ggml.pre");
        (void)snprintf(host->pre_name, sizeof host->pre_name, "%s", pre_name);
        result = assemble(host, &r, always_fallback, error);
    } else {
        cl_out_of_memory(error);
    }
    api->gguf_free(r.file);
    return result;
}

cl_vocab *cl_vocab_new(const cl_symbol *host, const struct llama_vocab *vocab, const char *gguf_path,
                       cl_error *error) {
    return cl_vocab_load(host, vocab, gguf_path, NULL, false, error);
}

bool cl_is_mislabelled(const cl_vocab *vocab, cl_error *warning) {
    int32_t cut = vocab->native ? cl_count_cut_tokens(vocab) : 0;
    if (cut <= MISLABELLED_SHARE * vocab->size) {
        return false;
    }
    const char *name = cl_host_of(vocab)->pre_name;
    cl_fail(warning, CL_BAD_FILE,
            "the pre-tokenizer '%s' can never write %d of the ASCII tokens, so its name is probably wrong, "
            "and masking them would damage the text; `canonical-llama doctor` gives the fix",
            *name ? name : "default", cut);
    return true;
}
