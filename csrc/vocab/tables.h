/* The vocabulary's tables. Once built they never change, but for the two lock-free caches. */
#pragma once

#include "base/groups.h"
#include "base/trie.h"
#include "split/families.h"
#include "split/splitter.h"
#include "vocab/merges.h"

#include <stdatomic.h>

enum {
    CL_BLANK = 1 << 5,         /* a special token made of whitespace alone */
    CL_CONTROL = 1 << 6,       /* a special token that could forge a turn */
    CL_HOLDS_SPECIAL = 1 << 7, /* an ordinary token whose piece contains a special one */
    /* The rest are set for the native checker only. */
    CL_MERGED = 1 << 8,     /* the merges can produce it */
    CL_WHOLE_WORD = 1 << 9, /* they cannot, but a pre-token that spells it is looked up */
    CL_BYTE = 1 << 10,      /* stands for one byte of a character that is no token */
    CL_PLAIN = 1 << 11,     /* merged, of whole characters, and nothing else to consider */
    CL_NATIVE_FLAGS = CL_MERGED | CL_WHOLE_WORD | CL_BYTE | CL_PLAIN
};

typedef struct {
    uint16_t flags;
    uint16_t shape; /* what its whole characters do to the splitter */
    uint8_t head;   /* bytes that continue an earlier character */
    uint8_t tail;   /* bytes of a last, unfinished character */
} cl_token;

typedef struct {
    cl_interner bytes;
    int32_t *piece_of;
    cl_groups tokens_of;       /* several tokens can share a piece */
    cl_groups by_prefix;       /* see cl_tokens_starting */
    uint32_t *following;       /* for each member of by_prefix, cl_following of its piece */
    uint16_t longest[1 << 16]; /* by the first two bytes */
} cl_pieces;

/* An Aho-Corasick automaton over the special tokens' texts. */
typedef struct {
    cl_trie trie;
    int32_t from_root[256];
    int32_t *shorter;    /* the node of the longest proper suffix */
    int32_t *next_match; /* the nearest such node at which a token ends, or 0 */
    cl_pair_map wins;    /* (a, b) if they are equally long, can overlap, and a is cut out first */
    uint64_t *valid;     /* a bit for each special token that is whole UTF-8 */
} cl_specials;

#define CL_VERDICT_SLOTS (1 << 16)
#define CL_POOL_ROWS 512
#define CL_ROW_KINDS 12 /* cut or join, strict or not, and three degrees of cl_spelling */

typedef struct {
    bool merges_characters;
    cl_splitter splitter;
    cl_merges merges;
    cl_interner shapes; /* each holds, for every splitter state, the state that follows */
    cl_groups by_shape; /* tokens that start a character */
    cl_trie words;      /* the merges' own spelling of each CL_WHOLE_WORD token */
    cl_groups unusual;  /* one group: the tokens that a mask must check one by one */
    _Atomic(uint64_t) *verdicts;
    _Atomic(uint64_t *) *rows; /* into the pool */
    uint64_t *row_pool;        /* set aside at the start, so that a mask allocates nothing */
    atomic_size_t rows_taken;
} cl_native;

struct cl_vocab {
    atomic_int references;
    int32_t size;
    cl_token *tokens;
    cl_pieces pieces;
    cl_specials specials;
    cl_tokenizer tokenizer;
    bool adds_space;
    bool lacks_byte[256]; /* llama.cpp throws if SentencePiece needs one of these */
    cl_native *native;    /* NULL on the fallback */
    cl_error fallback;    /* why */
    bool failed_self_test;
    int32_t lead; /* for the fallback: a token that can stand in for the text before a window */
};

static inline cl_bytes cl_piece(const cl_vocab *vocab, int32_t token) {
    return cl_interned(&vocab->pieces.bytes, vocab->pieces.piece_of[token]);
}

static inline bool cl_is_token(const cl_vocab *vocab, int32_t id) {
    return id >= 0 && id < vocab->size;
}

static inline bool cl_has(const cl_vocab *vocab, int32_t token, uint32_t any_flag) {
    return vocab->tokens[token].flags & any_flag;
}

