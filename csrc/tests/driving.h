/* Driving a sequence with a made-up model, and checking each promise of the header on the way. */
#pragma once

#include "invariants.h"

/* One call to make. */
typedef struct {
    cl_sequence_params params;
    int32_t prompt[24];
    size_t prompt_count;
    uint64_t model;      /* the seed of its weights */
    const char *pattern; /* of a toy grammar, or NULL */
    int32_t banned;      /* a token that a bias strikes, or CL_NONE */
    size_t leading;      /* if not 0, only so many logits are at hand at first, as with a device */
    size_t cut_after;    /* reads; 0 is never */
    float draft_error;   /* the most by which a draft model's logits differ from the model's */
    bool streams, drafts, proposes, clones;
    bool over_bytes;     /* the pattern is a cl_grammar, and not llama.cpp's */
    bool follows_intent; /* which only that kind can */
    size_t failing_call; /* of that grammar */
    bool dictates;       /* a processor permits only a few tokens, at every other draw */
    bool bias_only;
    bool never_ends; /* a processor strikes every token that ends generation */
} request;

typedef struct {
    cl_status status;
    int32_t ids[MOST_IDS];
    size_t count, passes;
    uint64_t events; /* a hash */
    uint32_t kinds;  /* a bit for each kind of event */
} outcome;

request random_request(const toy *t, const cl_vocab *vocab, uint64_t seed);
outcome run_request(const toy *t, cl_vocab *vocab, const request *e);
/* Runs it again with the guessing, drafting, cloning, streaming, device and kind of grammar changed, to no
 * effect. */
outcome check_request(const toy *t, cl_vocab *vocab, request e);
