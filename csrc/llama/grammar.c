/* llama.cpp's own grammar sampler as a cl_grammar, so that it accepts exactly the texts that it always does.
 * Asking it about the tokens of single bytes shows what may come next. */
#include "llama/host.h"

#define AT_ONCE 1024
#define MANY_ALTERNATIVES 512

typedef struct {
    const cl_vocab *vocab;
    struct llama_sampler *sampler;
    cl_utf8 character;
    bool text_only; /* llama.cpp takes overlong forms and surrogates, which would hide what is forced */
    bool scouts;    /* a copy may be moved on, to look past the next byte */
    int32_t byte_tokens[256], end_token;
} place;

static const cl_llama_interface *interface_of(const place *p) {
    return ((const cl_llama_shell *)p->sampler)->interface;
}

static cl_status clone(void *state, void **copy) {
    const place *original = state;
    place *p = *copy = malloc(sizeof *p);
    if (p) {
        *p = *original;
        p->sampler = interface_of(original)->clone(original->sampler);
    }
    if (!p || !p->sampler) {
        free(p);
        return CL_OUT_OF_MEMORY;
    }
    return CL_OK;
}

static void release(void *state) {
    place *p = state;
    cl_host_of(p->vocab)->api.llama_sampler_free(p->sampler);
    free(p);
}

/* Sets the logits of refused candidates to -inf. */
static void ask(const place *p, cl_candidate *candidates, size_t count) {
    interface_of(p)->apply(p->sampler, &(cl_llama_candidates){candidates, count, -1, false});
}

static cl_status check(void *state, const cl_continuation *candidates, size_t count, bool *permitted) {
    for (size_t first = 0; first < count; first += AT_ONCE) {
        cl_candidate asked[AT_ONCE];
        size_t size = CL_MIN(count - first, AT_ONCE);
        for (size_t i = 0; i < size; i++) {
            asked[i] = (cl_candidate){candidates[first + i].token, 0, 0};
        }
        ask(state, asked, size);
        for (size_t i = 0; i < size; i++) {
            permitted[first + i] = asked[i].logit == 0;
        }
    }
    return CL_OK;
}

static void move(place *p, int32_t token) {
    interface_of(p)->accept(p->sampler, token);
    cl_utf8_read_all(&p->character, cl_piece(p->vocab, token));
}

static cl_status accept(void *state, const cl_continuation *text) {
    place *p = state;
    if (text->token != CL_NONE) {
        move(p, text->token);
    }
    for (size_t i = 0; text->token == CL_NONE && i < text->size; i++) {
        move(p, p->byte_tokens[(uint8_t)text->bytes[i]]);
    }
    return CL_OK;
}

/* Fills in what may come next, and returns the only byte if there is no other way on. */
static int32_t ask_about_bytes(const place *p, cl_outlook *outlook) {
    cl_candidate asked[257];
    size_t count = 0;
    for (int32_t byte = 1; byte < 256; byte++) {
        cl_utf8 character = p->character;
        if (p->byte_tokens[byte] != CL_NONE && (!p->text_only || cl_utf8_read(&character, (uint8_t)byte))) {
            asked[count++] = (cl_candidate){p->byte_tokens[byte], 0, (float)byte};
        }
    }
    bool has_end = p->end_token != CL_NONE;
    asked[count] = (cl_candidate){p->end_token, has_end ? 0 : -INFINITY, 0};
    ask(p, asked, count + has_end);
    outlook->can_end = asked[count].logit == 0;
    memset(outlook->next, 0, sizeof outlook->next);
    size_t ways = outlook->can_end;
    int32_t last = CL_NONE;
    for (size_t i = 0; i < count; i++) {
        if (asked[i].logit == 0) {
            last = (int32_t)asked[i].p;
            outlook->next[last] = true;
            ways++;
        }
    }
    return ways == 1 ? last : CL_NONE;
}

static cl_status look(void *state, const char *ahead, size_t size, cl_outlook *outlook) {
    int32_t byte = size ? CL_NONE : ask_about_bytes(state, outlook);
    void *scout;
    if (!((place *)state)->scouts || (!size && byte == CL_NONE)) {
        return CL_OK;
    }
    if (clone(state, &scout)) {
        return CL_OUT_OF_MEMORY;
    }
    if (size) {
        accept(scout, &(cl_continuation){ahead, size, CL_NONE});
        byte = ask_about_bytes(scout, outlook);
    }
    while (byte != CL_NONE && outlook->forced_size < sizeof outlook->forced) {
        outlook->forced[outlook->forced_size++] = (char)byte;
        move(scout, ((place *)scout)->byte_tokens[byte]);
        byte = ask_about_bytes(scout, outlook);
    }
    release(scout);
    return CL_OK;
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

/* llama.cpp's time for a call grows with the square of the alternatives that are open. Scouting makes two
 * calls for each byte, so with thousands it costs more than the passes that it saves. */
static bool has_many_alternatives(const char *source) {
    size_t count = 0;
    for (const char *at = source; *at && count < MANY_ALTERNATIVES; at++) {
        count = strncmp(at, "::=", 3) == 0 ? 0 : count + (*at == '|');
    }
    return count == MANY_ALTERNATIVES;
}

/* False unless a byte's own token can speak for all the tokens that begin with that byte. */
static bool find_byte_tokens(place *p) {
    const cl_vocab *vocab = p->vocab;
    bool complete = true;
    for (int32_t byte = 0; byte < 256; byte++) {
        int32_t piece = cl_interner_find(&vocab->pieces.bytes, (cl_bytes){&(uint8_t){(uint8_t)byte}, 1});
        cl_span tokens = piece == CL_NONE ? (cl_span){NULL, NULL} : cl_group(&vocab->pieces.tokens_of, piece);
        bool found = tokens.begin != tokens.end && !cl_has(vocab, *tokens.begin, CL_ENDS);
        p->byte_tokens[byte] = found ? *tokens.begin : CL_NONE;
        tokens = cl_tokens_starting(vocab, byte, byte);
        for (; !found && tokens.begin < tokens.end; tokens.begin++) {
            complete &= cl_has(vocab, *tokens.begin, CL_ENDS);
        }
    }
    p->end_token = CL_NONE;
    for (int32_t token = 0; p->end_token == CL_NONE && token < vocab->size; token++) {
        p->end_token = cl_has(vocab, token, CL_ENDS) ? token : CL_NONE;
    }
    return complete;
}

cl_sequence *cl_sequence_new(cl_vocab *vocab, const int32_t *prompt, size_t count,
                             const cl_sequence_params *params, cl_error *error) {
    if (!params->grammar) {
        return cl_sequence_new_with_grammar(vocab, prompt, count, params, NULL, error);
    }
    /* The sampler is only ever cloned. */
    place start = {vocab, (struct llama_sampler *)params->grammar,
                   .text_only = params->mode != CL_MODE_OBSERVE};
    bool reads_bytes =
        params->grammar_text && source_reads_bytes(params->grammar_text) && find_byte_tokens(&start);
    bool is_slow = reads_bytes && has_many_alternatives(params->grammar_text);
    start.scouts = !is_slow;
    cl_grammar grammar = {sizeof grammar, &start, clone, release, check, accept, reads_bytes ? look : NULL,
                          is_slow,        false};
    cl_sequence_params rest = *params;
    rest.grammar = NULL;
    return cl_sequence_new_with_grammar(vocab, prompt, count, &rest, &grammar, error);
}
