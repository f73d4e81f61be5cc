/* Spends passes on decisions only. Text that a grammar leaves no choice about is appended with no draw. Its
 * last tokens are left to the model, which may run on past them, and ride in the same batch as a guess: if
 * the draws then agree, their rows are at hand. */
#include "sequence/sequence.h"

#define MOST_GUESSED 40 /* tokens */

/* The forced text is in s->text after the first `known` bytes, and all of that is spelled in s->spelled. */
typedef struct {
    size_t known;
    cl_outlook after;
} prospect;

/* Where the first special token that ends after `from` is spelled out, or the end. */
static size_t before_special(const cl_vocab *vocab, cl_bytes text, size_t from) {
    const cl_specials *specials = &vocab->specials;
    int32_t node = 0;
    for (size_t at = 0; at < text.size; at++) {
        node = cl_specials_read(specials, node, text.data[at]);
        for (int32_t match = node && at >= from ? cl_specials_match(specials, node) : 0; match;
             match = specials->next_match[match]) {
            if (!cl_has(vocab, specials->trie.nodes[match].value, CL_BLANK)) {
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

/* False if there is no text ahead, or no spelling of it. */
static bool look_ahead(cl_sequence *s, prospect *p) {
    const cl_outlook *outlook = cl_constraint_outlook(s->grammar);
    if (!outlook->forced_size || !cl_load_tail(s)) {
        return false;
    }
    p->known = s->text.size;
    p->after = *outlook;
    cl_add_text(s, cl_outlook_forced(outlook));
    size_t end =
        CL_MIN(before_special(s->vocab, cl_text(s), p->known), before_open_character(cl_text(s), p->known));
    if (end < s->text.size) {
        cl_outlook_open(&p->after);
    }
    s->text.size = end;
    s->spelled.count = 0;
    cl_state state = s->transcript.anchor;
    return end > p->known &&
           cl_went_well(s, cl_spell(&s->transcript.rules, &state, cl_text(s), false, &s->spelled));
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

static size_t size_of_spelled(const cl_sequence *s, size_t i) {
    return i ? cl_text_at(s, &s->spelled, i).size
             : cl_text_of(s->vocab, s->spelled.ids[0], s->transcript.anchor.opening).size;
}

/* Whether the model has a say in the token that writes s->text from `from` on. */
static bool needs_draw(const cl_sequence *s, const prospect *p, int32_t token, size_t from) {
    return cl_is_banned(s, token) || runs_on(s->vocab, cl_slice(cl_text(s), from, s->text.size), &p->after);
}

/* False if nothing was forced, or the text ahead was seen to its end. */
static bool force_once(cl_sequence *s) {
    cl_transcript *t = &s->transcript;
    prospect p;
    if (t->ids.count >= cl_limit(s) || !look_ahead(s, &p)) {
        return false;
    }
    size_t count = 0;
    size_t first = 0;    /* of the tokens that write new text */
    size_t overhang = 0; /* the new bytes of that one, if it also writes old ones */
    size_t end = 0;
    for (; count < s->spelled.count && t->settled + count < cl_limit(s); count++) {
        int32_t token = s->spelled.ids[count];
        size_t to = end + size_of_spelled(s, count);
        bool stands = t->settled + count < t->ids.count && t->ids.ids[t->settled + count] == token;
        if (to > p.known ? needs_draw(s, &p, token, end) : !stands && cl_is_banned(s, token)) {
            break;
        }
        first += to <= p.known;
        overhang = end < p.known && to > p.known ? to - p.known : overhang;
        end = to;
    }
    if (end <= p.known) {
        return false;
    }
    bool more = cl_constraint_outlook(s->grammar)->forced_size == sizeof p.after.forced;
    s->status = cl_constraint_accept(s->grammar, CL_NONE, cl_slice(cl_text(s), p.known, end));
    cl_draw_overhang(s, cl_slice(cl_text(s), p.known, p.known + overhang));
    size_t whole = first + (overhang > 0);
    cl_put(s, &s->drawn, s->drawn.count, s->spelled.ids + whole, count - whole);
    s->spelled.count = count;
    cl_replace(s, &s->spelled, CL_EVENT_REWRITTEN, CL_NONE);
    cl_note(s, CL_EVENT_FORCED, false, t->settled + first, s->spelled.ids + first, count - first);
    cl_respell_context(s);
    cl_settle_out_of_reach(s);
    return more;
}

void cl_force(cl_sequence *s) {
    while (s->forces && !s->status && force_once(s)) {
    }
}

/* A space is nearly always part of the next token, if it can be. */
static bool joins_next(const cl_sequence *s, int32_t token, const cl_outlook *next) {
    cl_bytes piece = cl_piece(s->vocab, token);
    return piece.size == 1 && piece.data[0] == ' ' && runs_on(s->vocab, piece, next);
}

/* A model that has written `{` where it could have written `{"` means to go on otherwise. */
static bool guess_follows(cl_sequence *s, prospect *p) {
    const cl_transcript *t = &s->transcript;
    size_t tail = t->ids.count - t->settled;
    return look_ahead(s, p) && s->spelled.count > tail &&
           !memcmp(s->spelled.ids, t->ids.ids + t->settled, tail * sizeof(int32_t));
}

void cl_guess(cl_sequence *s) {
    const cl_transcript *t = &s->transcript;
    size_t tail = t->ids.count - t->settled;
    prospect p;
    if (!s->guesses || s->agreed != s->context.count || s->agreed != t->ids.count || !guess_follows(s, &p)) {
        return;
    }
    size_t room = CL_MIN(cl_limit(s) - 1 - s->batch.count, MOST_GUESSED);
    size_t count = s->spelled.count - joins_next(s, s->spelled.ids[s->spelled.count - 1], &p.after);
    for (size_t i = tail, from = p.known; i < CL_MIN(count, tail + room); i++) {
        size_t to = from + size_of_spelled(s, i);
        if (i > tail && s->forces && !needs_draw(s, &p, s->spelled.ids[i], from)) {
            s->row_count--;
        }
        if (!cl_put(s, &s->batch, s->batch.count, &s->spelled.ids[i], 1)) {
            return;
        }
        s->rows[s->row_count++] = s->batch.count - 1;
        from = to;
    }
}
