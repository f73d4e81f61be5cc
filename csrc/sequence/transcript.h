/* The run `ids`: the canonical tokens of prompt plus output, and the checker's place in them. */
#pragma once

#include "sequence/journal.h"

#define CL_REACH 16 /* tokens that healing and rewriting may go back */

typedef struct {
    cl_journal *journal;
    cl_rules rules; /* for text that is kept: it may spell special tokens */
    cl_ids ids;
    cl_ids endings;        /* for each length from `base` on, whether that many ids may end */
    size_t settled;        /* leading ids that no longer change; the rest are the tail */
    cl_state anchor, head; /* after the settled ids, and after all */
    size_t prompt_count;   /* as given */
    size_t base;           /* the prompt's tokens from here on may be respelled */
    size_t open_size;      /* of their text */
    size_t start, skip;    /* the output begins `skip` bytes into ids[start] */
    size_t unchanged;      /* leading ids that have stood since the sequence last set this */
    bool dangles;          /* the last tokens are not viable, and wait for their character to be finished */
    bool pinned;           /* the last settled token might have changed, had it been left open */
} cl_transcript;

/* The tail's text and perhaps more, in canonical tokens. */
typedef struct {
    cl_buffer text;
    size_t known; /* bytes of it that the tail has already */
    cl_ids ids;
    cl_state state; /* after them */
} cl_respelling;

/* `journal` and `rules` must be set. `from` is the first token that may be respelled. With a cursor the
 * prompt is not checked. Unless `settles`, its tokens are all left open, which is quicker on the fallback. */
void cl_transcript_open(cl_transcript *t, const int32_t *prompt, size_t count, size_t from,
                        const cl_cursor *cursor, bool settles);
cl_transcript cl_transcript_copy(const cl_transcript *original, cl_journal *journal);
void cl_transcript_free(cl_transcript *t);

/* ---- Reading ---- */

/* The text of tokens->ids[at], if the tokens were to stand in place of the tail. */
cl_bytes cl_tail_text_at(const cl_transcript *t, const cl_ids *tokens, size_t at);
/* Appends the tail's text. */
bool cl_write_tail(const cl_transcript *t, cl_buffer *text);
/* False if there is no spelling. Free the result in either case. */
bool cl_respell_tail(const cl_transcript *t, cl_bytes more, cl_respelling *result);
void cl_respelling_free(cl_respelling *respelling);
/* How many tokens could begin to write a text in place of the tail, counting up to `most`. */
size_t cl_count_openers(const cl_transcript *t, cl_bytes text, size_t most);
/* How many leading tokens the tail has already. */
size_t cl_count_standing(const cl_transcript *t, const cl_ids *tokens);
bool cl_ends_at(const cl_transcript *t, size_t length);
/* The greatest length up to `most` that may end, or else the start of the output. */
size_t cl_last_ending(const cl_transcript *t, size_t most);

/* ---- Changing ---- */

/* Appends a token if it is allowed under these rules. */
bool cl_push(cl_transcript *t, const cl_rules *rules, int32_t token);
/* Appends any token. */
void cl_append(cl_transcript *t, int32_t token);
/* Puts `tokens` in place of the tail. Reports those that go, with the one just drawn unless that is CL_NONE.
 */
void cl_replace(cl_transcript *t, const cl_ids *tokens, cl_event_kind kind, int32_t drawn);
/* Lets the ids end as they stand, though they are not canonical. */
void cl_permit_ending(cl_transcript *t);
/* Keeps `length` ids for good. If no output is left, the prompt has its own ids again. */
void cl_close(cl_transcript *t, size_t length, const int32_t *prompt);

/* Settles the tokens that no more text could change, but for the last `spared`. */
void cl_settle(cl_transcript *t, size_t spared);
void cl_settle_out_of_reach(cl_transcript *t);
void cl_settle_all(cl_transcript *t);
