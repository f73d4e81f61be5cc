#include "split/splitter.h"

#include "split/lookahead.h"

/* ---- One more pattern on top of an automaton, by the subset construction ---- */

enum { PIECE_START = CL_MAX_INSTRUCTIONS, IN_GAP /* unmatched text, which forms a piece too */, PIECE_END };

/* One guess at how matching is going. */
typedef struct {
    uint16_t outer;  /* the state of the earlier patterns */
    uint16_t place;  /* an instruction, or one of the above */
    uint32_t future; /* of the rest of the outer piece */
} thread;

typedef struct {
    const cl_automaton *outer;
    cl_lookahead lookahead;
    cl_interner subsets;
    thread *threads; /* the subset being gathered */
    size_t count, capacity;
    bool failed;
} construction;

static void add(construction *c, int32_t outer, int32_t place, int32_t future) {
    if (outer != CL_DEAD) {
        c->failed |= !cl_reserve(&c->threads, &c->capacity, c->count + 1, sizeof(thread));
        if (!c->failed) {
            c->threads[c->count++] = (thread){(uint16_t)outer, (uint16_t)place, (uint32_t)future};
        }
    }
}

/* Where the thread stands after one more character, or PIECE_END if its piece must end first. */
static int32_t next_place(const construction *c, thread t) {
    const cl_lookahead *lookahead = &c->lookahead;
    int32_t future = (int32_t)t.future;
    bool match_starts = cl_future_matches(lookahead, future, 0);
    if (future == CL_NO_MORE_TEXT || (t.place == IN_GAP && match_starts)) {
        return PIECE_END;
    }
    if (t.place == IN_GAP || (t.place == PIECE_START && !match_starts)) {
        return IN_GAP;
    }
    int32_t reached = cl_future_resolve(lookahead, future, t.place == PIECE_START ? 0 : t.place);
    if (lookahead->program->code[reached].opcode == CL_READ) {
        return reached + 1;
    }
    return t.place == PIECE_START ? IN_GAP : PIECE_END; /* an empty match only cuts */
}

static void read_class(construction *c, thread t, int32_t class) {
    cl_span futures = cl_future_successors(&c->lookahead, (int32_t)t.future, class);
    int32_t place = futures.begin < futures.end ? next_place(c, t) : PIECE_END;
    for (const int32_t *edge = futures.begin; place != PIECE_END && edge < futures.end; edge++) {
        add(c, cl_after_class(c->outer, t.outer, class), place, *edge / c->lookahead.class_count);
    }
}

static void read_cut(construction *c, thread t) {
    if (t.future == CL_NO_MORE_TEXT) {
        for (int32_t future = 1; future < c->lookahead.futures.count; future++) {
            add(c, cl_after_cut(c->outer, t.outer), PIECE_START, future);
        }
    } else if (next_place(c, t) == PIECE_END) {
        add(c, t.outer, PIECE_START, (int32_t)t.future);
    }
}

static int compare_threads(const void *a, const void *b) {
    return memcmp(a, b, sizeof(thread));
}

/* The state for the threads gathered so far, which are then forgotten. */
static uint16_t finish_subset(construction *c) {
    if (c->failed) {
        return CL_DEAD;
    }
    qsort(c->threads, c->count, sizeof(thread), compare_threads);
    size_t distinct = 0;
    for (size_t i = 0; i < c->count; i++) {
        if (!distinct || compare_threads(&c->threads[distinct - 1], &c->threads[i])) {
            c->threads[distinct++] = c->threads[i];
        }
    }
    c->count = 0;
    int32_t state = cl_intern(&c->subsets, c->threads, distinct * sizeof(thread));
    c->failed = state == CL_NONE;
    return (uint16_t)state;
}

static void fill_row(construction *c, int32_t state, uint16_t *row) {
    int32_t cut = c->lookahead.class_count;
    row[cut + 1] = false;
    for (int32_t column = 0; column <= cut; column++) {
        cl_bytes subset = cl_interned(&c->subsets, state);
        for (size_t at = 0; at < subset.size; at += sizeof(thread)) {
            thread t;
            memcpy(&t, subset.data + at, sizeof t);
            if (column < cut) {
                read_class(c, t, column);
            } else {
                read_cut(c, t);
                row[cut + 1] |= t.future == CL_NO_MORE_TEXT && cl_accepts(c->outer, t.outer);
            }
        }
        row[column] = finish_subset(c);
    }
}

static cl_status add_pattern(cl_automaton *automaton, const cl_program *program, const cl_alphabet *alphabet,
                             cl_error *error) {
    construction c = {.outer = automaton};
    c.failed = !cl_lookahead_build(&c.lookahead, program, alphabet) ||
               !cl_reserve(&c.threads, &c.capacity, 1, sizeof(thread));
    finish_subset(&c); /* CL_DEAD */
    add(&c, CL_FRESH, PIECE_END, CL_NO_MORE_TEXT);
    finish_subset(&c); /* CL_FRESH */

    cl_automaton result = {.width = automaton->width};
    size_t capacity = 0;
    while (!c.failed && result.state_count < c.subsets.count && c.subsets.count <= CL_MAX_STATES) {
        size_t start = (size_t)result.state_count * (size_t)result.width;
        c.failed = !cl_reserve(&result.rows, &capacity, start + (size_t)result.width, sizeof(uint16_t));
        if (!c.failed) {
            fill_row(&c, result.state_count++, result.rows + start);
        }
    }
    bool complete = result.state_count == c.subsets.count;
    cl_lookahead_free(&c.lookahead);
    cl_interner_free(&c.subsets);
    free(c.threads);
    free(automaton->rows);
    *automaton = result;
    if (c.failed) {
        return cl_out_of_memory(error);
    }
    return complete ? CL_OK : cl_fail(error, CL_UNSUPPORTED, "the split patterns need too many states");
}

