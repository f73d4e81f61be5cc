#include "sequence/foreseeing.h"

#include "sequence/values.h"

#define MOST_CHOICES 32 /* of layout, in one guess */

/* These are the log-odds that a model draws a guessed token of each kind, as counted on SmolLM2's records. */
#define EVIDENCE_OF_AN_OPENING 1.0
#define EVIDENCE_OF_FORM 4.0
#define EVIDENCE_IN_A_VALUE 3.3
#define EVIDENCE_OF_A_VALUES_END 1.7

/* The rest of a value, and then stretches of forced text, with a likely byte of layout after each but the
 * last. */
typedef struct {
    cl_buffer text;
    cl_value_ending value;
    cl_outlook stretches[MOST_CHOICES];
    size_t ends[MOST_CHOICES], count;
} likely_text;

static void find_likely_text(cl_constraint *constraint, likely_text *likely) {
    cl_bytes value = {likely->value.text, likely->value.size};
    likely->stretches[0] = *cl_constraint_outlook(constraint);
    if (value.size && cl_add_text(constraint->journal, &likely->text, value)) {
        cl_constraint_look(constraint, value, &likely->stretches[0]);
    }
    /* The first draw decides between the two layouts. If the last replies differ, it is not guessed past. */
    cl_constraint supposed = *constraint;
    cl_constraint *c = &supposed;
    uint8_t lately = cl_constraint_layout(c)->one_line_lately;
    bool is_open = !c->last && (lately & 1) != (lately >> 1 & 1);
    c->place.is_one_line |= !c->last && lately & 1;
    cl_place_in_json place = c->place;
    cl_layout_read(&place, value, NULL);
    for (;;) {
        const cl_outlook *outlook = &likely->stretches[likely->count];
        cl_add_text(c->journal, &likely->text, cl_outlook_forced(outlook));
        cl_layout_read(&place, cl_outlook_forced(outlook), NULL);
        likely->ends[likely->count++] = likely->text.size;
        if (is_open || likely->count == MOST_CHOICES || !cl_outlook_is_narrow(outlook) ||
            outlook->forced_size == sizeof outlook->forced) {
            return;
        }
        int32_t guess = cl_layout_guess(cl_constraint_layout(c), &place, outlook->next);
        cl_bytes byte = {&(uint8_t){(uint8_t)guess}, 1};
        if (guess == CL_NONE || !cl_add_text(c->journal, &likely->text, byte)) {
            return;
        }
        cl_layout_read(&place, byte, NULL);
        cl_constraint_look(c, cl_contents(&likely->text), &likely->stretches[likely->count]);
    }
}

/* Whether the token that writes these bytes of the text would be appended with no draw. */
static bool would_be_forced(const cl_vocab *vocab, const likely_text *likely, size_t from, size_t to) {
    for (size_t i = 0; i < likely->count; i++) {
        const cl_outlook *stretch = &likely->stretches[i];
        if (from < to && from + stretch->forced_size >= likely->ends[i] && to <= likely->ends[i]) {
            return !cl_runs_on(vocab, cl_slice(cl_contents(&likely->text), from, likely->ends[i]), stretch);
        }
    }
    return false;
}

/* A space is nearly always part of the next token, if it can be. */
static bool joins_next(const cl_vocab *vocab, int32_t token, const cl_outlook *next) {
    cl_bytes piece = cl_piece(vocab, token);
    cl_outlook likely = {0};
    for (size_t byte = 0; byte < CL_LENGTH(likely.next); byte++) {
        /* Few numbers are negative, and many vocabularies join no digit to a space. */
        likely.next[byte] = next->next[byte] && byte != '-' && !cl_is_space((uint8_t)byte);
    }
    return piece.size == 1 && piece.data[0] == ' ' && cl_runs_on(vocab, piece, &likely);
}

/* The token writes these bytes of the text. */
static cl_guess guess_at(const cl_value_ending *value, int32_t token, size_t from, size_t to, bool is_drawn) {
    if (!value->size || from > value->value_size) {
        return (cl_guess){token, CL_GUESS_GRAMMAR, EVIDENCE_OF_FORM, is_drawn};
    }
    double evidence = to <= value->value_size ? EVIDENCE_IN_A_VALUE : EVIDENCE_OF_A_VALUES_END;
    return (cl_guess){token, CL_GUESS_VALUE, evidence, true};
}

void cl_guess_by_grammar(const cl_forcer *f, cl_guesser *guesser, bool all_rows) {
    const cl_transcript *t = f->transcript;
    const cl_vocab *vocab = t->rules.vocab;
    size_t tail = t->ids.count - t->settled;
    likely_text likely;
    likely.text = (cl_buffer){0};
    likely.count = 0;
    likely.value = cl_guess_value_ending(t, f->constraint);
    find_likely_text(f->constraint, &likely);
    const cl_outlook *last = &likely.stretches[likely.count - 1];
    cl_respelling r;
    /* A model that has written `{` where it could have written `{"` means to go on otherwise. */
    if (cl_spell_more(t, cl_contents(&likely.text), &r) && cl_count_standing(t, &r.ids) == tail) {
        size_t count = r.ids.count - joins_next(vocab, cl_last(&r.ids), last);
        for (size_t i = tail, from = 0; i < count; i++) {
            size_t to = from + cl_tail_text_at(t, &r.ids, i).size;
            bool is_drawn = i == tail || all_rows || cl_is_banned(f->steering, r.ids.ids[i]) ||
                            !would_be_forced(vocab, &likely, from, to);
            if (!cl_add_guess(guesser, guess_at(&likely.value, r.ids.ids[i], from, to, is_drawn))) {
                break;
            }
            from = to;
        }
    }
    if (guesser->count && !f->constraint->last) { /* The first token of all chooses the layout. */
        guesser->guesses[0].evidence = EVIDENCE_OF_AN_OPENING;
    }
    cl_respelling_free(&r);
    free(likely.text.data);
}
