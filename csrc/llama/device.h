/* A row of logits that stays on the device, but for what a draw needs. */
#pragma once

#include "llama/host.h"

typedef struct {
    float *logits; /* as far as they have come back; the others are -inf */
    bool is_ready; /* llama_set_sampler has taken the sampler on */
    bool is_whole;
    uint64_t bytes; /* that have crossed, for all rows so far */
} cl_device_row;

/* A sampler for llama_set_sampler that sends back the `leading` highest logits. */
struct llama_sampler *cl_device_new(cl_vocab *vocab, const cl_symbol *symbols, int32_t leading,
                                    cl_error *error);
/* It lives as long as the sampler. */
const cl_device_row *cl_device_row_of(const struct llama_sampler *sampler);

/* Starts a row with what the last batch sent back for its token at `index`. */
cl_status cl_device_receive(struct llama_sampler *sampler, struct llama_context *context, int32_t index);
/* Fetches these tokens' logits. More than CL_MOST_WANTED stand for the whole row, and are not looked at. */
void cl_device_fetch(struct llama_sampler *sampler, const int32_t *tokens, size_t count);
/* cl_sequence_read, if the logits at hand decide the draw. Otherwise this fetches more, and must be called
 * again. `adjusted` may raise only logits that are at hand. */
cl_status cl_device_offer(struct llama_sampler *sampler, cl_sequence *sequence, const float *adjusted,
                          bool *was_read);
