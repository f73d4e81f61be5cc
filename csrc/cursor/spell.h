/* Going from text to tokens by asking the checker. Unlike llama_tokenize, this can start in the middle
 * of a text, stop inside a character, and leave a spelled-out control token ordinary. */
#pragma once

#include "cursor/state.h"

typedef struct {
    int32_t *ids;
    size_t count, capacity;
} cl_ids;

/* Appends the tokens that write `text` from `state`, and moves the state on. A spelling that can end
 * is preferred to one that is only viable. With `strip`, whitespace that a special token swallows is
 * dropped. CL_NOT_ALLOWED if there is no spelling. */
cl_status cl_spell(const cl_rules *rules, cl_state *state, cl_bytes text, bool strip, cl_ids *out);

/* The same for the text of `ids`, whose special tokens stay as they are. */
cl_status cl_respell(const cl_rules *rules, cl_state *state, const int32_t *ids, size_t count, bool strip,
                     cl_ids *out);

/* Appends up to `most` tokens with which some viable sequence from `state` begins to write `text`,
 * perhaps running past its end. No control token is among them. Unless `checked`, those that run past
 * the end at once are listed without being checked. Nor is the text checked beyond 96 tokens. */
cl_status cl_openers(const cl_rules *rules, const cl_state *state, cl_bytes text, size_t most, bool checked,
                     cl_ids *out);