/* ---- Moore's minimization. It also folds every hopeless state into CL_DEAD. ---- */

static cl_status minimize(cl_automaton *automaton, cl_error *error) {
    int32_t last = automaton->width - 1;
    uint16_t block[CL_MAX_STATES] = {0};
    uint16_t refined[CL_MAX_STATES] = {0};
    for (int32_t block_count = 1;;) {
        cl_interner rows = {0};
        for (int32_t state = 0; state < automaton->state_count; state++) {
            uint16_t row[CL_MAX_CLASSES + 2];
            for (int32_t column = 0; column < last; column++) {
                row[column] = block[cl_after_class(automaton, state, column)];
            }
            row[last] = cl_accepts(automaton, state);
            int32_t id = cl_intern(&rows, row, (size_t)automaton->width * sizeof *row);
            if (id == CL_NONE) {
                cl_interner_free(&rows);
                return cl_out_of_memory(error);
            }
            refined[state] = (uint16_t)id;
        }
        bool stable = rows.count == block_count && rows.bytes;
        block_count = rows.count;
        if (stable) {
            memcpy(automaton->rows, rows.bytes,
                   (size_t)block_count * (size_t)automaton->width * sizeof(uint16_t));
            automaton->state_count = block_count;
        }
        cl_interner_free(&rows);
        if (stable) {
            return CL_OK;
        }
        memcpy(block, refined, sizeof block);
    }
}

/* ---- The bound on readings, by following all of them through every text at once ---- */

typedef struct {
    uint16_t states[2 * CL_MAX_READINGS]; /* sorted; a state counts once for each reading that is in it */
    size_t count;
} readings;

static void add_reading(readings *all, uint16_t state) {
    if (state == CL_DEAD) {
        return;
    }
    size_t at = all->count++;
    for (; at && all->states[at - 1] > state; at--) {
        all->states[at] = all->states[at - 1];
    }
    all->states[at] = state;
}

/* Tokens allow a cut only at their gaps, so the checker's readings are always among these. */
static cl_status check_readings(const cl_automaton *automaton, cl_error *error) {
    cl_interner seen = {0};
    cl_status status = CL_OK;
    for (uint16_t state = CL_FRESH; !status && state < automaton->state_count; state++) { /* any opening */
        status = cl_intern(&seen, &state, sizeof state) == CL_NONE ? cl_out_of_memory(error) : CL_OK;
    }
    for (int32_t next = 0; !status && next < seen.count; next++) {
        cl_bytes before = cl_interned(&seen, next);
        readings gap = {0};
        for (size_t at = 0; at < before.size; at += sizeof(uint16_t)) {
            uint16_t state;
            memcpy(&state, before.data + at, sizeof state);
            add_reading(&gap, state);
            add_reading(&gap, cl_after_cut(automaton, state));
        }
        if (gap.count > CL_MAX_READINGS) {
            status = cl_fail(error, CL_UNSUPPORTED, "the split patterns leave too many cuts undecided");
        }
        for (int32_t class = 0; !status && class < automaton->width - 2; class ++) {
            readings after = {0};
            for (size_t i = 0; i < gap.count; i++) {
                add_reading(&after, cl_after_class(automaton, gap.states[i], class));
            }
            if (after.count && cl_intern(&seen, after.states, after.count * sizeof(uint16_t)) == CL_NONE) {
                status = cl_out_of_memory(error);
            }
        }
    }
    cl_interner_free(&seen);
    return status;
}

/* The automaton that makes the whole text one piece. */
static cl_status start_unsplit(cl_automaton *automaton, int32_t classes, cl_error *error) {
    enum { AFTER_CUT = CL_FRESH + 1, INSIDE, STATES };
    size_t cut = (size_t)classes;
    size_t width = cut + 2;
    uint16_t *rows = cl_allocate(STATES * width, sizeof *rows);
    if (!rows) {
        return cl_out_of_memory(error);
    }
    rows[CL_FRESH * width + cut] = AFTER_CUT;
    rows[CL_FRESH * width + cut + 1] = rows[INSIDE * width + cut + 1] = true;
    for (size_t column = 0; column < cut; column++) {
        rows[AFTER_CUT * width + column] = rows[INSIDE * width + column] = INSIDE;
    }
    *automaton = (cl_automaton){STATES, (int32_t)width, rows};
    return CL_OK;
}

cl_status cl_splitter_build(cl_splitter *splitter, const char *const *patterns, cl_error *error) {
    cl_program programs[CL_MAX_STAGES];
    cl_interner sets = {0};
    splitter->alphabet = cl_allocate(1, sizeof *splitter->alphabet);
    cl_status status = splitter->alphabet ? CL_OK : cl_out_of_memory(error);
    size_t stages = 0;
    for (; !status && stages < CL_MAX_STAGES && patterns[stages]; stages++) {
        status = cl_pattern_compile(patterns[stages], &programs[stages], &sets, error);
    }
    status = status ? status : cl_alphabet_build(splitter->alphabet, &sets, error);
    status = status ? status : start_unsplit(&splitter->automaton, splitter->alphabet->class_count, error);
    for (size_t stage = 0; !status && stage < stages; stage++) {
        status = add_pattern(&splitter->automaton, &programs[stage], splitter->alphabet, error);
        status = status ? status : minimize(&splitter->automaton, error);
    }
    cl_interner_free(&sets);
    return status ? status : check_readings(&splitter->automaton, error);
}

void cl_splitter_free(cl_splitter *splitter) {
    free(splitter->alphabet);
    free(splitter->automaton.rows);
    *splitter = (cl_splitter){0};
}
