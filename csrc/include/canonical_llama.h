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
    CL_UNSUPPORTED = 4,    /* the host or the vocabulary cannot be served */
    CL_NOT_ALLOWED = 5,    /* the token is not allowed, or no candidate is */
    CL_BAD_LOGITS = 6,     /* a logit is NaN, or all are -inf */
    CL_HOST_CLOSED = 7,    /* the answer needs the model, which was released */
    CL_GRAMMAR_FAILED = 8, /* a grammar's callback failed, or no token can continue its text */
    CL_CONFLICT = 9        /* the adjusted logits are -inf for every token that the grammar permits */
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
/* The same in (cl_vocab_size + 63) / 64 words, with token t at bit t % 64 of word t / 64. It allocates
 * nothing, though on the fallback llama_tokenize does. */
CL_API cl_status cl_cursor_bitmask(const cl_cursor *cursor, uint64_t *bits);
/* Writes the tokens that continue the sequence with `text`, which may stop inside a character. The cursor
 * does not move. A special token's text becomes that token, unless the cursor has
 * CL_ALLOW_SPELLED_SPECIALS: use that for text that you do not trust.
 *
 * CL_NOT_ALLOWED if there are none, as when the tokenizer would join the text to the last token.
 * CL_BAD_ARGUMENT if they do not fit; *count is then the room needed. `ids` may be NULL if capacity is 0. */
CL_API cl_status cl_cursor_spell(const cl_cursor *cursor, const char *text, size_t size, int32_t *ids,
                                 size_t capacity, size_t *count);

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

/* A flag of the filter: masked candidates leave the array, whose size shrinks. llama.cpp's typical sampling
 * needs this, since it cannot rank candidates while one is at -inf. */
enum { CL_REMOVE_MASKED = 256 };

