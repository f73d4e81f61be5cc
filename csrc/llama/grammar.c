/* llama.cpp's own grammar sampler, asked about a few tokens at a time instead of the whole vocabulary. So it
 * accepts exactly the texts that it always does. Asking about the tokens of single bytes shows what may
 * come next, which gives forced text and prunes the vocabulary. */
#include "sequence/grammar.h"
#include "llama/host.h"

#define MEMO_SLOTS 512
#define NARROW 24       /* more next bytes than this are free text */
#define LARGE_GROUP 384 /* tokens with one first byte, from which their second is worth asking about */
#define FEW_TOKENS 48   /* so few that all are asked about at once */
#define MOST_AHEAD 512

typedef struct {
    uint64_t key; /* of the text before it; 0 if the slot is empty */
    bool narrow;
    cl_outlook outlook;
} memo;

/* A place in the grammar. */
typedef struct {
    struct llama_sampler *sampler;
    cl_utf8 character;
} place;

struct cl_grammar {
    const cl_vocab *vocab;
    place here;
    bool text_only, with_hidden;
    bool reads_bytes; /* whether a byte's token speaks for all tokens that begin with that byte */
    int32_t byte_tokens[256], end_tokens[32], end_count;
    uint8_t *text;
    size_t size, capacity;
    uint64_t key;
    /* A second place, some bytes further on. Looking ahead goes a byte at a time, so it is kept. */
    place scout;
    uint8_t scouted[MOST_AHEAD];
    size_t scouted_size;
    memo memos[MEMO_SLOTS]; /* text that was guessed is soon looked at again */
};

static const cl_llama_interface *interface_of(const struct llama_sampler *sampler) {
    return ((const cl_llama_shell *)sampler)->interface;
}

static place copy_of(const place *original) {
    return (place){interface_of(original->sampler)->clone(original->sampler), original->character};
}

static void leave(const cl_grammar *g, place *p) {
    if (p->sampler) {
        cl_host_of(g->vocab)->api.llama_sampler_free(p->sampler);
    }
    p->sampler = NULL;
}

static void move(const cl_grammar *g, place *p, int32_t token) {
    interface_of(p->sampler)->accept(p->sampler, token);
    cl_utf8_read_all(&p->character, cl_piece(g->vocab, token));
}

/* Sets the logits of refused candidates to -inf. */
static void ask(const cl_grammar *g, const place *p, cl_candidate *candidates, size_t count) {
    interface_of(p->sampler)->apply(p->sampler, &(cl_llama_candidates){candidates, count, -1, false});
    for (size_t i = 0; g->text_only && i < count; i++) { /* llama.cpp takes overlong forms and surrogates */
        cl_utf8 character = p->character;
        if (candidates[i].logit == 0 && !cl_utf8_read_all(&character, cl_piece(g->vocab, candidates[i].id))) {
            candidates[i].logit = -INFINITY;
        }
    }
}

/* ---- Setting up ---- */

/* False for a grammar that names tokens. Also for a negated class with more than ASCII, where llama.cpp
 * refuses a first byte that any excluded character shares. */
static bool source_reads_bytes(const char *at) {
    for (char closer = 0, negated = 0; *at; at++) {
        if (closer != '\n' && *at == '\\' && at[1]) {
            at++;
            if (negated && (*at == 'u' || *at == 'U' || (*at == 'x' && at[1] > '7')) &&
                strncmp(at, "u000", 4) != 0 && strncmp(at, "u001", 4) != 0) {
                return false;
            }
        } else if (closer) {
            if (negated && (uint8_t)*at >= 0x80) {
                return false;
            }
            if (*at == closer || (closer == '\n' && *at == '\r')) {
                closer = 0;
                negated = 0;
            }
        } else if (*at == '<') {
            return false;
        } else {
            closer = (char)(*at == '"' ? '"' : *at == '[' ? ']' : *at == '#' ? '\n' : 0);
            negated = (char)(*at == '[' && at[1] == '^');
        }
    }
    return true;
}

static bool find_byte_tokens(cl_grammar *g) {
    const cl_vocab *vocab = g->vocab;
    bool complete = true;
    for (int32_t byte = 0; byte < 256; byte++) {
        int32_t piece = cl_interner_find(&vocab->pieces.bytes, (cl_bytes){&(uint8_t){(uint8_t)byte}, 1});
        cl_span tokens = piece == CL_NONE ? (cl_span){NULL, NULL} : cl_group(&vocab->pieces.tokens_of, piece);
        bool found = tokens.begin != tokens.end && !cl_has(vocab, *tokens.begin, CL_ENDS);
        g->byte_tokens[byte] = found ? *tokens.begin : CL_NONE;
        tokens = cl_tokens_starting(vocab, byte, byte);
        for (; !found && tokens.begin < tokens.end; tokens.begin++) {
            complete &= cl_has(vocab, *tokens.begin, CL_ENDS);
        }
    }
    for (int32_t token = 0; complete && token < vocab->size; token++) {
        if (cl_has(vocab, token, CL_ENDS)) {
            g->end_tokens[g->end_count++] = token;
            complete = (size_t)g->end_count < CL_LENGTH(g->end_tokens);
        }
    }
    return complete;
}

