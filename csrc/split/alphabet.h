/* Sorts the code points into the few classes that a pre-tokenizer's patterns can tell apart. */
#pragma once

#include "base/error.h"
#include "base/interner.h"
#include "base/utf8.h"

#define CL_MAX_CLASSES 64

typedef struct {
    int32_t class_count;
    uint64_t sets_of[CL_MAX_CLASSES]; /* a bit for each character set that holds the class */
    uint32_t example[CL_MAX_CLASSES];
    uint8_t class_of[CL_CODE_POINTS];
    uint64_t classes_in_64[CL_CODE_POINTS >> 6]; /* a bit for each class in that many code points */
    uint64_t classes_in_4096[CL_CODE_POINTS >> 12];
} cl_alphabet;

/* `alphabet` must be zeroed. */
cl_status cl_alphabet_build(cl_alphabet *alphabet, const cl_interner *sets, cl_error *error);

/* A bit for every class that an unfinished character may turn out to have. */
uint64_t cl_alphabet_outlook(const cl_alphabet *alphabet, cl_utf8 unfinished);
