/* canonical-llama: makes llama.cpp emit only the token sequences that its tokenizer would write.
 *
 * A sequence is canonical if it decodes to UTF-8 text that llama_tokenize turns back into the same
 * ids, and viable if some continuation makes it canonical. A token is allowed if it keeps the
 * sequence viable.
 *
 * Threads: a cl_vocab may be shared freely. A cursor or a sampler serves one thread at a time.
 * Pointers must not be NULL unless a comment says so. Nothing here aborts or prints.
 */
#ifndef CANONICAL_LLAMA_H
#define CANONICAL_LLAMA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(CL_BUILDING)
#define CL_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define CL_API __attribute__((visibility("default")))
#else
#define CL_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct llama_vocab;
struct llama_sampler;

/* ---- Errors ---- */

typedef enum cl_status {
    CL_OK = 0,
    CL_OUT_OF_MEMORY = 1,
    CL_BAD_ARGUMENT = 2,
    CL_BAD_FILE = 3,
    CL_UNSUPPORTED = 4, /* the host or the vocabulary cannot be served */
    CL_NOT_ALLOWED = 5, /* the token is not allowed, or no candidate is */
    CL_BAD_LOGITS = 6,  /* a logit is NaN, or all are -inf */
    CL_HOST_CLOSED = 7  /* the answer needs the model, which was released */
} cl_status;

/* Filled in on failure by the functions that take one. Each of them accepts NULL. */
typedef struct cl_error {
    cl_status status;
    char message[256];
} cl_error;

/* ---- The host ----
 * This library does not link to llama.cpp. It is handed functions from the copy that the program
 * uses. With llama.h and gguf.h included:
 *
 *     const cl_symbol host[] = {CL_HOST_SYMBOLS};
 */

typedef struct cl_symbol {
    const char *name; /* NULL ends the list */
    void (*function)(void);
} cl_symbol;

/* clang-format off */
#define CL_SYMBOL(f) {#f, (void (*)(void))(f)}
#define CL_HOST_SYMBOLS \
    CL_SYMBOL(llama_vocab_type), CL_SYMBOL(llama_vocab_n_tokens), CL_SYMBOL(llama_vocab_get_text), \
    CL_SYMBOL(llama_vocab_get_score), CL_SYMBOL(llama_vocab_get_attr), CL_SYMBOL(llama_vocab_is_eog), \
    CL_SYMBOL(llama_token_to_piece), CL_SYMBOL(llama_tokenize), CL_SYMBOL(llama_sampler_init), \
    CL_SYMBOL(llama_sampler_init_dist), CL_SYMBOL(llama_sampler_get_seed), CL_SYMBOL(llama_sampler_free), \
    CL_SYMBOL(gguf_init_from_file), CL_SYMBOL(gguf_free), CL_SYMBOL(gguf_find_key), \
    CL_SYMBOL(gguf_get_kv_type), CL_SYMBOL(gguf_get_val_str), CL_SYMBOL(gguf_get_arr_type), \
    CL_SYMBOL(gguf_get_arr_n), CL_SYMBOL(gguf_get_arr_str), {NULL, NULL}
/* clang-format on */

/* ---- Vocabulary ---- */

typedef struct cl_vocab cl_vocab;

/* Builds the tables for a loaded vocabulary and tests them against its tokenizer. `gguf_path` is
 * the file it came from (the first shard of a split model), which alone holds the merges. `host` is
 * copied. Returns NULL on failure. Limits: 1,048,576 tokens of at most 1,024 bytes each. */
CL_API cl_vocab *cl_vocab_new(const cl_symbol *host, const struct llama_vocab *vocab, const char *gguf_path,
                              cl_error *error);

/* Drops the caller's reference. Cursors and samplers hold their own, so any order is safe. NULL is
 * ignored. */
CL_API void cl_vocab_free(cl_vocab *vocab);

CL_API int32_t cl_vocab_size(const cl_vocab *vocab);

/* NULL if tokens are checked natively. Otherwise the reason why each check asks llama_tokenize
 * instead, which is hundreds of times slower. The string lives as long as the vocabulary. */
CL_API const char *cl_vocab_fallback_reason(const cl_vocab *vocab);

/* Call this before freeing the model, if the vocabulary will be used afterwards. A native
 * vocabulary goes on working; one on the fallback cannot check any more, and reports
 * CL_HOST_CLOSED.
 * No check may be running in another thread. */
CL_API void cl_vocab_release_model(cl_vocab *vocab);

/* Whether the whole sequence is canonical. False if an id is out of range. */
CL_API bool cl_vocab_is_canonical(const cl_vocab *vocab, const int32_t *ids, size_t count);

/* ---- Cursor: a position in a sequence. Its size does not grow with the sequence. ---- */

typedef struct cl_cursor cl_cursor;

/* Flags, to be combined with |. 0 is the default behaviour. */
enum {
    CL_STRICT = 1,                /* allow a token only if the sequence is canonical right after it */
    CL_ALLOW_SPELLED_SPECIALS = 2 /* let ordinary pieces spell out a special token */
};

/* A cursor at the start of a text. These two return NULL when out of memory. */
CL_API cl_cursor *cl_cursor_new(cl_vocab *vocab, uint32_t flags);
CL_API cl_cursor *cl_cursor_clone(const cl_cursor *cursor);
/* NULL is ignored. */
CL_API void cl_cursor_free(cl_cursor *cursor);

