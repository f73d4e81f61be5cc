/* The sequence's memory: growing it, copying it and freeing it. */
#include "sequence/sequence.h"

bool cl_grow(cl_sequence *s, void *address, size_t *capacity, size_t needed, size_t size) {
    if (!s->status && !cl_reserve(address, capacity, needed, size)) {
        s->status = CL_OUT_OF_MEMORY;
    }
    return !s->status;
}

bool cl_put(cl_sequence *s, cl_ids *ids, size_t at, const int32_t *tokens, size_t count) {
    if (!cl_grow(s, &ids->ids, &ids->capacity, at + count, sizeof *tokens)) {
        return false;
    }
    if (count) {
        memcpy(ids->ids + at, tokens, count * sizeof *tokens);
    }
    ids->count = at + count;
    return true;
}

bool cl_add_text(cl_sequence *s, cl_bytes text) {
    if (!cl_grow(s, &s->text.data, &s->text.capacity, s->text.size + text.size, 1)) {
        return false;
    }
    memcpy(s->text.data + s->text.size, text.data, text.size);
    s->text.size += text.size;
    return true;
}

void cl_note(cl_sequence *s, cl_event_kind kind, bool breaks, size_t index, const int32_t *tokens,
             size_t count) {
    if (cl_grow(s, &s->events, &s->event_capacity, s->event_count + 1, sizeof *s->events)) {
        cl_event *event = &s->events[s->event_count++];
        *event = (cl_event){kind, breaks, index, CL_MIN(count, CL_LENGTH(event->tokens)), {0}};
        for (size_t i = 0; i < event->token_count; i++) {
            event->tokens[i] = tokens[i];
        }
    }
}

bool cl_went_well(cl_sequence *s, cl_status status) {
    if (!s->status && (status == CL_OUT_OF_MEMORY || status == CL_HOST_CLOSED)) {
        s->status = status;
    }
    return !status && !s->status;
}

/* Points the pointer at `address` to a copy of what it points to, or to NULL on failure. */
static void duplicate(cl_sequence *s, void *address, size_t size) {
    void *original;
    memcpy(&original, address, sizeof original);
    void *copy = original ? malloc(size + 1) : NULL;
    if (copy) {
        memcpy(copy, original, size);
    } else if (original) {
        s->status = CL_OUT_OF_MEMORY;
    }
    memcpy(address, &copy, sizeof copy);
}

#define LISTS(s) \
    {&(s)->transcript.ids, &(s)->transcript.endings, &(s)->drawn, &(s)->context, &(s)->batch, &(s)->spelled}

cl_sequence *cl_sequence_clone(const cl_sequence *sequence) {
    cl_sequence *s = malloc(sizeof *s);
    if (!s) {
        return NULL;
    }
    *s = *sequence;
    s->status = CL_OK;
    cl_vocab_retain(s->vocab);
    s->selector.work = (cl_workspace){0};
    s->text = (cl_buffer){0};
    cl_ids *lists[] = LISTS(s);
    for (size_t i = 0; i < CL_LENGTH(lists); i++) {
        duplicate(s, &lists[i]->ids, lists[i]->count * sizeof(int32_t));
        lists[i]->capacity = lists[i]->count;
    }
    duplicate(s, &s->events, s->event_count * sizeof *s->events);
    s->event_capacity = s->event_count;
    duplicate(s, &s->steering.banned_at, (size_t)s->vocab->size * sizeof(uint32_t));
    duplicate(s, &s->steering.seam, (size_t)s->vocab->size * sizeof(float));
    duplicate(s, &s->healing, sizeof *s->healing);
    for (int32_t i = 0; s->healing && i < s->healing->count; i++) {
        duplicate(s, &s->healing->forks[i].options, s->healing->forks[i].count * sizeof(cl_candidate));
    }
    if (sequence->grammar && cl_constraint_clone(sequence->grammar, &s->grammar)) {
        s->status = CL_GRAMMAR_FAILED;
    }
    if (s->status) {
        cl_sequence_free(s);
        return NULL;
    }
    s->status = sequence->status;
    s->step.context = s->batch.ids;
    s->step.rows = s->rows;
    s->step.drawn = s->drawn.ids;
    s->step.ids = s->transcript.ids.ids;
    return s;
}

void cl_sequence_free(cl_sequence *sequence) {
    if (!sequence) {
        return;
    }
    cl_ids *lists[] = LISTS(sequence);
    for (size_t i = 0; i < CL_LENGTH(lists); i++) {
        free(lists[i]->ids);
    }
    free(sequence->events);
    free(sequence->text.data);
    free(sequence->steering.banned_at);
    free(sequence->steering.seam);
    cl_healing_free(sequence->healing);
    cl_constraint_free(sequence->grammar);
    cl_workspace_free(&sequence->selector.work);
    cl_vocab_free(sequence->vocab);
    free(sequence);
}
