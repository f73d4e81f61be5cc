/* Reporting a failure to the caller. */
#pragma once

#include "canonical_llama.h"

/* Fills in `error`, if there is one, and returns `status`. */
cl_status cl_fail(cl_error *error, cl_status status, const char *format, ...);

static inline cl_status cl_out_of_memory(cl_error *error) {
    cl_fail(error, CL_OUT_OF_MEMORY, "out of memory");
    return CL_OUT_OF_MEMORY;
}