/* Start from cl_filter_defaults(). */
typedef struct cl_filter_params {
    uint32_t flags; /* the cursor's flags and CL_REMOVE_MASKED; default 0 */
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

/* ---- Grammar: a constraint on the output's bytes, for a sequence to ask lazily ---- */

typedef struct cl_continuation {
    const char *bytes; /* not terminated; they may stop inside a character */
    size_t size;       /* 0 stands for the end of the text */
    int32_t token;     /* that writes them, for a grammar that names tokens; -1 for text to force */
} cl_continuation;

/* What must and may come next. It arrives saying that anything may, and it is never wrong to leave it so. */
typedef struct cl_outlook {
    char forced[256]; /* bytes that every way on begins with */
    size_t forced_size;
    bool next[256]; /* the bytes that may follow those */
    bool can_end;   /* whether the text may end after those */
    /* It arrives false, and a control token is then asked about only if no other is permitted. */
    bool names_tokens;
} cl_outlook;

/* Any status but CL_OK from a callback fails the sequence with that status. A draw usually makes one call
 * each of check, accept and look, on the thread that is using the sequence. */
typedef struct cl_grammar {
    size_t size; /* sizeof(cl_grammar) */
    void *state; /* a place in the grammar. Each sequence works on a clone of its own. */
    cl_status (*clone)(void *state, void **copy);
    void (*free)(void *state); /* for clones; may be NULL */
    /* Says of each candidate whether it may come next. It does not move. */
    cl_status (*check)(void *state, const cl_continuation *candidates, size_t count, bool *permitted);
    /* Moves past a candidate that was permitted, or past forced bytes. It is not told of the end. */
    cl_status (*accept)(void *state, const cl_continuation *text);
    /* Fills in the outlook after `ahead`, which is empty or may come next. It does not move. May be NULL:
     * then nothing is forced, and more candidates are checked. */
    cl_status (*look)(void *state, const char *ahead, size_t size, cl_outlook *outlook);
    /* Set this if a call costs as much as thousands of candidates. All that the outlook leaves are then
     * checked together, instead of the likeliest first. */
    bool is_slow_to_call;
    /* Set this to keep a draw close to a token that the grammar refuses. If the model reaches for the wrong
     * closing mark, the value then ends with the right one, where a plain mask might add digits or words.
     * The grammar is not shown the space that SentencePiece adds after a special token.
     * JSON then stays on one line if the model would have begun with prose, and the whitespace before its
     * last mark is forced to match that after its first. */
    bool follows_intent;
} cl_grammar;

/* ---- Sequence: one generation, with healing, rewriting, forced text and cutting back ----
 * It decides, and never touches the model. Its caller evaluates:
 *
 *     const cl_step *step = cl_sequence_step(sequence);
 *     while (!step->end) {
 *         if (step->row_count) { drop the model's tokens from step->keep on, and evaluate the rest }
 *         cl_sequence_read(sequence, the logits at step->row, NULL);
 *     }
 *
 * Every index and length counts from the start of the prompt. */

typedef struct cl_sequence cl_sequence;

typedef enum cl_mode {
    /* Draws from the allowed tokens. Under a grammar, or where adjusted logits leave none, it rewrites. */
    CL_MODE_SAMPLE = 0,
    /* Lets the model choose, and respells a word once it has ended, going back at most 16 tokens. */
    CL_MODE_REWRITE = 1,
    /* Changes nothing, and reports what would have been rejected. */
    CL_MODE_OBSERVE = 2,
    /* Draws from the allowed tokens, one for each row, and never replaces any. */
    CL_MODE_MASK = 3
} cl_mode;

/* How a model lays out JSON, as sequences have seen it. They guess from it, so it changes only how many
 * passes they take. Start with zeros, and keep one for each model. It serves one thread at a time. */
typedef struct cl_layout {
    uint8_t gaps[2][8][8][4], one_line_lately; /* private */
} cl_layout;

enum { CL_COSTED_TOKENS = 16 };

/* What work costs with one model on one machine, in passes of one token. A sequence guesses as far as it
 * expects that to save more than it costs. llama.cpp rounds differently in passes of different sizes, so keep
 * these the same from run to run if a seed is to give the same tokens. */
typedef struct cl_costs {
    float passes[CL_COSTED_TOKENS]; /* of 1, 2, 3 and more tokens, each with its row, in an empty context */
    float per_token;                /* each further token of a long pass */
    float attention;                /* what each token of a pass adds for each token before it */
    float draft_step, draft_token, draft_attention; /* a draft model's passes[0], per_token and attention */
    float draft_agreement; /* the share of its draws that are expected to be the model's own */
} cl_costs;

/* Costs by which each token after the first adds `per_token`, and a draft model is a tenth of the size. */
CL_API cl_costs cl_costs_linear(float per_token);

/* Start from cl_sequence_defaults(). Nothing that it points to is kept, except `layout`. */
typedef struct cl_sequence_params {
    cl_sampler_params sampling;
    cl_mode mode; /* default CL_MODE_REWRITE */
    /* Limits on the output, and on prompt plus output; default 0: none. The model is given fewer than
     * max_length tokens. Draws that add no token count too: there are at most twice as many, plus 8. */
    size_t max_tokens, max_length;
    bool heals;   /* default true: the prompt's unsettled end may be respelled */
    size_t fixed; /* default 0: leading tokens, such as image positions, that healing must not evaluate */
    /* Default NULL. Otherwise the position after the prompt, which is then neither checked nor healed. A
     * new cursor has the output judged alone. */
    const cl_cursor *cursor;
    const int32_t *banned; /* ids that respelling must never make; default none */
    size_t banned_count;
    /* Default NULL. A sampler from llama_sampler_init_grammar, which is cloned and asked lazily. The model
     * must outlive its use. Without the text that it was made from, nothing is forced or guessed. */
    const struct llama_sampler *grammar;
    const char *grammar_text;
    bool forces;   /* default true: append what the grammar leaves no choice about, with no row read */
    bool guesses;  /* default true: ask for the rows after a likely choice in the same batch */
    bool measures; /* default false: fill in each draw's probabilities, at the cost of a whole mask */
    bool crowded;  /* default false: it begins as if 8 sequences shared its passes; see cl_sequence_share */
    /* Default NULL, and the sequence learns the layout by itself. It must outlive the sequence's clones. */
    cl_layout *layout;
    cl_costs costs; /* default cl_costs_linear(0.3), which suits a few cores of a CPU */
    /* Default none. Tokens that the output is expected to resemble. It guesses from them, as from the prompt.
     */
    const int32_t *prediction;
    size_t prediction_count;
} cl_sequence_params;

typedef enum cl_end {
    CL_GOING = 0,
    CL_END_TOKEN = 1,  /* the model ended it */
    CL_END_LENGTH = 2, /* a limit did */
    CL_END_CALLER = 3  /* cl_sequence_cut did */
} cl_end;

/* What to do next, and what has been decided. Later versions may add fields at the end. */
typedef struct cl_step {
    /* The tokens that the model should hold. The first `keep` are as in the last batch, and the rest are
     * to be evaluated in one, with logits at the ascending positions `rows`. row_count is 0 if the last
     * batch still serves. In the first, any cached tokens before rows[0] may be kept. After the end, the
     * context is `ids`. */
    const int32_t *context;
    size_t context_count, keep;
    const size_t *rows;
    size_t row_count;
    size_t row;   /* the position whose logits to read next */
    size_t floor; /* no later step goes back further: where a recurrent model needs a saved state */

    /* For bias, penalties and logits processors: the prompt as given, then each token as it was drawn.
     * It only grows. Adjust the next row only if `adjustable` is set. Healing may read three rows before it
     * draws a token, and only the first is adjustable, so a processor is not asked the same thing twice. */
    const int32_t *drawn;
    size_t drawn_count;
    bool adjustable;

    /* The canonical tokens of the prompt and the text so far. The output begins `skip` bytes into
     * ids[start]. The first `unchanged` are as they were before the last read. */
    const int32_t *ids;
    size_t count, start, skip, unchanged;

    cl_end end;
    int32_t end_token; /* or -1; it is not among `ids` */
    uint64_t checks;   /* candidates put to the checker; a whole mask counts as one */
    /* With `measures`, for the last draw: its log-probability as drawn and under the plain softmax, and
     * that of the allowed tokens at the temperature. */
    double logprob, model_logprob, log_z;
} cl_step;

typedef enum cl_event_kind {
    CL_EVENT_REJECTED = 0,  /* these tokens would have been drawn */
    CL_EVENT_OBSERVED = 1,  /* this one would have been rejected */
    CL_EVENT_HEALED = 2,    /* these tokens of the prompt were replaced */
    CL_EVENT_REWRITTEN = 3, /* these were replaced by others with the same text */
    CL_EVENT_FORCED = 4,    /* these were appended with no draw */
    CL_EVENT_CUT_BACK = 5,  /* these were dropped, to end canonical */
    CL_EVENT_MOSTLY_REJECTED = 6,
    CL_EVENT_NONCANONICAL_PROMPT = 7,
    CL_EVENT_SPELLED_SPECIAL = 8,
    CL_EVENT_UNVERIFIED = 9,
    /* Why a token's text could not be respelled. docs/guarantee.md explains each kind. */
    CL_EVENT_SEAM = 10,
    CL_EVENT_REACH = 11,
    CL_EVENT_UNSPELLABLE = 12,
    CL_EVENT_NOT_TEXT = 13,
    CL_EVENT_BANNED = 14,
    CL_EVENT_CUT_SHORT = 15 /* CL_MODE_OBSERVE stopped where the sequence cannot end */
} cl_event_kind;

typedef struct cl_event {
    cl_event_kind kind;
    bool breaks; /* the output may not be canonical here */
    size_t index;
    size_t token_count;
    int32_t tokens[32]; /* the first of those concerned */
} cl_event;

CL_API cl_sequence_params cl_sequence_defaults(void);

/* The prompt is copied, and needs at least one token. An id out of range is taken as given. Returns NULL
 * on failure. A sequence holds its own reference to the vocabulary, and serves one thread at a time. */
CL_API cl_sequence *cl_sequence_new(cl_vocab *vocab, const int32_t *prompt, size_t count,
                                    const cl_sequence_params *params, cl_error *error);
/* The same under a grammar of your own, which is copied. NULL is none. params->grammar must be NULL.
 * A finished text is never cut back: if it cannot be canonical, an event says so. If adjusted logits forbid
 * all that the grammar permits, a complete text ends, and any other fails with CL_CONFLICT. */
CL_API cl_sequence *cl_sequence_new_with_grammar(cl_vocab *vocab, const int32_t *prompt, size_t count,
                                                 const cl_sequence_params *params, const cl_grammar *grammar,
                                                 cl_error *error);
/* The clone draws the same tokens until it is reseeded. NULL when out of memory. */
CL_API cl_sequence *cl_sequence_clone(const cl_sequence *sequence);
/* NULL is ignored. */
CL_API void cl_sequence_free(cl_sequence *sequence);
/* Each pair of a seed and a stream gives independent noise from here on. A new sequence is on stream 0. */
CL_API void cl_sequence_reseed(cl_sequence *sequence, uint32_t seed, uint32_t stream);

/* It lives as long as the sequence. Each of the calls below may change it, and move its arrays. */
CL_API const cl_step *cl_sequence_step(const cl_sequence *sequence);

/* Reads the cl_vocab_size logits at step->row, and moves on to the next step. `adjusted` is the same row
 * after the caller's bias and processors, or NULL. A token that they lower by 100 or more is banned from
 * respelling too, unless most are. After a failure the sequence can only be inspected and freed. */
CL_API cl_status cl_sequence_read(cl_sequence *sequence, const float *logits, const float *adjusted);

/* The next four change only the guesses at the end of a batch, so the output is the same without them. Call
 * them in this order, while step->row_count is not 0 and before the batch is evaluated. */

/* Says how many sequences share a pass, from this one on. The more there are, the less a guess saves. */
CL_API cl_status cl_sequence_share(cl_sequence *sequence, size_t sharers);
/* Returns a draft, or NULL if that would not pay now. It is a sequence too: drive it to its end with a
 * smaller model of the same vocabulary, which holds the first `held` tokens of step->context. It draws with
 * this sequence's noise, and ends when a further draw would not pay. Free it after the next function. */
CL_API cl_sequence *cl_sequence_draft(const cl_sequence *sequence, size_t held);
/* Guesses as many of a draft's tokens as pay, in place of the sequence's own guesses. */
CL_API cl_status cl_sequence_take_draft(cl_sequence *sequence, const cl_sequence *draft);
/* Adds guesses of your own, whatever they cost. Each that is then drawn saves a pass. */
CL_API cl_status cl_sequence_propose(cl_sequence *sequence, const int32_t *guesses, size_t count);

/* For streaming: how many of `ids` will never be replaced. Those after the last ending may still be cut.
 * Asking changes nothing. */
CL_API size_t cl_sequence_commit(cl_sequence *sequence);
/* In CL_MODE_SAMPLE a token is final at once, until a row is adjusted: a processor may permit only text that
 * needs a rewrite. This promises that rows are adjusted by bias and penalties alone, so that tokens stay
 * final at once. Call it before the first read. */
CL_API void cl_sequence_promise_bias_only(cl_sequence *sequence);
/* The greatest length up to `most` at which `ids` are canonical, or else the start of the output. */
CL_API size_t cl_sequence_last_ending(const cl_sequence *sequence, size_t most);
/* Ends the sequence after `length` ids, or unless `exactly`, at the last ending up to there. If no output
 * is left, the prompt has its own ids again. */
CL_API cl_status cl_sequence_cut(cl_sequence *sequence, size_t length, bool exactly);

/* What has happened so far, valid until the sequence next changes. */
CL_API const cl_event *cl_sequence_events(const cl_sequence *sequence, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
