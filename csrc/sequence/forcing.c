#include "sequence/forcing.h"

#define MOST_GUESSED 40 /* tokens */
#define MOST_CHOICES 32 /* of layout, in one guess */

/* The transcript's tail with the forced text after it, and what may follow that. */
typedef struct {
    cl_respelling spelling;
    cl_outlook after;
} forced_text;

/* Where the first special token that ends after `from` is spelled out, or the end. */
static size_t before_special(const cl_vocab *vocab, cl_bytes text, size_t from) {
    const cl_specials *specials = &vocab->specials;
    int32_t node = 0;
    for (size_t at = 0; at < text.size; at++) {
        node = cl_specials_read(specials, node, text.data[at]);
        for (int32_t match = node && at >= from ? cl_specials_match(specials, node) : 0; match;
             match = specials->next_match[match]) {
            if (cl_is_barrier(vocab, specials->trie.nodes[match].value)) {
                return CL_MAX(at + 1 - (size_t)specials->trie.nodes[match].depth, from);
            }
        }
    }
    return text.size;
}

static size_t before_open_character(cl_bytes text, size_t from) {
    size_t start = text.size;
    while (start > from && cl_is_continuation(text.data[start - 1])) {
        start--;
    }
    return start > from && start - 1 + cl_utf8_length(text.data[start - 1]) > text.size ? start - 1
                                                                                        : text.size;
}

/* Spells the tail and as much of `more` as can stand alone, and says how much that is. 0 if there is no
 * spelling. Free the spelling in either case. */
static size_t spell_more(const cl_transcript *t, cl_bytes more, cl_respelling *spelling) {
    *spelling = (cl_respelling){0};
    cl_buffer text = {0};
    size_t size = 0;
    if (more.size && cl_write_tail(t, &text) && cl_add_text(t->journal, &text, more)) {
        size_t known = text.size - more.size;
        size_t end = before_open_character(cl_contents(&text), known);
        size = CL_MIN(before_special(t->rules.vocab, cl_contents(&text), known), end) - known;
    }
    free(text.data);
    return size && cl_respell_tail(t, cl_slice(more, 0, size), spelling) ? size : 0;
}

/* After its forced text. */
static bool must_end(const cl_outlook *outlook) {
    return outlook->can_end && !memchr(outlook->next, true, sizeof outlook->next);
}

/* The last whitespace of a JSON text changes neither its value nor what follows, so it gets no pass. */
static void add_closing(cl_constraint *c, cl_outlook *outlook) {
    cl_place_in_json place = c->place;
    cl_layout_read(&place, cl_outlook_forced(outlook), NULL);
    cl_bytes closing = cl_layout_closing(&place, outlook->next);
    cl_outlook closed = *outlook;
    if (!c->grammar.follows_intent || !closing.size ||
        closed.forced_size + closing.size > sizeof closed.forced) {
        return;
    }
    memcpy(closed.forced + closed.forced_size, closing.data, closing.size);
    closed.forced_size += closing.size;
    if (cl_constraint_permits(c, cl_outlook_forced(&closed))) {
        cl_outlook after;
        cl_constraint_look(c, cl_outlook_forced(&closed), &after);
        if (!after.forced_size && must_end(&after)) {
            memset(closed.next, 0, sizeof closed.next);
            closed.can_end = true;
            *outlook = closed;
        }
    }
}

/* False if there is none, or no spelling of it. Free the spelling in either case. */
static bool spell_forced_text(const cl_forcer *f, forced_text *forced) {
    forced->after = *cl_constraint_outlook(f->constraint);
    add_closing(f->constraint, &forced->after);
    size_t size = spell_more(f->transcript, cl_outlook_forced(&forced->after), &forced->spelling);
    if (size < forced->after.forced_size) {
        cl_outlook_open(&forced->after);
    }
    return size;
}

/* Whether some token is `text` and then a byte that may come next. */
static bool runs_on(const cl_vocab *vocab, cl_bytes text, const cl_outlook *next) {
    cl_span tokens = text.size > 1 ? cl_group(&vocab->pieces.by_prefix, text.data[0] << 8 | text.data[1])
                                   : cl_tokens_starting(vocab, text.data[0], text.data[0]);
    bool may_fit = text.size == 1 || vocab->pieces.longest[text.data[0] << 8 | text.data[1]] > text.size;
    for (const int32_t *token = tokens.begin; may_fit && token < tokens.end; token++) {
        cl_bytes piece = cl_piece(vocab, *token);
        if (piece.size > text.size && next->next[piece.data[text.size]] && cl_starts_with(piece, text)) {
            return true;
        }
    }
    return false;
}

/* Whether the model has a say in the token that writes the text from `from` on. */
static bool needs_draw(const cl_forcer *f, const forced_text *forced, int32_t token, size_t from) {
    cl_bytes text = cl_contents(&forced->spelling.text);
    return cl_is_banned(f->steering, token) ||
           runs_on(f->transcript->rules.vocab, cl_slice(text, from, text.size), &forced->after);
}