/* Healing and respelling stop at special tokens, but for runs of whitespace, which are text. */
static inline bool cl_is_barrier(const cl_vocab *vocab, int32_t id) {
    return !cl_is_token(vocab, id) ||
           (cl_has(vocab, id, CL_SPECIAL | CL_ENDS) && !cl_has(vocab, id, CL_BLANK));
}

/* The tokens whose first byte is in first..last. */
static inline cl_span cl_tokens_starting(const cl_vocab *vocab, int32_t first, int32_t last) {
    return cl_group_range(&vocab->pieces.by_prefix, first << 8, last << 8 | 0xFF);
}

/* The third to sixth bytes, lowest first. With these a group is searched without reading its pieces. */
static inline uint32_t cl_following(cl_bytes text) {
    uint32_t following = 0;
    for (size_t at = 2; at < CL_MIN(text.size, 6); at++) {
        following |= (uint32_t)text.data[at] << (8 * (at - 2));
    }
    return following;
}

static inline bool cl_is_space(uint8_t byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static inline uint16_t cl_after_shape(const cl_native *native, int32_t state, int32_t shape) {
    const uint16_t *effects = (const void *)native->shapes.bytes;
    return effects[shape * native->splitter.automaton.state_count + state];
}

/* ---- pieces.c ---- */

cl_status cl_pieces_build(cl_vocab *vocab, const cl_source *source, cl_error *error);
/* The byte that a text such as "<0x0A>" names, or CL_NONE. */
int32_t cl_byte_named(cl_bytes text);
/* False if the text needs a byte token that is missing. */
bool cl_can_encode(const cl_vocab *vocab, cl_bytes text);
/* The host's tokens for valid UTF-8 of bounded length, or CL_NONE if it cannot be asked. */
int32_t cl_encode(const cl_vocab *vocab, cl_bytes text, int32_t *ids, int32_t capacity);
/* The bytes that a token adds to the text. `opening`: nothing or a special token comes before it. */
cl_bytes cl_text_of(const cl_vocab *vocab, int32_t token, bool opening);
/* Returns the size of the text, and writes as many whole tokens as fit. */
size_t cl_decode(const cl_vocab *vocab, const int32_t *ids, size_t count, bool opening, uint8_t *out,
                 size_t capacity);

/* ---- specials.c ---- */

cl_status cl_specials_build(cl_vocab *vocab, cl_error *error);

static inline int32_t cl_specials_read(const cl_specials *specials, int32_t node, uint8_t byte) {
    for (; node; node = specials->shorter[node]) {
        int32_t child = cl_trie_child(&specials->trie, node, byte);
        if (child) {
            return child;
        }
    }
    return specials->from_root[byte];
}

/* The first node to visit, by way of next_match, for the special tokens that end at `node`. */
static inline int32_t cl_specials_match(const cl_specials *specials, int32_t node) {
    return specials->trie.nodes[node].value != CL_NONE ? node : specials->next_match[node];
}

/* ---- native.c ---- */

/* Sets vocab->native. Call cl_native_free after a failure too. */
cl_status cl_native_build(cl_vocab *vocab, const cl_source *source, const cl_family *family, cl_error *error);
void cl_native_free(cl_vocab *vocab);

/* ---- words.c ---- */

cl_status cl_words_build(cl_vocab *vocab, const cl_source *source, cl_error *error);

/* ---- fit.c ---- */

/* How many ASCII tokens the vocabulary's own splitter cuts apart in every context. Native only. */
int32_t cl_count_cut_tokens(const cl_vocab *vocab);

typedef struct {
    int32_t cut_tokens;
    int32_t cut_pairs; /* of consecutive ids. Among families that cut no tokens, the strictest cuts most. */
} cl_fit;

/* The same for any family. It builds that family's splitter, which takes tens of milliseconds. */
cl_status cl_family_fit(const cl_vocab *vocab, const cl_family *family, cl_fit *fit);

/* ---- tables.c ---- */

/* The tables that both paths need. Takes over the source's tokenizer, also on failure. */
cl_vocab *cl_tables_new(const cl_source *source, cl_error *error);
cl_vocab *cl_vocab_retain(cl_vocab *vocab);
