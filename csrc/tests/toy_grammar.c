#include "toy_grammar.h"

#include "walk.h"

typedef struct {
    const cl_vocab *vocab;
    const char *pattern;
    uint64_t places; /* a bit for each offset in the pattern that the text may have reached */
} grammar;

static uint64_t with_skips(const char *pattern, uint64_t places) {
    for (size_t at = 0; pattern[at]; at++) {
        places |= (places >> at & (pattern[at] == '_' || pattern[at] == '*')) << (at + 1);
    }
    return places;
}

static uint64_t after(const char *pattern, uint64_t places, cl_bytes text) {
    for (size_t i = 0; i < text.size; i++) {
        char byte = (char)text.data[i];
        uint64_t next = 0;
        for (size_t at = 0; pattern[at]; at++) {
            uint64_t here = places >> at & 1;
            next |= (here & (pattern[at] == '*' && strchr("as ", byte))) << at;
            next |= (here & (byte == (pattern[at] == '_' ? ' ' : pattern[at]))) << (at + 1);
        }
        places = with_skips(pattern, next);
    }
    return places;
}

bool toy_grammar_fits(const char *pattern, cl_bytes text, bool whole) {
    return after(pattern, with_skips(pattern, 1), text) >> (whole ? strlen(pattern) : 0);
}

static uint64_t after_token(const grammar *g, int32_t token) {
    return cl_has(g->vocab, token, CL_ENDS) ? g->places >> strlen(g->pattern)
                                            : after(g->pattern, g->places, cl_piece(g->vocab, token));
}

static void accept(struct llama_sampler *sampler, int32_t token) {
    grammar *g = cl_context_of(sampler);
    g->places = after_token(g, token);
    EXPECT(g->places); /* llama.cpp would abort too */
}

static void apply(struct llama_sampler *sampler, cl_llama_candidates *candidates) {
    for (size_t i = 0; i < candidates->size; i++) {
        if (!after_token(cl_context_of(sampler), candidates->data[i].id)) {
            candidates->data[i].logit = -INFINITY;
        }
    }
}

static void release(struct llama_sampler *sampler) {
    free(cl_context_of(sampler));
}

static struct llama_sampler *clone(const struct llama_sampler *sampler) {
    grammar *g = toy_allocate(sizeof *g);
    *g = *(grammar *)cl_context_of(sampler);
    return cl_host_of(g->vocab)->api.llama_sampler_init(toy_interface(sampler), g);
}

/* ---- The same over bytes ---- */

static cl_bytes bytes_of(const cl_continuation *text) {
    return (cl_bytes){(const uint8_t *)text->bytes, text->size};
}

static cl_status clone_bytes(void *state, void **copy) {
    *copy = malloc(sizeof(toy_place));
    return *copy && memcpy(*copy, state, sizeof(toy_place)) ? CL_OK : CL_OUT_OF_MEMORY;
}

static cl_status called(toy_place *p) {
    return ++p->calls == p->failing_call ? CL_BAD_FILE : CL_OK;
}

static cl_status check_bytes(void *state, const cl_continuation *candidates, size_t count, bool *permitted) {
    toy_place *p = state;
    for (size_t i = 0; i < count; i++) {
        permitted[i] = candidates[i].size ? after(p->pattern, p->places, bytes_of(&candidates[i]))
                                          : p->places >> strlen(p->pattern);
    }
    return called(p);
}

static cl_status accept_bytes(void *state, const cl_continuation *text) {
    toy_place *p = state;
    p->places = after(p->pattern, p->places, bytes_of(text));
    EXPECT(p->places && text->size);
    return called(p);
}

static cl_status look_at_bytes(void *state, const char *ahead, size_t size, cl_outlook *outlook) {
    toy_place *p = state;
    for (uint64_t places = after(p->pattern, p->places, (cl_bytes){(const uint8_t *)ahead, size});;) {
        size_t ways = outlook->can_end = places >> strlen(p->pattern);
        uint8_t last = 0;
        memset(outlook->next, 0, sizeof outlook->next);
        for (const uint8_t *byte = (const uint8_t *)"as1 \n'"; *byte; byte++) {
            outlook->next[*byte] = after(p->pattern, places, (cl_bytes){byte, 1});
            ways += outlook->next[*byte];
            last = outlook->next[*byte] ? *byte : last;
        }
        if (ways != 1 || outlook->can_end) {
            return called(p);
        }
        outlook->forced[outlook->forced_size++] = (char)last;
        places = after(p->pattern, places, (cl_bytes){&last, 1});
    }
}

cl_grammar toy_byte_grammar(toy_place *place) {
    place->places = with_skips(place->pattern, 1);
    return (cl_grammar){
        sizeof(cl_grammar),       place, clone_bytes, free, check_bytes, accept_bytes, look_at_bytes,
        place->pattern[0] == '1', false};
}

struct llama_sampler *toy_grammar_new(const cl_vocab *vocab, const char *pattern) {
    static const cl_llama_interface interface = {
        .accept = accept, .apply = apply, .clone = clone, .free = release};
    grammar *g = toy_allocate(sizeof *g);
    *g = (grammar){vocab, pattern, with_skips(pattern, 1)};
    return cl_host_of(vocab)->api.llama_sampler_init(&interface, g);
}
