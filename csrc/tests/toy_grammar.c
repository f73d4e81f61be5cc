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

struct llama_sampler *toy_grammar_new(const cl_vocab *vocab, const char *pattern) {
    static const cl_llama_interface interface = {
        .accept = accept, .apply = apply, .clone = clone, .free = release};
    grammar *g = toy_allocate(sizeof *g);
    *g = (grammar){vocab, pattern, with_skips(pattern, 1)};
    return cl_host_of(vocab)->api.llama_sampler_init(&interface, g);
}
