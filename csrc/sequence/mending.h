/* Keeps the text that the model chose, and mends the tokens. */
#pragma once

#include "sequence/steering.h"
#include "sequence/transcript.h"

/* What mending works on, for the length of one step. */
typedef struct {
    cl_transcript *transcript;
    const cl_steering *steering;
    bool respells;    /* otherwise a token is placed only as it is */
    bool strict;      /* each token must leave the sequence canonical */
    bool drops_space; /* a token's leading space is the one that SentencePiece adds, and not text */
    bool keeps_all;   /* the text must not be cut back when it ends */
} cl_mender;

/* Adds a drawn token's text to the transcript in canonical tokens. Otherwise adds nothing, and names the
 * obstacle. A token that ends generation is never added, but the text is made ready for it. */
bool cl_place(const cl_mender *m, int32_t token, cl_event_kind *obstacle);
/* Adds it all the same, and reports that. */
void cl_insist(const cl_mender *m, int32_t token, cl_event_kind obstacle);
/* Respells the text so that it can end as it stands, if it can. */
void cl_mend_ending(const cl_mender *m);
