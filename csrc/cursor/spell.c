#include "cursor/spell.h"

#define CHECKPOINT_EVERY ((size_t)512) /* tokens */

static bool append(cl_ids *out, int32_t token) {
    if (!cl_reserve(&out->ids, &out->capacity, out->count + 1, sizeof *out->ids)) {
        return false;
    }
    out->ids[out->count++] = token;
    return true;
}

/* ---- The tokens whose text is a prefix of some text, longest first ---- */

typedef struct {
    size_t size; /* of the pieces being listed */
    bool spaced; /* whether they start with SentencePiece's added space */
    cl_span tokens;
} prefixes;

static prefixes prefixes_of(const cl_vocab *vocab, const cl_state *state, cl_bytes text) {
    const uint16_t *longest = vocab->pieces.longest;
    size_t plain = text.size > 1 ? longest[text.data[0] << 8 | text.data[1]] : 0;
    size_t spaced = state->opening ? longest[' ' << 8 | text.data[0]] : 0;
    size_t size = CL_MAX(CL_MAX(plain, spaced), 1);
    return (prefixes){.size = CL_MIN(size, text.size + state->opening) + 1};
}

static cl_span tokens_with_piece(const cl_vocab *vocab, cl_bytes text, size_t size, bool spaced) {
    uint8_t buffer[CL_MAX_PIECE];
    int32_t piece = CL_NONE;
    if (spaced) {
        buffer[0] = ' ';
        memcpy(buffer + 1, text.data, size - 1);
        piece = cl_interner_find(&vocab->pieces.bytes, (cl_bytes){buffer, size});
    } else if (size <= text.size) {
        piece = cl_interner_find(&vocab->pieces.bytes, cl_slice(text, 0, size));
    }
    return piece == CL_NONE ? (cl_span){NULL, NULL} : cl_group(&vocab->pieces.tokens_of, piece);
}

/* CL_NONE after the last. A special token that the rules let text spell out is never made from it. */
static int32_t next_prefix(const cl_rules *rules, const cl_state *state, cl_bytes text, prefixes *p) {
    const cl_vocab *vocab = rules->vocab;
    for (;;) {
        while (p->tokens.begin != p->tokens.end) {
            int32_t token = *p->tokens.begin++;
            if (cl_text_of(vocab, token, state->opening).size == p->size - p->spaced &&
                !(cl_has(vocab, token, CL_SPECIAL) && cl_may_spell(rules, token))) {
                return token;
            }
        }
        if (!p->spaced && p->size <= 1) {
            return CL_NONE;
        }
        p->size -= !p->spaced;
        p->spaced = !p->spaced && state->opening;
        p->tokens = tokens_with_piece(vocab, text, p->size, p->spaced);
    }
}

/* ---- Spelling, by backtracking. Few sequences of a text's prefixes are viable, so it is linear. ---- */

typedef struct {
    cl_state state;
    cl_bytes rest;
    prefixes candidates;
} frame;

static void enter(const cl_vocab *vocab, frame *f, bool strip) {
    int32_t last = f->state.scan.last_special;
    while (strip && last != CL_NONE && cl_has(vocab, last, CL_STRIPS_RIGHT) && f->rest.size &&
           cl_is_space(f->rest.data[0])) {
        f->rest = cl_slice(f->rest, 1, f->rest.size);
    }
    f->candidates = f->rest.size ? prefixes_of(vocab, &f->state, f->rest) : (prefixes){0};
}

/* The latest frames are in a ring. Earlier ones are rebuilt from checkpoints, since the end of a run of
 * digits can decide how its start is split. */
typedef struct {
    const cl_rules *rules;
    bool strip;
    frame *ring;
    size_t slots;
    size_t floor; /* the earliest frame in the ring */
    frame *checkpoints;
    size_t checkpoint_capacity;
} trail;

static frame *frame_at(const trail *t, size_t depth) {
    return &t->ring[depth % t->slots];
}

