/* What has happened to a sequence: its events, and the failure that ended it. Each part has a pointer to the
 * journal. After a failure the functions that take memory do nothing, so few callers need to check. */
#pragma once

#include "cursor/spell.h"

typedef struct {
    cl_status status; /* the first failure */
    cl_event *events;
    size_t count, capacity;
} cl_journal;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} cl_buffer;

/* Keeps any failure, and returns whether there has been none. */
bool cl_went_well(cl_journal *journal, cl_status status);
/* The same for a search, in which CL_NOT_ALLOWED is an answer: it gives false, but is not kept. */
bool cl_was_found(cl_journal *journal, cl_status status);

void cl_note(cl_journal *journal, cl_event_kind kind, bool breaks, size_t index, const int32_t *tokens,
             size_t count);
/* Takes back the events of one kind from `index` on. */
void cl_retract(cl_journal *journal, cl_event_kind kind, size_t index);
cl_journal cl_journal_copy(const cl_journal *original);

/* ---- Memory. These give false or NULL after a failure. ---- */

void *cl_zeroed(cl_journal *journal, size_t count, size_t size);
/* NULL for NULL. */
void *cl_duplicate(cl_journal *journal, const void *original, size_t size);
cl_ids cl_ids_copy(cl_journal *journal, const cl_ids *original);
/* Puts `count` tokens in place of all from `at` on. */
bool cl_put(cl_journal *journal, cl_ids *ids, size_t at, const int32_t *tokens, size_t count);
bool cl_add_text(cl_journal *journal, cl_buffer *buffer, cl_bytes text);

static inline bool cl_add(cl_journal *journal, cl_ids *ids, int32_t token) {
    return cl_put(journal, ids, ids->count, &token, 1);
}

static inline cl_bytes cl_contents(const cl_buffer *buffer) {
    return (cl_bytes){buffer->data, buffer->size};
}

static inline int32_t cl_last(const cl_ids *ids) {
    return ids->ids[ids->count - 1];
}

/* The first `from` are known to be the same. */
static inline size_t cl_shared_prefix(const cl_ids *a, const cl_ids *b, size_t from) {
    while (from < a->count && from < b->count && a->ids[from] == b->ids[from]) {
        from++;
    }
    return from;
}
