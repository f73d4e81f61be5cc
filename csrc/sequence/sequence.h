/* The sequence engine. Each part keeps its own state and knows nothing of this struct, which only joins them.
 *
 * There are four runs of tokens. Each begins with the prompt, in its own tokens or healed ones.
 *
 *   drawn   as chosen, for bias, penalties and processors            steering.h
 *   ids     canonical, and mended at once after each token           transcript.h
 *   shown   `ids`, with the current word in the model's own pieces   shown.h
 *   batch   what the model holds: `shown`, and perhaps guesses       batch.h; the header calls it the context
 *
 * The seam is where the prompt meets the output. Forced text is what a grammar leaves no choice about.
 *
 * These invariants hold between calls, unless the sequence has failed. csrc/tests/invariants.c asserts them
 * under the same numbers, after every step.
 *
 *  (1) The ids before `base` are the prompt's, and base <= start <= count. The text of the ids before
 *      `start`, with `skip` more bytes, is the prompt's text. [cl_replace, cl_close]
 *  (2) `drawn` begins with the prompt as given, and only grows. [cl_add_draw, cl_add_overhang, cl_force]
 *  (3) The first `unchanged` ids are as they were before the last call. [cl_replace, cl_close]
 *
 * Until the sequence ends:
 *
 *  (4) `drawn`, `ids` and `shown` have the same text, but for the spaces that SentencePiece adds.
 *  (5) `settled` lies between `base` and count, and never falls. Settled ids never change. [cl_settle]
 *  (6) The tail, which is the ids that are not settled, has at most CL_REACH tokens and is viable from
 *      `anchor`, unless it dangles. `head` and `endings` are what the checker says of it. [cl_place]
 *  (7) `shown` shares its first `agreed` tokens with `ids`, and neither has CL_REACH more. [cl_show_drawn]
 *  (8) The batch has the row that the step asks for, and fewer than max_length tokens. Unless healing asks,
 *      the tokens up to that row are `shown`. [cl_batch_start]
 *  (9) The floor never falls, and no batch changes a token below it. [raise_floor]
 * (10) The grammar has accepted the output's text, and nothing else. [draw, cl_force]
 *
 * Once it has ended:
 *
 * (11) The ids are canonical, or an event says that they are not. If a token ended them, a grammar accepts
 *      the whole output. [end_at, cl_insist]
 * (12) The ids and events would be the same without guesses, drafts, clones and cl_sequence_commit.
 *      The ids would also be the same with every logit at hand. [cl_select_row] */
#pragma once

#include "sequence/batch.h"
#include "sequence/choosing.h"
#include "sequence/copying.h"
#include "sequence/healing.h"
#include "sequence/shown.h"

typedef struct cl_drafting cl_drafting;

struct cl_sequence {
    cl_vocab *vocab;
    size_t max_tokens, max_length;
    bool forces, guesses;

    cl_journal journal;
    cl_chooser chooser;
    cl_steering steering;
    cl_transcript transcript;
    cl_shown shown;
    cl_batch batch;
    cl_guesser guesser;
    cl_copier copier;
    cl_healing *healing;       /* while it lasts */
    cl_constraint *constraint; /* under a grammar */
    cl_drafting *drafting;     /* in a draft */

    cl_step step;
};

/* ---- sequence.c ---- */

/* The most ids that there may be. */
size_t cl_sequence_limit(const cl_sequence *s);
/* Whether the step has a new batch, which may end with guesses. */
bool cl_sequence_can_guess(const cl_sequence *s);
/* Plans that batch anew. */
cl_status cl_sequence_place_guesses(cl_sequence *s);
/* Works out the step that follows a change. */
cl_status cl_sequence_next_step(cl_sequence *s);
/* Points the step at the parts. */
cl_status cl_sequence_publish(cl_sequence *s);
/* If it leaves some of the row's `rest` wanted, the step is as it was. */
cl_status cl_sequence_read_row(cl_sequence *s, const cl_row *row);

/* ---- lifetime.c ---- */

/* Sets `*made` to NULL on failure. */
cl_status cl_sequence_make(cl_vocab *vocab, const int32_t *prompt, size_t count,
                           const cl_sequence_params *params, const cl_selector *selector,
                           const cl_grammar *grammar, cl_sequence **made);