/* Fills in the frame after `depth`, unless the token is plainly wrong. */
static bool descend(const trail *t, size_t depth, int32_t token) {
    const cl_vocab *vocab = t->rules->vocab;
    const frame *f = frame_at(t, depth);
    frame *next = frame_at(t, depth + 1);
    next->state = f->state;
    if (!cl_state_step(t->rules, &next->state, token)) {
        return false;
    }
    next->rest = cl_slice(f->rest, cl_text_of(vocab, token, f->state.opening).size, f->rest.size);
    enter(vocab, next, t->strip);
    return true;
}

/* Frees a slot for the frame after `depth`. */
static bool make_room(trail *t, size_t depth) {
    if (depth + 1 - t->floor < t->slots) {
        return true;
    }
    if (t->floor % CHECKPOINT_EVERY == 0) {
        size_t index = t->floor / CHECKPOINT_EVERY;
        if (!cl_reserve(&t->checkpoints, &t->checkpoint_capacity, index + 1, sizeof(frame))) {
            return false;
        }
        t->checkpoints[index] = *frame_at(t, t->floor);
    }
    t->floor++;
    return true;
}

/* Brings back the frames just below the floor, by taking the same tokens again. */
static void lower_floor(trail *t, const int32_t *taken) {
    size_t index = (t->floor - 1) / CHECKPOINT_EVERY;
    size_t start = index * CHECKPOINT_EVERY;
    *frame_at(t, start) = t->checkpoints[index];
    for (size_t depth = start + 1; depth < t->floor; depth++) {
        descend(t, depth - 1, taken[depth - 1]);
        frame *f = frame_at(t, depth);
        int32_t tried;
        do {
            tried = next_prefix(t->rules, &f->state, f->rest, &f->candidates);
        } while (tried != taken[depth] && tried != CL_NONE);
    }
    t->floor = start;
}

static cl_status search(trail *t, cl_bytes text, bool must_end, cl_state *state, cl_ids *out) {
    const cl_rules *rules = t->rules;
    size_t base = out->count;
    t->floor = 0;
    t->ring[0] = (frame){.state = *state, .rest = text};
    enter(rules->vocab, t->ring, t->strip);
    for (;;) {
        size_t depth = out->count - base;
        frame *f = frame_at(t, depth);
        if (!f->rest.size &&
            (must_end ? cl_state_can_end(rules->vocab, &f->state) : cl_state_acceptable(rules, &f->state))) {
            *state = f->state;
            return CL_OK;
        }
        int32_t token = next_prefix(rules, &f->state, f->rest, &f->candidates);
        if (token != CL_NONE) {
            if (!make_room(t, depth) || (descend(t, depth, token) && !append(out, token))) {
                return CL_OUT_OF_MEMORY;
            }
            continue;
        }
        if (!depth) {
            return CL_NOT_ALLOWED;
        }
        if (depth == t->floor) {
            lower_floor(t, out->ids + base);
        }
        out->count--;
    }
}

cl_status cl_spell(const cl_rules *rules, cl_state *state, cl_bytes text, bool strip, cl_ids *out) {
    cl_utf8 last = state->character;
    if (!cl_utf8_read_all(&last, text)) {
        return CL_NOT_ALLOWED; /* which the search would find only after trying every way to get there */
    }
    cl_rules lenient = {rules->vocab, rules->spelling, false};
    trail t = {.rules = &lenient, .strip = strip, .slots = CL_MIN(2 * text.size + 3, 2 * CHECKPOINT_EVERY)};
    t.ring = malloc(t.slots * sizeof *t.ring);
    cl_status status = t.ring ? CL_NOT_ALLOWED : CL_OUT_OF_MEMORY;
    for (int must_end = !last.missing; must_end >= 0 && status == CL_NOT_ALLOWED; must_end--) {
        status = search(&t, text, must_end, state, out);
    }
    free(t.ring);
    free(t.checkpoints);
    return status;
}

