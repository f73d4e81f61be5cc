/* The sequence engine. It keeps three runs of tokens apart, all with the same text:
 *
 *   drawn     as chosen. Processors and penalties see it, and it only grows.
 *   ids       canonical, mended at once after each token. Its settled part is final.
 *   context   what the model sees: `ids`, but with the current word still in the model's own pieces. */
#pragma once

#include "cursor/spell.h"
#include "select/select.h"
#include "sequence/constraint.h"

#define CL_REACH 16     /* tokens that healing and rewriting may go back */
#define CL_MAX_ROWS 128 /* in one batch */
#define CL_MAX_FORKS 48

/* A mode is these choices. */
typedef struct {
    bool masks;   /* draw from the allowed tokens first */
    bool mends;   /* a token that is not allowed may be kept as text, and respelled */
    bool judges;  /* keep every token as drawn, and report those that are not allowed */
    bool insists; /* text that cannot be respelled wins over canonicity */
} cl_policy;

/* `ids[..settled)` no longer change. `anchor` is the checker's state after them, and `head` after all. */
typedef struct {
    cl_ids ids;
    cl_ids endings; /* for each length from `base` on, whether that many ids are canonical */
    cl_rules rules; /* for text that is kept: it may spell special tokens */
    cl_state anchor, head;
    size_t prompt_count; /* as given */
    size_t base;         /* the prompt's tokens from here on may be respelled */
    size_t tail_size;    /* of their text */
    size_t settled, start, skip;
    bool dangles; /* the last tokens are not viable, and wait for their character to be finished */
    bool pinned;  /* the last settled token might have changed, had it been left open */
} cl_transcript;

/* What the caller's bias and processors have shown that they want. */
typedef struct {
    uint32_t *banned_at; /* for each token, 1 + the last draw at which it was; NULL until one is */
    uint32_t word_draw;  /* the draw that began the current word */
    bool constrains;     /* they have struck most tokens, as a grammar does */
    float *seam;         /* what they did to the row after the prompt, until the first token is drawn */
} cl_steering;

/* A place in the prompt's tail at which several tokens could go on. */
typedef struct {
    int32_t parent, token; /* the fork before, and the token taken there */
    size_t length;         /* of the ids so far */
    size_t written;        /* bytes of the tail */
    cl_state state;
    cl_candidate *options; /* NULL until its row is read. `p` is a token's own log-probability. */
    size_t count;
} cl_fork;

typedef struct {
    cl_fork forks[CL_MAX_FORKS];
    int32_t count, own_count; /* the prompt's own forks come first */
    int32_t reading;          /* the fork whose row is wanted, or CL_NONE for the row after the prompt */
    double stopping;          /* what steering adds to the log-probability of stopping at the prompt's end */
} cl_healing;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} cl_buffer;

struct cl_sequence {
    cl_vocab *vocab;
    cl_status status; /* once set, it stays */
    cl_policy policy;
    cl_rules choice_rules; /* for tokens that are drawn under a mask */
    cl_selector selector;
    size_t max_tokens, max_length;
    bool forces, guesses;
    uint32_t draws;

    cl_transcript transcript;
    cl_ids drawn, context;
    size_t agreed; /* leading tokens that the context shares with the transcript */
    size_t asked;  /* the length of `drawn` for which a row was last adjusted */

    cl_steering steering;
    cl_healing *healing; /* while it lasts */
    cl_constraint *grammar;

    cl_ids batch; /* what the model holds */
    size_t rows[CL_MAX_ROWS], row_count;
    cl_step step;
    cl_event *events;
    size_t event_count, event_capacity;

    cl_buffer text; /* working memory */
    cl_ids spelled;
};

/* A row of logits, or the leading part of one that is still on the device. */
typedef struct {
    const float *logits, *adjusted;
    const cl_leading *leading;
} cl_row;

/* Running out of memory sets the sequence's status, and the functions that return bool give false. */

/* ---- storage.c ---- */

bool cl_grow(cl_sequence *s, void *address, size_t *capacity, size_t needed, size_t size);
/* Puts `count` tokens in place of all from `at` on. */
bool cl_put(cl_sequence *s, cl_ids *ids, size_t at, const int32_t *tokens, size_t count);
bool cl_add_text(cl_sequence *s, cl_bytes text);
void cl_note(cl_sequence *s, cl_event_kind kind, bool breaks, size_t index, const int32_t *tokens,
             size_t count);
/* Whether a call that spells or lists tokens succeeded. Only CL_NOT_ALLOWED leaves the sequence usable. */
bool cl_went_well(cl_sequence *s, cl_status status);

