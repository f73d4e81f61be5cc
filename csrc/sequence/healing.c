#include "sequence/healing.h"

#define MOST_FORKS 48
#define DOUBT 2.5F                        /* nats by which a branch that has not been looked into must lead */
#define DOUBT_PER_BYTE 5.0F               /* more, for each byte but one that it has yet to write */
#define HEALING_STEPS ((uint64_t)1 << 31) /* apart from the output's, whose noise then matches `observe` */

/* A place in the prompt's tail at which several tokens could go on. */
typedef struct {
    int32_t parent, token; /* the fork before, and the token taken there */
    size_t length;         /* of the ids so far */
    size_t written;        /* bytes of the tail */
    cl_state state;
    cl_candidate *options; /* NULL until its row is read. `p` is a token's own log-probability. */
    size_t count;
} cl_fork;

struct cl_healing {
    cl_rules rules;
    size_t max_length;
    cl_fork forks[MOST_FORKS];
    int32_t count, own_count; /* the prompt's own forks come first */
    int32_t reading;          /* the fork whose row is wanted, or CL_NONE for the row after the prompt */
    double stopping;          /* what steering adds to the log-probability of stopping at the prompt's end */
};

static size_t written_after(const cl_healing *h, const cl_fork *fork, int32_t token) {
    return fork->written + cl_text_of(h->rules.vocab, token, fork->state.opening).size;
}

/* False if the token is not allowed there. */
static bool add_fork(cl_healing *h, int32_t parent, int32_t token) {
    const cl_fork *from = &h->forks[parent];
    cl_fork fork = {parent, token, from->length + 1, written_after(h, from, token), from->state, NULL, 0};
    if (h->count == MOST_FORKS || fork.length >= h->max_length ||
        !cl_state_push(&h->rules, &fork.state, token)) {
        return false;
    }
    h->forks[h->count++] = fork;
    return true;
}

cl_healing *cl_healing_new(const cl_transcript *t, cl_spelling spelling, size_t max_length) {
    cl_healing *h = t->open_size ? cl_zeroed(t->journal, 1, sizeof *h) : NULL;
    if (!h) {
        return NULL;
    }
    h->rules = (cl_rules){t->rules.vocab, spelling, false};
    h->max_length = max_length;
    h->forks[h->count++] = (cl_fork){CL_NONE, CL_NONE, t->base, 0, t->anchor, NULL, 0};
    h->reading = CL_NONE;
    for (size_t at = t->base; at + 1 < t->ids.count && add_fork(h, h->count - 1, t->ids.ids[at]); at++) {
    }
    h->own_count = h->count;
    return h;
}

cl_healing *cl_healing_copy(const cl_healing *original, cl_journal *journal) {
    cl_healing *h = cl_duplicate(journal, original, sizeof *h);
    for (int32_t i = 0; h && i < h->count; i++) {
        h->forks[i].options =
            cl_duplicate(journal, h->forks[i].options, h->forks[i].count * sizeof(cl_candidate));
    }
    return h;
}

void cl_healing_free(cl_healing *h) {
    for (int32_t i = 0; h && i < h->count; i++) {
        free(h->forks[i].options);
    }
    free(h);
}

/* Puts the tokens that lead to a fork after the first `kept` of `ids`. */
static void put_path(const cl_healing *h, cl_journal *journal, int32_t at, cl_ids *ids, size_t kept) {
    int32_t path[MOST_FORKS];
    size_t first = MOST_FORKS;
    for (; at; at = h->forks[at].parent) {
        path[--first] = h->forks[at].token;
    }
    cl_put(journal, ids, kept, path + first, MOST_FORKS - first);
}

cl_ids cl_healing_path(const cl_healing *h, const cl_transcript *t) {
    cl_ids path = cl_ids_copy(t->journal, &t->ids);
    if (h->reading != CL_NONE) {
        put_path(h, t->journal, h->reading, &path, t->base);
    }
    return path;
}

static double log_sum(const cl_healer *parts, const float *logits) {
    double sum = 0;
    cl_went_well(parts->transcript->journal, cl_row_log_sum(parts->selector, logits, &sum));
    return sum;
}

/* The tokens that could go on at a fork. Free them. */
static cl_ids openers_at(const cl_healing *h, const cl_transcript *t, const cl_fork *fork) {
    cl_buffer tail = {0};
    cl_ids openers = {0};
    bool checked = h->rules.vocab->native; /* thousands of questions to the host are too slow */
    if (cl_write_tail(t, &tail)) {
        cl_bytes rest = cl_slice(cl_contents(&tail), fork->written, t->open_size);
        cl_was_found(t->journal, cl_openers(&h->rules, &fork->state, rest, SIZE_MAX, checked, &openers));
    }
    free(tail.data);
    return openers;
}

