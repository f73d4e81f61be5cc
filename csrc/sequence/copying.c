#include "sequence/copying.h"

#define LONGEST_MATCH 96 /* A longer one is no better evidence. */
#define LONG_MATCH 8     /* From this many tokens on, the text is being copied. */
#define SMALL_CHANGE 12  /* An edit may drop or add this many tokens, and then go on with its copy. */
#define RESUMED_MATCH 12 /* A match that does so is preferred to any that is not this much longer. */

/* These give the odds that a match goes on. They were counted on prose, code and edits by three sizes of
 * SmolLM2. */
#define EVEN_MATCH 3.0   /* After about so many tokens, the next is as likely to match as not. */
#define GIVEN_ODDS 2.0   /* A model follows a text that it was given further than its own words. */
#define RESUMED_ODDS 2.0 /* A match is likelier to go on if it follows a small change in a copy. */

typedef struct {
    cl_alignment alignment;
    size_t length;   /* So many tokens match. */
    size_t strength; /* The match with the most is taken. */
} match;

void cl_copier_open(cl_copier *copier, const cl_transcript *t, const int32_t *prediction, size_t count) {
    cl_put(t->journal, &copier->prediction, 0, prediction, count);
    copier->has_copied = count > 0;
    copier->last_copy = (cl_alignment){.is_in_prediction = true, .count = t->ids.count};
}

static const cl_ids *source_of(const cl_copier *copier, const cl_ids *text, bool is_in_prediction) {
    return is_in_prediction ? &copier->prediction : text;
}

/* Moves the last copy on to where the text has left its source. */
static void follow_last_copy(cl_copier *copier, const cl_ids *text) {
    cl_alignment *last = &copier->last_copy;
    const cl_ids *source = source_of(copier, text, last->is_in_prediction);
    while (last->count < text->count && last->end < source->count &&
           text->ids[last->count] == source->ids[last->end]) {
        last->count++;
        last->end++;
    }
    copier->has_copied &= text->count <= last->count + SMALL_CHANGE;
}

static bool is_unbroken(const cl_copier *copier, const cl_alignment *here) {
    return here->end == copier->last_copy.end && here->count == copier->last_copy.count;
}

static bool resumes_last_copy(const cl_copier *copier, const match *found) {
    const cl_alignment *last = &copier->last_copy;
    const cl_alignment *here = &found->alignment;
    bool is_near =
        found->length && here->end >= last->end + found->length && here->end <= last->end + SMALL_CHANGE;
    return copier->has_copied && here->is_in_prediction == last->is_in_prediction &&
           (is_unbroken(copier, here) || is_near);
}

/* Finds the strongest match for the output's last tokens. Of equals it takes the latest, unless they resume a
 * copy. */
static void find_match(const cl_copier *copier, const cl_ids *text, size_t base, bool is_in_prediction,
                       match *best) {
    const cl_ids *source = source_of(copier, text, is_in_prediction);
    size_t most = CL_MIN(text->count - CL_MIN(base, text->count), LONGEST_MATCH);
    for (size_t end = source->count; end-- > 0 && best->length < LONGEST_MATCH;) {
        match found = {{is_in_prediction, end, text->count}, 0, 0};
        while (found.length < CL_MIN(most, end) &&
               source->ids[end - 1 - found.length] == text->ids[text->count - 1 - found.length]) {
            found.length++;
        }
        bool resumes = resumes_last_copy(copier, &found);
        found.strength = found.length + (resumes ? RESUMED_MATCH : 0);
        if (found.strength > best->strength || (resumes && found.strength == best->strength)) {
            *best = found;
        }
    }
}

static bool may_come_next(cl_constraint *constraint, cl_bytes piece) {
    const cl_outlook *outlook = cl_constraint_outlook(constraint);
    bool is_bare = constraint->place.depth && !constraint->place.is_quoted;
    return !piece.size || outlook->forced_size ||
           (outlook->next[piece.data[0]] && !(is_bare && cl_is_space(piece.data[0])));
}

/* Gives the evidence for the guess that comes `ahead` tokens after a match. The reply begins at `base`. */
static double evidence_of_match(const cl_copier *copier, const match *found, size_t ahead, size_t base) {
    const cl_alignment *here = &found->alignment;
    size_t length = found->length;
    double odds = here->is_in_prediction || here->end <= base ? GIVEN_ODDS : 1;
    if (resumes_last_copy(copier, found)) {
        if (is_unbroken(copier, here)) { /* A prediction is trusted from its first token. */
            length = CL_MAX(length, LONG_MATCH);
        } else {
            odds *= RESUMED_ODDS;
        }
    }
    return log(odds * (double)CL_MIN(length + ahead, LONGEST_MATCH) / EVEN_MATCH);
}

void cl_guess_copy(cl_copier *copier, cl_guesser *guesser, const cl_ids *text, const cl_transcript *t,
                   cl_constraint *constraint) {
    const cl_vocab *vocab = t->rules.vocab;
    match found = {0};
    follow_last_copy(copier, text);
    find_match(copier, text, t->base, true, &found);
    find_match(copier, text, t->base, false, &found);
    if (found.length >= LONG_MATCH) {
        copier->has_copied = true;
        copier->last_copy = found.alignment;
    }

    const cl_ids *source = source_of(copier, text, found.alignment.is_in_prediction);
    for (size_t at = found.alignment.end; found.strength; at++) {
        if (at == source->count && found.alignment.is_in_prediction) {
            break;
        }
        /* A text that repeats itself runs on into its own guesses. */
        int32_t token = at < source->count ? source->ids[at] : guesser->guesses[at - source->count].token;
        if (!cl_is_token(vocab, token) || cl_is_barrier(vocab, token) ||
            (constraint && !may_come_next(constraint, cl_piece(vocab, token)))) {
            break;
        }
        double evidence = evidence_of_match(copier, &found, at - found.alignment.end, t->base);
        if (!cl_add_guess(guesser, (cl_guess){token, CL_GUESS_COPY, evidence, true})) {
            break;
        }
    }
}
