/* llama.cpp's truncation rules, over allowed candidates. */
#pragma once

#include "select/field.h"

/* Every rule keeps a run of consecutive ranks. */
typedef struct {
    size_t begin, end;
} cl_ranks;

/* Top-k, typical, top-p and min-p, in that order. Empty if nothing is allowed. */
cl_ranks cl_truncate(cl_field *field, const cl_sampler_params *params);
cl_ranks cl_truncate_mirostat(cl_field *field, int32_t version, double mu, int32_t vocabulary_size);
double cl_ranks_weight(const cl_field *field, cl_ranks ranks);

/* Whether top-p over the whole field keeps an allowed candidate, ranking no further than that needs. */
bool cl_in_nucleus(cl_field *field, size_t index, double top_p);
