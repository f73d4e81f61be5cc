#pragma once

#include "sequence/sequence.h"

/* What a draft knows of the sequence that it drafts for. */
struct cl_drafting {
    cl_guesser guesser; /* This is the sequence's own, with the draft's tokens as its guesses. */
    size_t required;    /* The sequence's next pass has so many tokens without them. */
};

/* Notes the tokens that a draft's last draw added. Returns whether another draw is expected to pay. */
bool cl_draft_goes_on(cl_sequence *draft);
