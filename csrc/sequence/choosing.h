/* One draw, and what each mode does about a token that is not allowed. */
#pragma once

#include "sequence/constraint.h"
#include "sequence/mending.h"

/* A mode is these choices. A new one needs a row in cl_policy_of, the range check in llama/sequence.c, and
 * its name in Python's MODES, Mode and ModeChoice. tests/driving.c draws requests in each. */
typedef struct {
    bool masks;   /* draw from the allowed tokens first */
    bool mends;   /* a token that is not allowed may be kept as text, and respelled */
    bool judges;  /* keep every token as drawn, and report those that are not allowed */
    bool insists; /* text that cannot be respelled wins over canonicity */
} cl_policy;

cl_policy cl_policy_of(cl_mode mode, bool has_grammar);

typedef struct {
    cl_policy policy;
    cl_rules rules; /* for tokens that are drawn under a mask */
    cl_selector selector;
    uint64_t checks;
    bool finds_margins;
    double margin; /* If so, the last draw would have been the same had its logit been this much lower. */
} cl_chooser;

/* Draws a token, whose id is the choice's index, and has the mender add its text. `constraint` may be NULL,
 * and is not moved. A failure goes to the journal. */
cl_choice cl_choose(cl_chooser *chooser, const cl_mender *mender, cl_constraint *constraint,
                    const cl_row *row);