/* False for an id out of range. */
CL_API bool cl_cursor_allows(const cl_cursor *cursor, int32_t token);
/* Whether the sequence is canonical as it stands. */
CL_API bool cl_cursor_can_end(const cl_cursor *cursor);
/* Moves past an allowed token. On any other result the cursor is unchanged. */
CL_API cl_status cl_cursor_push(cl_cursor *cursor, int32_t token);
/* Moves past a context. An id that is not allowed, or out of range, is taken as given and checking
 * resumes after it. Returns the number of ids up to and including the last such one, or 0. */
CL_API size_t cl_cursor_feed(cl_cursor *cursor, const int32_t *ids, size_t count);
/* Writes cl_cursor_allows for each of the cl_vocab_size tokens. */
CL_API cl_status cl_cursor_mask(const cl_cursor *cursor, bool *allowed);

/* ---- Sampler ---- */

/* Start from cl_sampler_defaults(). The settings mean what they mean in llama.cpp and apply in its
 * order (top-k, typical, top-p, min-p, temperature), to allowed tokens only. */
typedef struct cl_sampler_params {
    uint32_t seed;      /* default LLAMA_DEFAULT_SEED: a random one */
    uint32_t flags;     /* the cursor's flags; default 0 */
    float temperature;  /* default 0.8; 0 takes the likeliest allowed token */
    int32_t top_k;      /* default 40; 0 is off */
    float typical_p;    /* default 1: off */
    float top_p;        /* default 0.95; 1 is off */
    float min_p;        /* default 0.05; 0 is off */
    int32_t mirostat;   /* default 0: off. Version 1 or 2 replaces truncation and temperature. */
    float mirostat_tau; /* default 5 */
    float mirostat_eta; /* default 0.1 */
} cl_sampler_params;

CL_API cl_sampler_params cl_sampler_defaults(void);

/* A sampler that selects the token: put it last in a chain, after bias, penalties and grammar, in
 * place of truncation, temperature and dist. Feed it the prompt with llama_sampler_accept. It may
 * set the logits of candidates that it rejects to -inf.
 *
 * It never works out the whole distribution, so it leaves `p` at 1 for the selected candidate and
 * at 0 for the others. Speculative decoding that reads `p` stays exact with that. For real
 * probabilities, use cl_filter_new with llama.cpp's own samplers.
 *
 * Free it with llama_sampler_free, or let its chain do so. Clone and copy carry over the position
 * and the noise; reset returns both to the start. llama_sampler_clone gives NULL when out of memory.
 * Returns NULL on failure. */
CL_API struct llama_sampler *cl_sampler_new(cl_vocab *vocab, const cl_sampler_params *params,
                                            cl_error *error);

/* How the last apply went. llama.cpp aborts unless something is selected, so a failed apply selects
 * one all the same, unchecked; for CL_BAD_LOGITS, one that ends generation. `sampler` must come from
 * cl_sampler_new or be a clone of one that did. */
CL_API cl_status cl_sampler_status(const struct llama_sampler *sampler);

/* ---- Filter: a stage that masks, and leaves the draw to llama.cpp's samplers ---- */

/* Why a sequence is not canonical at some place. */
typedef enum cl_lapse_cause {
    CL_LAPSE_PROMPT = 0,    /* the token was accepted with no apply before it; only the last is told */
    CL_LAPSE_YIELDED = 1,   /* more than yield_above would have been rejected */
    CL_LAPSE_GRAMMAR = 2,   /* a grammar was spelling something */
    CL_LAPSE_FORCED = 3,    /* no candidate was allowed, or a masked one was accepted */
    CL_LAPSE_UNCHECKED = 4, /* memory ran out, a logit was NaN, or the model was released */
    CL_LAPSE_CUT_SHORT = 5  /* reset or freed where it cannot end; not told once it has been cloned */
} cl_lapse_cause;

typedef struct cl_lapse {
    cl_lapse_cause cause;
    size_t index; /* of the token, among all that were accepted since the last reset */
    size_t drawn; /* how many tokens had been drawn before it */
} cl_lapse;

/* Start from cl_filter_defaults(). */
typedef struct cl_filter_params {
    uint32_t flags; /* the cursor's flags; default 0 */
    /* From 0 to 1. A step is left unmasked if more than this share of its probability is not allowed,
     * since masking there changes a word. Default 0.5; 1 masks wherever a token is allowed. */
    float yield_above;
    /* Default NULL. Called by the filter and its clones, on the thread that is using them. */
    void (*on_lapse)(void *user, const cl_lapse *lapse);
    void *user;
} cl_filter_params;

CL_API cl_filter_params cl_filter_defaults(void);

/* A stage that sets the logits of tokens that are not allowed to -inf, and never all of them. Put it
 * first in a chain: only bias and a grammar go before it, so that they win. Feed it the prompt with
 * llama_sampler_accept. On the fallback it keeps only the 64 likeliest allowed tokens.
 *
 * It is freed, cloned, copied and reset as the sampler above is. Returns NULL on failure. */
CL_API struct llama_sampler *cl_filter_new(cl_vocab *vocab, const cl_filter_params *params, cl_error *error);

#ifdef __cplusplus
}
#endif

#endif
