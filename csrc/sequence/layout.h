/* Learns which whitespace the model puts beside each of JSON's marks, at each depth. It reads any text, since
 * JSON may follow other output, and a mistake here only costs a wrong guess. */
#pragma once

#include "sequence/journal.h"

/* Line breaks, and then one blank several times. */
typedef struct {
    uint8_t is_known, breaks, blank, width;
} cl_gap;

/* A place in a text. */
typedef struct {
    cl_gap gap;   /* since `mark` */
    cl_gap first; /* after the outermost opening mark */
    uint8_t mark; /* the last byte that was not whitespace */
    size_t depth;
    bool is_quoted, is_escaped;
    bool is_one_line; /* a gap may be one space at most */
} cl_place_in_json;

/* Moves past the text. `learnt` may be NULL. */
void cl_layout_read(cl_place_in_json *place, cl_bytes text, cl_layout *learnt);
/* False if the text has a gap that JSON on one line may not have. */
bool cl_layout_permits(const cl_place_in_json *place, cl_bytes text);
/* The likely one of the `next` bytes, or CL_NONE where the choice is more than one of layout. */
int32_t cl_layout_guess(const cl_layout *layout, const cl_place_in_json *place, const bool *next);
/* The same for JSON on one line, where a comma or colon has one space after it and none before. */
int32_t cl_layout_settled(const cl_place_in_json *place, const bool *next);
/* If only whitespace and the outermost closing mark are left, gives those, laid out as the opening mark was.
 * Otherwise it is empty. */
cl_bytes cl_layout_closing(const cl_place_in_json *place, const bool *next);
