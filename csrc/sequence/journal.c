#include "sequence/journal.h"

bool cl_went_well(cl_journal *journal, cl_status status) {
    journal->status = journal->status ? journal->status : status;
    return !journal->status;
}

bool cl_was_found(cl_journal *journal, cl_status status) {
    return status != CL_NOT_ALLOWED && cl_went_well(journal, status);
}

static bool grow(cl_journal *journal, void *address, size_t *capacity, size_t needed, size_t size) {
    return !journal->status &&
           cl_went_well(journal, cl_reserve(address, capacity, needed, size) ? CL_OK : CL_OUT_OF_MEMORY);
}

void cl_note(cl_journal *journal, cl_event_kind kind, bool breaks, size_t index, const int32_t *tokens,
             size_t count) {
    if (grow(journal, &journal->events, &journal->capacity, journal->count + 1, sizeof(cl_event))) {
        cl_event *event = &journal->events[journal->count++];
        *event = (cl_event){kind, breaks, index, CL_MIN(count, CL_LENGTH(event->tokens)), {0}};
        for (size_t i = 0; i < event->token_count; i++) {
            event->tokens[i] = tokens[i];
        }
    }
}

void cl_retract(cl_journal *journal, cl_event_kind kind, size_t index) {
    size_t kept = 0;
    for (size_t i = 0; i < journal->count; i++) {
        if (journal->events[i].index < index || journal->events[i].kind != kind) {
            journal->events[kept++] = journal->events[i];
        }
    }
    journal->count = kept;
}

cl_journal cl_journal_copy(const cl_journal *original) {
    cl_journal copy = {.count = original->count, .capacity = original->count};
    copy.events = cl_duplicate(&copy, original->events, original->count * sizeof(cl_event));
    return copy;
}

void *cl_zeroed(cl_journal *journal, size_t count, size_t size) {
    void *memory = journal->status ? NULL : cl_allocate(count, size);
    cl_went_well(journal, memory ? CL_OK : CL_OUT_OF_MEMORY);
    return memory;
}

void *cl_duplicate(cl_journal *journal, const void *original, size_t size) {
    void *copy = original ? cl_zeroed(journal, size, 1) : NULL;
    return copy ? memcpy(copy, original, size) : NULL;
}

cl_ids cl_ids_copy(cl_journal *journal, const cl_ids *original) {
    cl_ids copy = {0};
    cl_put(journal, &copy, 0, original->ids, original->count);
    return copy;
}

bool cl_put(cl_journal *journal, cl_ids *ids, size_t at, const int32_t *tokens, size_t count) {
    if (!grow(journal, &ids->ids, &ids->capacity, at + count, sizeof *tokens)) {
        return false;
    }
    if (count) {
        memcpy(ids->ids + at, tokens, count * sizeof *tokens);
    }
    ids->count = at + count;
    return true;
}

bool cl_add_text(cl_journal *journal, cl_buffer *buffer, cl_bytes text) {
    if (!grow(journal, &buffer->data, &buffer->capacity, buffer->size + text.size, 1)) {
        return false;
    }
    memcpy(buffer->data + buffer->size, text.data, text.size);
    buffer->size += text.size;
    return true;
}
