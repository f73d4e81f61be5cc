#include "sequence/forcing.h"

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

size_t cl_spell_more(const cl_transcript *t, cl_bytes more, cl_respelling *spelling) {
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
    size_t size = cl_spell_more(f->transcript, cl_outlook_forced(&forced->after), &forced->spelling);
    if (size < forced->after.forced_size) {
        cl_outlook_open(&forced->after);
    }
    return size;
}

bool cl_runs_on(const cl_vocab *vocab, cl_bytes text, const cl_outlook *next) {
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
           cl_runs_on(f->transcript->rules.vocab, cl_slice(text, from, text.size), &forced->after);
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
