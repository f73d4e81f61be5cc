/* Generates through the prompt's unsettled tail, so that "Berl" can become " Berlin".
 *
 * The ways to write the tail form a tree. A token that writes only part of it is weighed by how likely the
 * model is to write the rest: otherwise " z", which opens many words, would beat a prompt's own " zebra".
 * The rows along the prompt's own way come with the prompt's batch. Any other branch costs a pass, and is
 * looked into only if it would win.
 *
 * Bias and processors see the prompt as it was given, once. What they do to the first token there is done
 * to each token that runs on past the prompt, and their effect on the total to stopping at its end. */
#include "sequence/sequence.h"

#define DOUBT 2.5F          /* nats by which a branch that has not been looked into must lead */
#define DOUBT_PER_BYTE 5.0F /* more, for each byte but one that it has yet to write */
#define HIGHEST 1e30F
#define HEALING_STEPS ((uint64_t)1 << 31) /* apart from the output's, whose noise then matches `observe` */

void cl_healing_free(cl_healing *healing) {
    for (int32_t i = 0; healing && i < healing->count; i++) {
        free(healing->forks[i].options);
    }
    free(healing);
}

static void finish(cl_sequence *s) {
    cl_healing_free(s->healing);
    s->healing = NULL;
}

static cl_rules lenient(const cl_sequence *s) {
    return (cl_rules){s->vocab, s->choice_rules.spelling, false};
}

static size_t written_after(const cl_sequence *s, const cl_fork *fork, int32_t token) {
    return fork->written + cl_text_of(s->vocab, token, fork->state.opening).size;
}

/* False if the token is not allowed there. */
static bool add_fork(cl_sequence *s, int32_t parent, int32_t token) {
    cl_healing *h = s->healing;
    const cl_fork *from = &h->forks[parent];
    cl_fork fork = {parent, token, from->length + 1, written_after(s, from, token), from->state, NULL, 0};
    cl_rules rules = lenient(s);
    if (h->count == CL_MAX_FORKS || fork.length >= s->max_length ||
        !cl_state_push(&rules, &fork.state, token)) {
        return false;
    }
    h->forks[h->count++] = fork;
    return true;
}

void cl_healing_open(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    if (!t->tail_size || s->status) {
        return;
    }
    cl_healing *h = s->healing = malloc(sizeof *h);
    if (!h) {
        s->status = CL_OUT_OF_MEMORY;
        return;
    }
    h->forks[0] = (cl_fork){CL_NONE, CL_NONE, t->base, 0, t->anchor, NULL, 0};
    h->count = 1;
    h->reading = CL_NONE;
    h->stopping = 0;
    for (size_t at = t->base; at + 1 < t->ids.count && add_fork(s, h->count - 1, t->ids.ids[at]); at++) {
    }
    h->own_count = h->count;
}

/* The tokens that lead to a fork, after the first `kept` of `ids`. */
static bool put_path(cl_sequence *s, int32_t at, cl_ids *ids, size_t kept) {
    int32_t path[CL_MAX_FORKS];
    size_t first = CL_MAX_FORKS;
    for (; at; at = s->healing->forks[at].parent) {
        path[--first] = s->healing->forks[at].token;
    }
    return cl_put(s, ids, kept, path + first, CL_MAX_FORKS - first);
}

bool cl_healing_path(cl_sequence *s, cl_ids *ids) {
    const cl_transcript *t = &s->transcript;
    int32_t reading = s->healing->reading;
    return cl_put(s, ids, 0, t->ids.ids, t->ids.count) &&
           (reading == CL_NONE || put_path(s, reading, ids, t->base));
}

static void read_seam(cl_sequence *s, const cl_row *row) {
    double before = 0;
    double after = 0;
    s->status = cl_row_log_sum(&s->selector, row->logits, &before);
    s->status = s->status ? s->status : cl_row_log_sum(&s->selector, row->adjusted, &after);
    s->healing->stopping = after - before;
    float *seam = s->steering.seam = malloc((size_t)s->vocab->size * sizeof *seam);
    s->status = seam ? s->status : CL_OUT_OF_MEMORY;
    for (int32_t token = 0; seam && token < s->vocab->size; token++) {
        float adjusted = CL_MIN(row->adjusted[token], HIGHEST);
        seam[token] = row->logits[token] == -INFINITY ? 0 : adjusted - CL_MIN(row->logits[token], HIGHEST);
    }
}