cl_grammar *cl_grammar_new(const cl_vocab *vocab, const struct llama_sampler *sampler, const char *source,
                           bool text_only) {
    cl_grammar *g = cl_allocate(1, sizeof *g);
    if (!g) {
        return NULL;
    }
    g->vocab = vocab;
    g->here.sampler = interface_of(sampler)->clone(sampler);
    g->text_only = text_only;
    g->reads_bytes = source && source_reads_bytes(source) && find_byte_tokens(g);
    g->key = CL_GOLDEN;
    if (!g->here.sampler || !cl_reserve(&g->text, &g->capacity, 1, 1)) {
        cl_grammar_free(g);
        return NULL;
    }
    return g;
}

cl_grammar *cl_grammar_clone(const cl_grammar *grammar) {
    cl_grammar *g = malloc(sizeof *g);
    if (!g) {
        return NULL;
    }
    *g = *grammar;
    g->here = copy_of(&grammar->here);
    g->scout.sampler = NULL;
    g->text = malloc(g->capacity);
    if (!g->here.sampler || !g->text) {
        cl_grammar_free(g);
        return NULL;
    }
    memcpy(g->text, grammar->text, g->size);
    return g;
}

void cl_grammar_free(cl_grammar *grammar) {
    if (grammar) {
        leave(grammar, &grammar->here);
        leave(grammar, &grammar->scout);
        free(grammar->text);
        free(grammar);
    }
}

/* ---- Moving on ---- */

static uint64_t key_after(uint64_t key, cl_bytes bytes) {
    for (size_t i = 0; i < bytes.size; i++) {
        key = cl_mix(key + CL_GOLDEN + bytes.data[i]);
    }
    return key;
}

static bool remember(cl_grammar *g, cl_bytes bytes) {
    leave(g, &g->scout);
    if (!cl_reserve(&g->text, &g->capacity, g->size + bytes.size, 1)) {
        return false;
    }
    memcpy(g->text + g->size, bytes.data, bytes.size);
    g->size += bytes.size;
    g->key = key_after(g->key, bytes);
    return true;
}

bool cl_grammar_accept(cl_grammar *grammar, int32_t token) {
    move(grammar, &grammar->here, token);
    return remember(grammar, cl_piece(grammar->vocab, token));
}

bool cl_grammar_accept_bytes(cl_grammar *grammar, cl_bytes bytes) {
    for (size_t i = 0; i < bytes.size; i++) {
        move(grammar, &grammar->here, grammar->byte_tokens[bytes.data[i]]);
    }
    return remember(grammar, bytes);
}

cl_bytes cl_grammar_text(const cl_grammar *grammar) {
    return (cl_bytes){grammar->text, grammar->size};
}

/* ---- Looking ahead ---- */

static cl_outlook outlook_at(const cl_grammar *g, const place *p) {
    cl_candidate candidates[257];
    size_t count = 0;
    for (int32_t byte = 1; byte < 256; byte++) {
        cl_utf8 character = p->character;
        if (g->byte_tokens[byte] != CL_NONE && (!g->text_only || cl_utf8_read(&character, (uint8_t)byte))) {
            candidates[count++] = (cl_candidate){g->byte_tokens[byte], 0, (float)byte};
        }
    }
    candidates[count] = (cl_candidate){g->end_tokens[0], g->end_count ? 0 : -INFINITY, 0};
    ask(g, p, candidates, count + (g->end_count > 0));
    cl_outlook outlook = {.can_end = candidates[count].logit == 0};
    for (size_t i = 0; i < count; i++) {
        cl_bit_put(outlook.bytes, (int32_t)candidates[i].p, candidates[i].logit == 0);
        outlook.count += candidates[i].logit == 0;
    }
    return outlook;
}

/* A cheaper question, which settles most steps of a string. */
static bool is_free_text(const cl_grammar *g, const place *p) {
    cl_candidate letters[] = {{g->byte_tokens['q'], 0, 0}, {g->byte_tokens['Z'], 0, 0}};
    if (letters[0].id == CL_NONE || letters[1].id == CL_NONE) {
        return false;
    }
    ask(g, p, letters, CL_LENGTH(letters));
    return letters[0].logit == 0 && letters[1].logit == 0;
}