/* Takes the leading tokens that need no draw. False if those write nothing new. */
static bool take(const cl_forcer *f, const forced_text *forced) {
    cl_transcript *t = f->transcript;
    const cl_respelling *r = &forced->spelling;
    size_t standing = cl_count_standing(t, &r->ids);
    size_t count = 0;
    size_t first = 0;    /* of the tokens that write new text */
    size_t overhang = 0; /* the new bytes of that one, if it also writes old ones */
    size_t end = 0;
    for (; count < r->ids.count && t->settled + count < f->limit; count++) {
        int32_t token = r->ids.ids[count];
        size_t to = end + cl_tail_text_at(t, &r->ids, count).size;
        if (to > r->known ? needs_draw(f, forced, token, end)
                          : count >= standing && cl_is_banned(f->steering, token)) {
            break;
        }
        first += to <= r->known;
        overhang = end < r->known && to > r->known ? to - r->known : overhang;
        end = to;
    }
    if (end <= r->known) {
        return false;
    }
    cl_bytes added = cl_slice(cl_contents(&r->text), r->known, end);
    size_t whole = first + (overhang > 0);
    cl_constraint_accept(f->constraint, CL_NONE, added);
    cl_add_overhang(f->steering, cl_slice(added, 0, overhang));
    cl_put(t->journal, &f->steering->drawn, f->steering->drawn.count, r->ids.ids + whole, count - whole);
    cl_replace(t, &(cl_ids){r->ids.ids, count, 0}, CL_EVENT_REWRITTEN, CL_NONE);
    cl_note(t->journal, CL_EVENT_FORCED, false, t->settled + first, r->ids.ids + first, count - first);
    cl_settle_out_of_reach(t);
    return true;
}

bool cl_force(const cl_forcer *f) {
    bool any = false;
    for (bool more = true; more && f->transcript->ids.count < f->limit;) {
        forced_text forced;
        more = cl_constraint_outlook(f->constraint)->forced_size == sizeof forced.after.forced;
        bool taken = spell_forced_text(f, &forced) && take(f, &forced);
        cl_respelling_free(&forced.spelling);
        any |= taken;
        more &= taken;
    }
    return any;
}

int32_t cl_forced_end(const cl_forcer *f) {
    const cl_vocab *vocab = f->transcript->rules.vocab;
    const cl_outlook *outlook = cl_constraint_outlook(f->constraint);
    bool is_over = !outlook->forced_size && must_end(outlook) && !f->constraint->character.missing;
    for (int32_t token = 0; is_over && token < vocab->size; token++) {
        if (cl_has(vocab, token, CL_ENDS)) {
            return token;
        }
    }
    return CL_NONE;
}

/* ---- Guessing ---- */

/* Stretches of forced text, with a likely byte of layout after each but the last. */
typedef struct {
    cl_buffer text;
    cl_outlook stretches[MOST_CHOICES];
    size_t ends[MOST_CHOICES], count;
} likely_text;

static void find_likely_text(cl_constraint *constraint, likely_text *likely) {
    likely->stretches[0] = *cl_constraint_outlook(constraint);
    /* The first draw decides between the two layouts. If the last replies differ, it is not guessed past. */
    cl_constraint supposed = *constraint;
    cl_constraint *c = &supposed;
    uint8_t lately = cl_constraint_layout(c)->one_line_lately;
    bool is_open = !c->last && (lately & 1) != (lately >> 1 & 1);
    c->place.is_one_line |= !c->last && lately & 1;
    cl_place_in_json place = c->place;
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
            return !runs_on(vocab, cl_slice(cl_contents(&likely->text), from, likely->ends[i]), stretch);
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
    return piece.size == 1 && piece.data[0] == ' ' && runs_on(vocab, piece, &likely);
}

void cl_guess_forced(const cl_forcer *f, cl_batch *batch, bool all_rows) {
    const cl_transcript *t = f->transcript;
    const cl_vocab *vocab = t->rules.vocab;
    size_t tail = t->ids.count - t->settled;
    likely_text likely;
    likely.text = (cl_buffer){0};
    likely.count = 0;
    find_likely_text(f->constraint, &likely);
    const cl_outlook *last = &likely.stretches[likely.count - 1];
    cl_respelling r;
    /* A model that has written `{` where it could have written `{"` means to go on otherwise. */
    if (spell_more(t, cl_contents(&likely.text), &r) && cl_count_standing(t, &r.ids) == tail) {
        size_t count = r.ids.count - joins_next(vocab, cl_last(&r.ids), last);
        for (size_t i = tail, from = 0; i < CL_MIN(count, tail + MOST_GUESSED); i++) {
            size_t to = from + cl_tail_text_at(t, &r.ids, i).size;
            bool is_drawn = i == tail || all_rows || cl_is_banned(f->steering, r.ids.ids[i]) ||
                            !would_be_forced(vocab, &likely, from, to);
            if (!cl_batch_guess(batch, r.ids.ids[i], is_drawn, f->limit)) {
                break;
            }
            from = to;
        }
    }
    cl_respelling_free(&r);
    free(likely.text.data);
}