cl_status cl_respell(const cl_rules *rules, cl_state *state, const int32_t *ids, size_t count, bool strip,
                     cl_ids *out) {
    const cl_vocab *vocab = rules->vocab;
    size_t capacity = cl_decode(vocab, ids, count, false, NULL, 0);
    uint8_t *text = cl_allocate(capacity, 1);
    cl_status status = text ? CL_OK : CL_OUT_OF_MEMORY;
    for (size_t start = 0, end = 0; !status && start < count; start = ++end) {
        while (end < count && !cl_is_barrier(vocab, ids[end])) {
            end++;
        }
        size_t size = cl_decode(vocab, ids + start, end - start, state->opening, text, capacity);
        while (strip && end < count && cl_has(vocab, ids[end], CL_STRIPS_LEFT) && size &&
               cl_is_space(text[size - 1])) {
            size--;
        }
        status = cl_spell(rules, state, (cl_bytes){text, size}, strip, out);
        if (!status && end < count) {
            status = !cl_state_push(rules, state, ids[end]) ? CL_NOT_ALLOWED
                     : append(out, ids[end])                ? CL_OK
                                                            : CL_OUT_OF_MEMORY;
        }
    }
    free(text);
    return status;
}

/* ---- Openers ---- */

#define MAX_OPENER_DEPTH 96 /* tokens; what gets this far is listed, so nothing is taken for settled */

/* The tokens whose text may start with `text`, or a few more. */
static cl_span extensions_of(const cl_vocab *vocab, cl_bytes text, bool spaced) {
    if (!spaced && text.size == 1) {
        return cl_tokens_starting(vocab, text.data[0], text.data[0]);
    }
    return cl_group(&vocab->pieces.by_prefix,
                    spaced ? ' ' << 8 | text.data[0] : text.data[0] << 8 | text.data[1]);
}

typedef struct {
    size_t most, found;
    bool checked;
    cl_ids *out; /* NULL to count only */
    bool failed;
} listing;

static void list(listing *l, int32_t token) {
    l->failed |= l->out && !append(l->out, token);
    l->found++;
}

static void list_openers(const cl_rules *rules, const cl_state *state, cl_bytes text, int depth, listing *l) {
    const cl_vocab *vocab = rules->vocab;
    prefixes candidates = prefixes_of(vocab, state, text);
    for (int32_t token;
         l->found < l->most && (token = next_prefix(rules, state, text, &candidates)) != CL_NONE;) {
        cl_state next = *state;
        if (!cl_has(vocab, token, CL_CONTROL) && cl_state_push(rules, &next, token)) {
            cl_bytes rest = cl_slice(text, cl_text_of(vocab, token, state->opening).size, text.size);
            listing further = {.most = 1, .checked = true};
            if (rest.size && depth < MAX_OPENER_DEPTH) {
                list_openers(rules, &next, rest, depth + 1, &further);
            }
            if (!rest.size || depth == MAX_OPENER_DEPTH || further.found) {
                list(l, token);
            }
        }
    }
    for (int spaced = 0; spaced <= state->opening && text.size < CL_MAX_PIECE; spaced++) {
        cl_span tokens = extensions_of(vocab, text, spaced);
        uint32_t wanted = cl_following(text);
        size_t known = spaced || text.size <= 2 ? 0 : CL_MIN(text.size - 2, 4);
        uint32_t compared = (uint32_t)(((uint64_t)1 << (8 * known)) - 1);
        for (const int32_t *token = tokens.begin; token < tokens.end && l->found < l->most; token++) {
            if ((vocab->pieces.following[token - vocab->pieces.by_prefix.members] ^ wanted) & compared) {
                continue;
            }
            cl_bytes written = cl_text_of(vocab, *token, state->opening);
            if (written.size > text.size && cl_starts_with(written, text) &&
                written.size + (size_t)spaced == cl_piece(vocab, *token).size &&
                !cl_has(vocab, *token, CL_CONTROL) &&
                !(cl_has(vocab, *token, CL_SPECIAL) && cl_may_spell(rules, *token)) &&
                (!l->checked || cl_state_allows(rules, state, *token))) {
                list(l, *token);
            }
        }
    }
}

cl_status cl_openers(const cl_rules *rules, const cl_state *state, cl_bytes text, size_t most, bool checked,
                     cl_ids *out) {
    listing l = {.most = most, .checked = checked, .out = out};
    if (text.size) {
        list_openers(rules, state, text, 0, &l);
    }
    return l.failed ? CL_OUT_OF_MEMORY : CL_OK;
}