static void read_fork(cl_healing *h, const cl_healer *parts, const float *logits) {
    const cl_transcript *t = parts->transcript;
    const float *shift = parts->steering->seam_shift;
    cl_fork *fork = &h->forks[h->reading];
    double total = log_sum(parts, logits);
    cl_ids openers = openers_at(h, t, fork);
    fork->options = cl_zeroed(t->journal, openers.count, sizeof *fork->options);
    for (size_t i = 0; fork->options && i < openers.count; i++) {
        int32_t token = openers.ids[i];
        size_t written = written_after(h, fork, token);
        float own = CL_MIN(logits[token], CL_HIGHEST_LOGIT) - (float)total;
        double steered = written <= t->open_size ? h->stopping : shift ? shift[token] : 0;
        float doubt =
            written < t->open_size ? DOUBT + DOUBT_PER_BYTE * (float)(t->open_size - written - 1) : 0;
        if (!cl_is_barrier(h->rules.vocab, token)) {
            fork->options[fork->count++] = (cl_candidate){token, own + (float)steered - doubt, own};
        }
    }
    free(openers.ids);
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

static cl_candidate *draw_at(const cl_healing *h, const cl_healer *parts, const cl_fork *fork) {
    cl_cursor cursor = {(cl_vocab *)h->rules.vocab, h->rules, fork->state};
    cl_selector selector = *parts->selector;
    selector.step += HEALING_STEPS + fork->length;
    selector.watches_mass = selector.measures = false;
    cl_choice choice =
        cl_select(&selector, h->rules.vocab->native ? NULL : &cursor, fork->options, fork->count);
    parts->selector->work = selector.work;
    bool found = choice.status != CL_BAD_LOGITS && fork->count &&
                 cl_was_found(parts->transcript->journal, choice.status);
    return found ? &fork->options[choice.index] : NULL;
}

/* False if it turns out that the token cannot be taken. */
static bool conclude(const cl_healing *h, const cl_healer *parts, int32_t at, int32_t token) {
    cl_transcript *t = parts->transcript;
    const cl_fork *fork = &h->forks[at];
    cl_bytes text = cl_text_of(h->rules.vocab, token, fork->state.opening);
    cl_bytes overhang = cl_slice(text, t->open_size - fork->written, text.size);
    cl_constraint *constraint = overhang.size ? parts->constraint : NULL;
    if ((constraint && !cl_constraint_permits(constraint, overhang)) ||
        !cl_add_overhang(parts->steering, overhang)) {
        parts->steering->drawn.count = t->prompt_count;
        return false;
    }
    if (constraint) {
        cl_constraint_accept(constraint, CL_NONE, overhang);
    }
    cl_ids way = {0};
    put_path(h, t->journal, at, &way, 0);
    if (cl_add(t->journal, &way, token)) {
        cl_replace(t, &way, CL_EVENT_HEALED, CL_NONE);
    }
    free(way.ids);
    return true;
}

/* Draws down the tree, always with the same noise. True if it needs another row before it reaches a leaf. */
static bool search(cl_healing *h, const cl_healer *parts) {
    reweigh(h);
    for (int32_t at = 0;;) {
        cl_candidate *option = draw_at(h, parts, &h->forks[at]);
        if (!option) {
            return false;
        }
        int32_t child = child_of(h, at, option->id);
        if (child != CL_NONE) {
            at = child;
            continue;
        }
        if (written_after(h, &h->forks[at], option->id) >= parts->transcript->open_size) {
            if (conclude(h, parts, at, option->id)) {
                return false;
            }
        } else if (add_fork(h, at, option->id)) {
            h->reading = h->count - 1;
            return true;
        }
        option->logit = -INFINITY;
        reweigh(h);
        at = 0;
    }
}

bool cl_healing_read(cl_healing *h, const cl_healer *parts, const cl_row *row) {
    if (h->reading != CL_NONE) {
        read_fork(h, parts, row->logits);
    } else if (row->adjusted) {
        h->stopping = log_sum(parts, row->adjusted) - log_sum(parts, row->logits);
        cl_keep_seam_shift(parts->steering, row);
    }
    if (parts->transcript->journal->status || parts->steering->constrains) {
        return false; /* a processor that wants certain text must choose it */
    }
    return ++h->reading < h->own_count || search(h, parts);
}