/* NULL when out of memory. */
static const place *place_after(cl_grammar *g, cl_bytes ahead) {
    if (!ahead.size) {
        return &g->here;
    }
    if (!g->scout.sampler || !cl_starts_with(ahead, (cl_bytes){g->scouted, g->scouted_size})) {
        leave(g, &g->scout);
        g->scout = copy_of(&g->here);
        g->scouted_size = 0;
    }
    for (; g->scout.sampler && g->scouted_size < ahead.size; g->scouted_size++) {
        g->scouted[g->scouted_size] = ahead.data[g->scouted_size];
        move(g, &g->scout, g->byte_tokens[ahead.data[g->scouted_size]]);
    }
    return g->scout.sampler ? &g->scout : NULL;
}

bool cl_grammar_look(cl_grammar *grammar, cl_bytes ahead, cl_outlook *outlook) {
    if (!grammar->reads_bytes || ahead.size > MOST_AHEAD) {
        return false;
    }
    uint64_t key = key_after(grammar->key, ahead) | 1;
    memo *slot = &grammar->memos[(key >> 32) % MEMO_SLOTS];
    if (slot->key != key) {
        const place *p = place_after(grammar, ahead);
        if (!p) {
            return false;
        }
        *slot = (memo){.key = key, .narrow = !is_free_text(grammar, p)};
        slot->outlook = slot->narrow ? outlook_at(grammar, p) : slot->outlook;
        slot->narrow &= slot->outlook.count <= NARROW;
    }
    *outlook = slot->outlook;
    return slot->narrow;
}

/* ---- The gate ---- */

static bool is_withheld(const cl_grammar *g, int32_t token) {
    return !g->with_hidden && cl_has(g->vocab, token, CL_HIDDEN) && !cl_has(g->vocab, token, CL_ENDS);
}

static bool allows(void *context, int32_t token) {
    const cl_grammar *g = context;
    cl_candidate candidate = {token, 0, 0};
    ask(g, &g->here, &candidate, 1);
    return candidate.logit == 0 && !is_withheld(g, token);
}

static size_t mark(cl_span tokens, uint64_t *bits) {
    for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
        cl_bit_put(bits, *token, true);
    }
    return (size_t)(tokens.end - tokens.begin);
}

static size_t mark_by_second_byte(cl_grammar *g, int32_t first, uint64_t *bits) {
    const place *p = place_after(g, (cl_bytes){&(uint8_t){(uint8_t)first}, 1});
    cl_outlook next = p ? outlook_at(g, p) : (cl_outlook){0};
    size_t count = 0;
    for (int32_t second = 0; second < 256; second++) {
        if (!p || g->byte_tokens[second] == CL_NONE || !second || cl_bit(next.bytes, second)) {
            count += mark(cl_group(&g->vocab->pieces.by_prefix, first << 8 | second), bits);
        }
    }
    return count;
}

/* Marks the tokens whose first two bytes the grammar may allow, and returns about how many those are. */
static size_t prune(cl_grammar *g, uint64_t *bits) {
    const cl_vocab *vocab = g->vocab;
    memset(bits, g->reads_bytes ? 0 : 0xFF, cl_bit_words(vocab->size) * sizeof *bits);
    if (!g->reads_bytes) {
        return (size_t)vocab->size;
    }
    cl_outlook outlook;
    if (!cl_grammar_look(g, cl_string(""), &outlook)) {
        outlook = outlook_at(g, &g->here);
    }
    size_t count = mark((cl_span){g->end_tokens, g->end_tokens + g->end_count}, bits);
    for (int32_t first = 0; first < 256; first++) {
        cl_span tokens = cl_tokens_starting(vocab, first, first);
        if (cl_bit(outlook.bytes, first)) {
            bool splits = outlook.count <= NARROW && tokens.end - tokens.begin > LARGE_GROUP;
            count += splits ? mark_by_second_byte(g, first, bits) : mark(tokens, bits);
        }
    }
    return count;
}

static void ask_and_clear(const cl_grammar *g, cl_candidate *candidates, size_t count, uint64_t *bits) {
    ask(g, &g->here, candidates, count);
    for (size_t i = 0; i < count; i++) {
        cl_bit_put(bits, candidates[i].id, candidates[i].logit == 0 && !is_withheld(g, candidates[i].id));
    }
}

static bool narrow(void *context, uint64_t *bits, bool exactly) {
    cl_grammar *g = context;
    if (prune(g, bits) > FEW_TOKENS && !exactly) {
        return false;
    }
    cl_candidate candidates[1024];
    size_t count = 0;
    for (int32_t token = 0; token < g->vocab->size; token += bits[token >> 6] ? 1 : 64 - token % 64) {
        if (cl_bit(bits, token)) {
            candidates[count++] = (cl_candidate){token, 0, 0};
        }
        if (count == CL_LENGTH(candidates)) {
            ask_and_clear(g, candidates, count, bits);
            count = 0;
        }
    }
    ask_and_clear(g, candidates, count, bits);
    return true;
}

cl_gate cl_grammar_gate(cl_grammar *grammar, bool with_hidden) {
    grammar->with_hidden = with_hidden;
    return (cl_gate){grammar, allows, narrow};
}