static inline size_t cl_shared_prefix(const cl_ids *a, const cl_ids *b, size_t from) {
    while (from < a->count && from < b->count && a->ids[from] == b->ids[from]) {
        from++;
    }
    return from;
}

static inline cl_bytes cl_text(const cl_sequence *s) {
    return (cl_bytes){s->text.data, s->text.size};
}

/* Healing and rewriting stop at special tokens, but for runs of whitespace, which are text. */
static inline bool cl_is_barrier(const cl_vocab *vocab, int32_t id) {
    return !cl_is_token(vocab, id) ||
           (cl_has(vocab, id, CL_SPECIAL | CL_ENDS) && !cl_has(vocab, id, CL_BLANK));
}

/* ---- transcript.c ---- */

void cl_transcript_open(cl_sequence *s, const int32_t *prompt, size_t count,
                        const cl_sequence_params *params);
/* The text of ids[at], which must not come before `base`. */
cl_bytes cl_text_at(const cl_sequence *s, const cl_ids *ids, size_t at);
/* Sets s->text to that of the unsettled ids. */
bool cl_load_tail(cl_sequence *s);
/* Appends a token if it is allowed under these rules. */
bool cl_push(cl_sequence *s, const cl_rules *rules, int32_t token);
/* Appends any token. */
void cl_append(cl_sequence *s, int32_t token);
/* Puts `tokens` in place of the unsettled ids. Reports those that go, with the one just drawn unless that
 * is CL_NONE, and returns where the change begins. */
size_t cl_replace(cl_sequence *s, const cl_ids *tokens, cl_event_kind kind, int32_t drawn);
/* Settles the tokens that no more text could change, but for the last `spared`. */
void cl_settle(cl_sequence *s, size_t spared);
void cl_settle_out_of_reach(cl_sequence *s);
void cl_settle_all(cl_sequence *s);

/* ---- mending.c ---- */

/* Adds a drawn token's text to the transcript in canonical tokens. Otherwise changes nothing, and names the
 * obstacle. */
bool cl_place(cl_sequence *s, int32_t token, cl_event_kind *obstacle);
/* Adds it all the same, and reports that. */
void cl_insist(cl_sequence *s, int32_t token, cl_event_kind obstacle);
/* Respells the text so that it can end as it stands, if it can. */
void cl_mend_ending(cl_sequence *s);
/* Gives the model the canonical tokens. */
void cl_respell_context(cl_sequence *s);
/* The same, once the word that the model is spelling has ended. */
void cl_respell_after_word(cl_sequence *s);

/* ---- choosing.c ---- */

cl_policy cl_policy_of(cl_mode mode, bool has_grammar);
/* Draws a token and adds it, unless it ends generation. Returns it, or CL_NONE after a failure. */
int32_t cl_choose(cl_sequence *s, const cl_row *row);

/* ---- steering.c ---- */

void cl_ban(cl_sequence *s, int32_t token, uint32_t until);
bool cl_is_banned(const cl_sequence *s, int32_t token);
bool cl_is_struck(const cl_row *row, int32_t token);
/* Notes the bans in an adjusted row. */
void cl_steering_read(cl_sequence *s, const cl_row *row);
/* A token that begins in text that `drawn` has already is added as the tokens of the rest. False if one of
 * those is banned. */
bool cl_draw_overhang(cl_sequence *s, cl_bytes text);

/* ---- healing.c ---- */

/* Starts healing if the prompt's end is unsettled. */
void cl_healing_open(cl_sequence *s);
/* Sets `ids` to the tokens whose last row is wanted. */
bool cl_healing_path(cl_sequence *s, cl_ids *ids);
/* Frees s->healing when it is over. */
void cl_healing_read(cl_sequence *s, const cl_row *row);
void cl_healing_free(cl_healing *healing);

/* ---- forcing.c ---- */

/* Appends the tokens that the grammar leaves no choice about. */
void cl_force(cl_sequence *s);
/* Extends a batch that ends with the context by the likely next tokens, and their rows. */
void cl_guess(cl_sequence *s);

/* ---- copying.c ---- */

/* The same by the prompt's next tokens, where the context ends with a run of them. */
void cl_guess_copy(cl_sequence *s);

/* ---- sequence.c ---- */

/* Sets `*made` to NULL on failure. */
cl_status cl_sequence_make(cl_vocab *vocab, const int32_t *prompt, size_t count,
                           const cl_sequence_params *params, const cl_selector *selector,
                           const cl_grammar *grammar, cl_sequence **made);
cl_status cl_sequence_read_row(cl_sequence *s, const cl_row *row);
/* Adds a token to the batch and asks for its row, if there is room. */
bool cl_add_guess(cl_sequence *s, int32_t token);
/* The most ids that there may be. */
size_t cl_limit(const cl_sequence *s);
