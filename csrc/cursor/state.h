/* The checker's state: a value of fixed size, which each token moves on. */
#pragma once

#include "vocab/tables.h"

/* Which special tokens ordinary pieces may spell out. Blank ones are ordinary text, so never those. */
typedef enum { CL_SPELL_NONE, CL_SPELL_CONTROL, CL_SPELL_ANY } cl_spelling;

typedef struct {
    const cl_vocab *vocab;
    cl_spelling spelling;
    bool strict;
} cl_rules;

static inline bool cl_may_spell(const cl_rules *rules, int32_t special) {
    return rules->spelling == CL_SPELL_ANY
               ? cl_is_barrier(rules->vocab, special)
               : rules->spelling == CL_SPELL_CONTROL && cl_has(rules->vocab, special, CL_CONTROL);
}

/* ---- scan.c: special tokens, for both paths ---- */

typedef struct {
    int32_t token;
    int32_t distance; /* bytes of text since it ended */
} cl_recent_special;

/* A special token can cover a later occurrence only while less than its own length has followed it. So
 * the last that is kept has at least 2 bytes, the one before it 4, then 8, and so on. */
#define CL_MAX_RECENT 10
_Static_assert(2 << CL_MAX_RECENT > CL_MAX_PIECE, "one more recent special token could be needed");

typedef struct {
    int32_t node;         /* in cl_specials */
    int32_t last_special; /* if the text ends with one, or CL_NONE */
    bool after_space;
    uint8_t recent_count;
    cl_recent_special recent[CL_MAX_RECENT]; /* those that may cover a match in progress, oldest first */
} cl_scan;

typedef enum { CL_SCAN_REFUSED, CL_SCAN_CLEAN, CL_SCAN_SPELLED } cl_scan_result;

/* Reads a token's text. `special` is the token if it is one, or CL_NONE. */
cl_scan_result cl_scan_read(const cl_rules *rules, cl_scan *scan, cl_bytes text, int32_t special);

/* ---- The state ---- */

#define CL_SEALED (-1) /* the pre-token is one looked-up word, so nothing can join it */

/* One way to place the cuts so far that fits the tokens. */
typedef struct {
    int32_t split; /* the splitter's state */
    int32_t word;  /* the pre-token's node in cl_native.words, 0 or CL_SEALED */
} cl_reading;

typedef struct {
    int32_t previous; /* symbol, or CL_NONE */
    int32_t count;
    cl_reading readings[CL_MAX_READINGS];
} cl_native_state;

#define CL_WINDOW 32

/* The last tokens, from a place where tokenizing afresh gives the same ones. */
typedef struct {
    int32_t ids[CL_WINDOW];
    uint8_t count;
    uint8_t witness_size; /* of text that makes them canonical; 0 if they are */
    uint8_t witness[14];
} cl_window;

typedef struct {
    cl_scan scan;
    cl_utf8 character;
    bool opening;    /* SentencePiece is about to add its space */
    bool hollow;     /* that space is all there is so far */
    bool loose;      /* inside a character that a given context began: any completion will do */
    bool spelled;    /* the last token finished spelling out a special one */
    bool unverified; /* the last token made the fallback lose its place */
    union {
        cl_native_state native;
        cl_window window;
    };
} cl_state;

/* ---- state.c ---- */

void cl_state_start(const cl_vocab *vocab, cl_state *state);
/* The states that an unknown context may have left. Number 0 is the start of a text. */
int32_t cl_opening_count(const cl_vocab *vocab);
void cl_state_open(const cl_vocab *vocab, cl_state *state, int32_t opening);

bool cl_state_can_end(const cl_vocab *vocab, const cl_state *state);
/* Moves on unless the token is plainly wrong; the result may still be a dead end. After false, the
 * state is spoiled. */
bool cl_state_step(const cl_rules *rules, cl_state *state, int32_t token);
/* Whether a state that cl_state_step produced is one that the rules let a sequence be in. */
bool cl_state_acceptable(const cl_rules *rules, const cl_state *state);
bool cl_state_allows(const cl_rules *rules, const cl_state *state, int32_t token);
/* Moves on if the token is allowed, and otherwise changes nothing. */
bool cl_state_push(const cl_rules *rules, cl_state *state, int32_t token);
/* Pushes tokens for as long as they are viable, and returns how many were. */
size_t cl_state_follow(const cl_rules *rules, cl_state *state, const int32_t *ids, size_t count);
/* Takes any id as given. */
void cl_state_take_as_given(const cl_vocab *vocab, cl_state *state, int32_t id);

/* ---- native.c and viability.c ---- */

enum { CL_CUT = 1, CL_JOIN = 2 }; /* what may happen at the gap before a token */

bool cl_native_step(const cl_vocab *vocab, cl_state *state, int32_t token, int gaps);
bool cl_native_can_end(const cl_native *native, const cl_native_state *state);
bool cl_native_viable(const cl_rules *rules, const cl_state *state);

/* Whether the pre-token may end here, as far as whole-word lookup is concerned. */
static inline bool cl_word_may_end(const cl_native *native, int32_t word) {
    return word <= 0 || native->words.nodes[word].value == CL_NONE;
}

/* The splitter's state after a cut at the gap. */
static inline int32_t cl_reading_cut(const cl_native *native, cl_reading reading) {
    return cl_word_may_end(native, reading.word) ? cl_after_cut(&native->splitter.automaton, reading.split)
                                                 : CL_DEAD;
}

/* Nothing is under way but an ordinary pre-token. */
static inline bool cl_state_is_calm(const cl_vocab *vocab, const cl_state *state) {
    int32_t last = state->scan.last_special;
    return !state->character.missing && !state->opening &&
           (last == CL_NONE || !cl_has(vocab, last, CL_STRIPS_RIGHT));
}

/* ---- fallback.c ---- */

/* Adds an ordinary token if some continuation makes the host agree. `strict` tries none. */
bool cl_window_step(const cl_vocab *vocab, cl_state *state, int32_t token, bool strict);
/* Adds several tokens with one question to the host, if they are canonical. Returns how many, or 0. */
size_t cl_window_leap(const cl_rules *rules, cl_state *state, const int32_t *ids, size_t count);
/* Makes room for the next token. */
void cl_window_slide(const cl_vocab *vocab, cl_state *state);
/* Replaces the window with the tokens of a short text, if they are canonical. */
bool cl_window_set(const cl_vocab *vocab, cl_window *window, const char *text);

/* ---- mask.c ---- */

/* Writes cl_bit_words(vocab->size) words. */
cl_status cl_state_mask(const cl_rules *rules, const cl_state *state, uint64_t *allowed);

/* ---- cursor.c ---- */

struct cl_cursor {
    cl_vocab *owned; /* the same as rules.vocab */
    cl_rules rules;
    cl_state state;
};

#define CL_SPELL_CONTROL_FLAG 4 /* private: the flag for CL_SPELL_CONTROL */

cl_rules cl_rules_from(const cl_vocab *vocab, uint32_t flags);
/* CL_HOST_CLOSED if that is why nothing is allowed, or else CL_OK. */
cl_status cl_vocab_status(const cl_vocab *vocab);

/* ---- assemble.c ---- */

/* Builds the native tables if they pass the self-test, and otherwise prepares the fallback. Takes
 * over the source's tokenizer, also on failure. */
cl_vocab *cl_vocab_assemble(const cl_source *source, cl_error *error);