static void read_fork(cl_sequence *s, cl_fork *fork, const float *logits) {
    const cl_transcript *t = &s->transcript;
    cl_rules rules = lenient(s);
    double total = 0;
    s->status = cl_row_log_sum(&s->selector, logits, &total);
    s->spelled.count = 0;
    bool checked = s->vocab->native; /* thousands of questions to the host are too slow */
    if (!cl_load_tail(s) ||
        !cl_went_well(s, cl_openers(&rules, &fork->state, cl_slice(cl_text(s), fork->written, t->tail_size),
                                    SIZE_MAX, checked, &s->spelled))) {
        return;
    }
    fork->options = cl_allocate(s->spelled.count, sizeof *fork->options);
    s->status = fork->options ? CL_OK : CL_OUT_OF_MEMORY;
    for (size_t i = 0; fork->options && i < s->spelled.count; i++) {
        int32_t token = s->spelled.ids[i];
        size_t written = written_after(s, fork, token);
        float own = CL_MIN(logits[token], HIGHEST) - (float)total;
        double steered = written <= t->tail_size ? s->healing->stopping
                         : s->steering.seam      ? s->steering.seam[token]
                                                 : 0;
        float doubt =
            written < t->tail_size ? DOUBT + DOUBT_PER_BYTE * (float)(t->tail_size - written - 1) : 0;
        if (!cl_is_barrier(s->vocab, token)) {
            fork->options[fork->count++] = (cl_candidate){token, own + (float)steered - doubt, own};
        }
    }
}

static cl_candidate *option_for(const cl_fork *fork, int32_t token) {
    for (size_t i = 0; i < fork->count; i++) {
        if (fork->options[i].id == token) {
            return &fork->options[i];
        }
    }
    return NULL;
}

static float log_mass(const cl_fork *fork) {
    float top = -INFINITY;
    double total = 0;
    for (size_t i = 0; i < fork->count; i++) {
        top = CL_MAX(top, fork->options[i].logit);
    }
    for (size_t i = 0; top > -INFINITY && i < fork->count; i++) {
        total += cl_weight(fork->options[i].logit, top);
    }
    return top + (float)log(total);
}

/* A fork comes after its parent, so one pass carries each weight up to the root. */
static void reweigh(cl_healing *h) {
    for (int32_t at = h->count - 1; at > 0; at--) {
        cl_candidate *option = option_for(&h->forks[h->forks[at].parent], h->forks[at].token);
        if (option) {
            option->logit = option->p + log_mass(&h->forks[at]);
        }
    }
}

static int32_t child_of(const cl_healing *h, int32_t parent, int32_t token) {
    for (int32_t at = parent + 1; at < h->count; at++) {
        if (h->forks[at].parent == parent && h->forks[at].token == token) {
            return at;
        }
    }
    return CL_NONE;
}

static cl_candidate *draw_at(cl_sequence *s, cl_fork *fork) {
    cl_cursor cursor = {s->vocab, lenient(s), fork->state};
    cl_selector selector = s->selector;
    selector.step += HEALING_STEPS + fork->length;
    selector.watches_mass = selector.measures = false;
    cl_choice choice = cl_select(&selector, s->vocab->native ? NULL : &cursor, fork->options, fork->count);
    s->selector.work = selector.work;
    return cl_went_well(s, choice.status) ? &fork->options[choice.index] : NULL;
}

/* False if it turns out that the token cannot be taken. */
static bool conclude(cl_sequence *s, int32_t at, int32_t token) {
    const cl_fork *fork = &s->healing->forks[at];
    cl_bytes text = cl_text_of(s->vocab, token, fork->state.opening);
    size_t before = s->drawn.count;
    if (!cl_draw_overhang(s, cl_slice(text, s->transcript.tail_size - fork->written, text.size))) {
        s->drawn.count = before;
        return false;
    }
    if (put_path(s, at, &s->spelled, 0) && cl_put(s, &s->spelled, s->spelled.count, &token, 1)) {
        cl_replace(s, &s->spelled, CL_EVENT_HEALED, CL_NONE);
        cl_respell_context(s);
    }
    return true;
}

/* Draws down the tree, always with the same noise, until it reaches a leaf or needs another row. */
static void search(cl_sequence *s) {
    cl_healing *h = s->healing;
    reweigh(h);
    for (int32_t at = 0; !s->status;) {
        cl_candidate *option = draw_at(s, &h->forks[at]);
        if (!option) {
            break;
        }
        int32_t child = child_of(h, at, option->id);
        if (child != CL_NONE) {
            at = child;
            continue;
        }
        if (written_after(s, &h->forks[at], option->id) >= s->transcript.tail_size) {
            if (conclude(s, at, option->id)) {
                break;
            }
        } else if (add_fork(s, at, option->id)) {
            h->reading = h->count - 1;
            return;
        }
        option->logit = -INFINITY;
        reweigh(h);
        at = 0;
    }
    finish(s);
}

void cl_healing_read(cl_sequence *s, const cl_row *row) {
    cl_healing *h = s->healing;
    if (h->reading != CL_NONE) {
        read_fork(s, &h->forks[h->reading], row->logits);
    } else if (row->adjusted) {
        read_seam(s, row);
    }
    if (s->status || s->steering.constrains) { /* a processor that wants certain text must choose it */
        finish(s);
    } else if (++h->reading >= h->own_count) {
        search(s);
    }
}
