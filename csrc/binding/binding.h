/* What the Python package needs beyond canonical_llama.h. None of it is public.
 * cffi reads this file, so it holds plain declarations only. */
#pragma once

#include "canonical_llama.h"

/* ---- Vocabulary ---- */

typedef struct {
    const char *model_name, *pre_name, *kernels;
    bool adds_space, failed_self_test;
} clpy_description;

enum { CLPY_SPECIAL = 1, CLPY_HIDDEN = 2, CLPY_ENDS = 16, CLPY_BYTE = 1024 };

CL_API cl_vocab *clpy_vocab_new(const cl_symbol *host, void *vocab, const char *path, const char *pre_name,
                                bool always_fallback, cl_error *error);
/* Hands over the model, to be freed with the vocabulary. */
CL_API void clpy_vocab_own_model(cl_vocab *vocab, void *model, void (*free_model)(void *));
CL_API clpy_description clpy_vocab_describe(const cl_vocab *vocab);
CL_API cl_status clpy_vocab_status(const cl_vocab *vocab);
CL_API void clpy_vocab_flags(const cl_vocab *vocab, uint16_t *flags);
CL_API bool clpy_vocab_is_barrier(const cl_vocab *vocab, int32_t token);
CL_API const char *clpy_vocab_piece(const cl_vocab *vocab, int32_t token, size_t *size);
/* Whether some context lets the tokenizer produce each token. */
CL_API void clpy_vocab_producible(const cl_vocab *vocab, bool *producible);
/* How many learnt ASCII tokens the pre-tokenizer always cuts apart. 0 on the fallback. */
CL_API int32_t clpy_vocab_cut_tokens(const cl_vocab *vocab);
CL_API bool clpy_vocab_is_mislabelled(const cl_vocab *vocab, cl_error *warning);

typedef struct {
    cl_status status;
    const char *names; /* between spaces; NULL past the last family */
    int32_t cut_tokens, cut_pairs;
} clpy_fit;

/* See cl_family_fit. Native only. */
CL_API clpy_fit clpy_vocab_fit(const cl_vocab *vocab, size_t family);

/* ---- Cursor ---- */

enum { CLPY_SPELL_CONTROL = 4 /* a flag: ordinary pieces may spell control tokens, and no others */ };

/* The same position under other flags. */
CL_API cl_cursor *clpy_cursor_with(const cl_cursor *cursor, uint32_t flags);
CL_API bool clpy_cursor_lost_its_place(const cl_cursor *cursor);
CL_API bool clpy_cursor_may_choose(const cl_cursor *cursor, int32_t token);
CL_API size_t clpy_cursor_count_allowed(const cl_cursor *cursor, const int32_t *tokens, size_t count);
/* Pushes ids for as long as they are viable, and returns how many were. */
CL_API size_t clpy_cursor_follow(cl_cursor *cursor, const int32_t *ids, size_t count);
/* Moves to the state, of all that an unknown context may have left, that suits these ids best. */
CL_API void clpy_cursor_open(cl_cursor *cursor, const int32_t *ids, size_t count);
/* Writes each token's logprob under the canonical model, which is -inf for those that are not allowed. On
 * the fallback, where each check is slow, tokens that are far behind the best count as allowed. */
CL_API cl_status clpy_cursor_normalize(const cl_cursor *cursor, const float *logits, float *logprobs);

typedef struct {
    cl_status status;
    int32_t *ids;
    size_t count;
    bool can_end; /* after a spelling */
} clpy_ids;

/* See cursor/spell.h. It leaves the cursor alone. Free the ids with clpy_free. */
CL_API clpy_ids clpy_respell(const cl_cursor *cursor, const int32_t *ids, size_t count, bool strip);
CL_API void clpy_free(void *memory);

/* ---- Sampler ---- */

typedef struct {
    uint32_t checks;
} clpy_outcome;

/* Of the last apply. */
CL_API clpy_outcome clpy_sampler_outcome(const struct llama_sampler *sampler);
CL_API void clpy_sampler_use_portable(struct llama_sampler *sampler);
/* One bare pass over whole blocks of 64 candidates: the floor for any sampler. */
CL_API void clpy_survey(const void *candidates, size_t blocks, float *maxima);

/* ---- Device: see llama/device.h ---- */

CL_API struct llama_sampler *clpy_device_new(cl_vocab *vocab, const cl_symbol *symbols, int32_t leading,
                                             cl_error *error);
CL_API float *clpy_device_logits(const struct llama_sampler *device);
CL_API bool clpy_device_is_ready(const struct llama_sampler *device);
CL_API uint64_t clpy_device_bytes(const struct llama_sampler *device);
CL_API cl_status clpy_device_receive(struct llama_sampler *device, void *context, int32_t index);
CL_API void clpy_device_fetch(struct llama_sampler *device, const int32_t *tokens, size_t count);
CL_API cl_status clpy_device_offer(struct llama_sampler *device, cl_sequence *sequence, const float *adjusted,
                                   bool *was_read);

/* ---- Sequence ---- */

/* Whether the next row is for healing. */
CL_API bool clpy_sequence_heals(const cl_sequence *sequence);
CL_API size_t clpy_shared_prefix(const int32_t *first, size_t count, const int32_t *second,
                                 size_t other_count);
