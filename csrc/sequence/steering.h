/* The run `drawn`, which the caller's bias and processors see, and what they have shown that they want.
 * Respelling makes tokens that were never drawn, so it has to know which ones they would not let be. */
#pragma once

#include "select/select.h"
#include "sequence/journal.h"

typedef struct {
    const float *logits, *adjusted;
    cl_remainder *rest; /* NULL unless some are still on the device */
} cl_row;

typedef struct {
    cl_journal *journal;
    const cl_vocab *vocab;
    cl_ids drawn;
    size_t asked;        /* the length of `drawn` for which a row was last read */
    uint32_t draws;      /* so far; forced and healed tokens are none */
    uint32_t word_draw;  /* the draw that began the current word */
    uint32_t *banned_at; /* for each token, 1 + the last draw at which it was; NULL until one is */
    float *seam_shift;   /* what they added to the row after the prompt, until the first token is drawn */
    bool bias_only;      /* the caller has promised that there are no processors */
    bool adjusts;        /* a row has been adjusted */
    bool constrains;     /* they have struck most tokens, as a grammar does */
} cl_steering;

cl_steering cl_steering_copy(const cl_steering *original, cl_journal *journal);
void cl_steering_free(cl_steering *steering);

void cl_ban(cl_steering *steering, int32_t token, uint32_t until);
bool cl_is_banned(const cl_steering *steering, int32_t token);
bool cl_is_struck(const cl_row *row, int32_t token);
/* Whether a later row could leave no allowed token. */
bool cl_may_constrain(const cl_steering *steering);

/* Notes the bans in an adjusted row. */
void cl_steering_read(cl_steering *steering, const cl_row *row);
/* Processors see the row after the prompt once, but healing may draw from another. So this keeps what they
 * did to it, and the next function does the same to other logits. Free its result, which may be NULL. */
void cl_keep_seam_shift(cl_steering *steering, const cl_row *row);
float *cl_spend_seam_shift(cl_steering *steering, const float *logits);

void cl_add_draw(cl_steering *steering, int32_t token);
/* A token that begins in text that `drawn` has already is added as the tokens of the rest. False if one of
 * those is banned. */
bool cl_add_overhang(cl_steering *steering, cl_bytes text);
