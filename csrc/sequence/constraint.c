#include "sequence/constraint.h"

#include "base/bits.h"

#define NARROW 24       /* more next bytes than this are free text */
#define LARGE_GROUP 384 /* tokens with one first byte, from which it is worth looking past that byte */
#define FEW_TOKENS 48   /* so few that all are asked about at once */
#define AT_ONCE 1024    /* candidates in one call */

cl_constraint *cl_constraint_copy(const cl_constraint *original, cl_journal *journal) {
    cl_constraint *c = cl_duplicate(journal, original, sizeof *c);
    if (c && cl_went_well(journal, c->grammar.clone(original->grammar.state, &c->grammar.state))) {
        c->journal = journal;
        return c;
    }
    free(c);
    return NULL;
}

cl_constraint *cl_constraint_new(cl_journal *journal, const cl_vocab *vocab, const cl_grammar *grammar,
                                 bool text_only, cl_layout *layout) {
    return cl_constraint_copy(
        &(cl_constraint){
            .vocab = vocab, .grammar = *grammar, .text_only = text_only, .shared_layout = layout},
        journal);
}

void cl_constraint_free(cl_constraint *constraint) {
    if (constraint && constraint->grammar.free) {
        constraint->grammar.free(constraint->grammar.state);
    }
    free(constraint);
}

void cl_constraint_accept(cl_constraint *constraint, int32_t token, cl_bytes text) {
    cl_constraint *c = constraint;
    cl_outlook *outlook = &c->outlook;
    /* Inside forced text the outlook stays good, unless there was more than it could hold. */
    c->has_outlook &=
        outlook->forced_size < sizeof outlook->forced && cl_starts_with(cl_outlook_forced(outlook), text);
    cl_utf8_read_all(&c->character, text);
    cl_layout_read(&c->place, text, cl_constraint_layout(c));
    c->last = text.size ? text.data[text.size - 1] : c->last;
    cl_continuation accepted = {(const char *)text.data, text.size, token};
    if (!c->journal->status && cl_went_well(c->journal, c->grammar.accept(c->grammar.state, &accepted)) &&
        c->has_outlook) {
        outlook->forced_size -= text.size;
        memmove(outlook->forced, outlook->forced + text.size, outlook->forced_size);
    }
}

/* ---- Looking ahead ---- */

void cl_outlook_open(cl_outlook *outlook) {
    outlook->forced_size = 0;
    outlook->can_end = true;
    outlook->names_tokens = false;
    for (size_t byte = 0; byte < CL_LENGTH(outlook->next); byte++) {
        outlook->next[byte] = true;
    }
}

bool cl_outlook_is_narrow(const cl_outlook *outlook) {
    size_t count = 0;
    for (size_t byte = 0; byte < CL_LENGTH(outlook->next); byte++) {
        count += outlook->next[byte];
    }
    return outlook->forced_size || count <= NARROW;
}

static void ask_for_outlook(cl_constraint *c, cl_bytes ahead, cl_outlook *outlook) {
    cl_outlook_open(outlook);
    if (c->grammar.look && !c->journal->status) {
        cl_went_well(c->journal,
                     c->grammar.look(c->grammar.state, (const char *)ahead.data, ahead.size, outlook));
    }
    if (!cl_went_well(c->journal,
                      outlook->forced_size > sizeof outlook->forced ? CL_GRAMMAR_FAILED : CL_OK)) {
        cl_outlook_open(outlook);
    }
}

/* On one line, the spaces around separators are forced as well. */
void cl_constraint_look(cl_constraint *constraint, cl_bytes ahead, cl_outlook *outlook) {
    cl_constraint *c = constraint;
    ask_for_outlook(c, ahead, outlook);
    cl_buffer text = {0};
    while (c->place.is_one_line && cl_outlook_is_narrow(outlook)) {
        text.size = 0;
        cl_add_text(c->journal, &text, ahead);
        cl_add_text(c->journal, &text, cl_outlook_forced(outlook));
        cl_place_in_json place = c->place;
        cl_layout_read(&place, cl_contents(&text), NULL);
        int32_t settled = cl_layout_settled(&place, outlook->next);
        uint8_t byte = (uint8_t)settled;
        if (settled == CL_NONE || !cl_add_text(c->journal, &text, (cl_bytes){&byte, 1})) {
            break;
        }
        cl_outlook after;
        ask_for_outlook(c, cl_contents(&text), &after);
        size_t known = text.size - ahead.size;
        if (known + after.forced_size >= sizeof after.forced) {
            break;
        }
        memmove(after.forced + known, after.forced, after.forced_size);
        memcpy(after.forced, text.data + ahead.size, known);
        after.forced_size += known;
        *outlook = after;
    }
    free(text.data);
}

const cl_outlook *cl_constraint_outlook(cl_constraint *constraint) {
    if (!constraint->has_outlook) {
        cl_constraint_look(constraint, cl_string(""), &constraint->outlook);
    }
    constraint->has_outlook = true;
    return &constraint->outlook;
}

bool cl_constraint_permits(cl_constraint *constraint, cl_bytes text) {
    cl_constraint *c = constraint;
    cl_continuation asked = {(const char *)text.data, text.size, CL_NONE};
    bool is_permitted = false;
    return !c->journal->status &&
           cl_went_well(c->journal, c->grammar.check(c->grammar.state, &asked, 1, &is_permitted)) &&
           is_permitted;
}

/* ---- The gate ---- */

/* Whether a text is the start of `forced`, or runs on past it with one of the `next` bytes. */
static bool agrees(cl_bytes text, cl_bytes forced, const bool *next) {
    return text.size <= forced.size ? cl_starts_with(forced, text)
                                    : cl_starts_with(text, forced) && next[text.data[forced.size]];
}

/* A space alone leads to a number. Where none may follow, a model chooses better between ` true` and ` false`
 * than between `true` and `false` after it. */
static bool is_stray_space(const cl_constraint *c, const cl_outlook *outlook, cl_bytes piece) {
    bool may_be_number = memchr(outlook->next + '0', true, 10);
    return c->place.is_one_line && !c->place.is_quoted && piece.size == 1 && piece.data[0] == ' ' &&
           outlook->forced_size == 1 && !may_be_number;
}

static bool is_worth_asking(cl_constraint *c, int32_t token) {
    const cl_outlook *outlook = cl_constraint_outlook(c);
    cl_bytes piece = cl_text_of(c->vocab, token, c->drops_space);
    cl_utf8 character = c->character;
    if (cl_has(c->vocab, token, CL_ENDS)) {
        return outlook->can_end && !outlook->forced_size && (!c->text_only || !character.missing);
    }
    if (!piece.size || c->shunned[piece.data[0]] ||
        !agrees(piece, cl_outlook_forced(outlook), outlook->next)) {
        return false;
    }
    bool is_visible = outlook->names_tokens || !cl_has(c->vocab, token, CL_HIDDEN);
    /* Braces and quotes in free text are not JSON's. Only free text permits a line break inside quotes. */
    bool is_in_json = (c->place.is_quoted && !outlook->next['\n']) || cl_outlook_is_narrow(outlook);
    bool keeps_layout = !is_in_json || cl_layout_permits(&c->place, piece);
    return (c->is_last_resort || (is_visible && keeps_layout && !is_stray_space(c, outlook, piece))) &&
           (!c->text_only || cl_utf8_read_all(&character, piece));
}

/* It writes nothing, so it suits any text that can go on. */
static bool is_only_added_space(cl_constraint *c, int32_t token) {
    if (!c->drops_space || cl_text_of(c->vocab, token, true).size || !cl_piece(c->vocab, token).size) {
        return false;
    }
    const cl_outlook *outlook = cl_constraint_outlook(c);
    return outlook->forced_size || memchr(outlook->next, true, sizeof outlook->next);
}

static void check(void *constraint, const int32_t *tokens, size_t count, bool *permitted) {
    cl_constraint *c = constraint;
    cl_continuation asked[AT_ONCE];
    bool answers[AT_ONCE];
    size_t asked_count = 0;
    for (size_t i = 0; i < count; i++) {
        cl_bytes piece = cl_text_of(c->vocab, tokens[i], c->drops_space);
        permitted[i] = is_worth_asking(c, tokens[i]);
        if (permitted[i]) {
            size_t size = cl_has(c->vocab, tokens[i], CL_ENDS) ? 0 : piece.size;
            answers[asked_count] = false;
            asked[asked_count++] = (cl_continuation){(const char *)piece.data, size, tokens[i]};
        }
    }
    if (asked_count && !c->journal->status) {
        cl_went_well(c->journal, c->grammar.check(c->grammar.state, asked, asked_count, answers));
    }
    for (size_t i = count; i-- > 0;) {
        bool is_answered = permitted[i] && answers[--asked_count];
        permitted[i] = (is_answered || is_only_added_space(c, tokens[i])) && !c->journal->status;
    }
}

_Static_assert(CL_GATE_BATCH <= AT_ONCE, "check has room for this many");

static size_t mark_all(cl_span tokens, uint64_t *bits) {
    for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
        cl_bit_put(bits, *token, true);
    }
    return (size_t)(tokens.end - tokens.begin);
}

/* Marks the tokens that agree with the byte `first`, then `forced`, then one of the `next` bytes. */
static size_t mark_agreeing(const cl_vocab *vocab, uint8_t first, cl_bytes forced, const bool *next,
                            uint64_t *bits) {
    size_t count = 0;
    for (int32_t second = 0; second < 256; second++) {
        if (second && (forced.size ? second != forced.data[0] : !next[second])) { /* 0 has the byte alone */
            continue;
        }
        cl_span tokens = cl_group(&vocab->pieces.by_prefix, first << 8 | second);
        for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
            cl_bytes piece = cl_piece(vocab, *token);
            if (agrees(cl_slice(piece, 1, piece.size), forced, next)) {
                count += mark_all((cl_span){token, token + 1}, bits);
            }
        }
    }
    return count;
}

/* Marks the tokens that the outlook does not rule out, and returns about how many those are. */
static size_t prune(cl_constraint *c, uint64_t *bits) {
    const cl_vocab *vocab = c->vocab;
    const cl_outlook *outlook = cl_constraint_outlook(c);
    cl_bytes forced = cl_outlook_forced(outlook);
    memset(bits, 0, cl_bit_words(vocab->size) * sizeof *bits);
    size_t count = c->drops_space ? mark_all(cl_tokens_starting(vocab, ' ', ' '), bits) : 0;
    if (forced.size) {
        return count +
               mark_agreeing(vocab, forced.data[0], cl_slice(forced, 1, forced.size), outlook->next, bits);
    }
    bool is_narrow = cl_outlook_is_narrow(outlook);
    for (int32_t byte = 0; byte < 256; byte++) {
        uint8_t first = (uint8_t)byte;
        cl_span tokens = cl_tokens_starting(vocab, first, first);
        if (!outlook->next[first] || c->shunned[first]) {
            continue;
        }
        if (is_narrow && tokens.end - tokens.begin > LARGE_GROUP) {
            cl_outlook after;
            cl_constraint_look(c, (cl_bytes){&first, 1}, &after);
            count += mark_agreeing(vocab, first, cl_outlook_forced(&after), after.next, bits);
        } else {
            count += mark_all(tokens, bits);
        }
    }
    for (int32_t token = 0; outlook->can_end && token < vocab->size; token++) {
        if (cl_has(vocab, token, CL_ENDS)) {
            cl_bit_put(bits, token, true);
        }
    }
    return count;
}

static bool narrow(void *constraint, uint64_t *bits, bool exactly) {
    cl_constraint *c = constraint;
    if (prune(c, bits) > FEW_TOKENS && !exactly) {
        return false;
    }
    for (int32_t token = 0; token < c->vocab->size;) {
        int32_t tokens[AT_ONCE];
        bool permitted[AT_ONCE];
        size_t count = 0;
        for (; token < c->vocab->size && count < AT_ONCE; token += bits[token >> 6] ? 1 : 64 - token % 64) {
            if (cl_bit(bits, token)) {
                tokens[count++] = token;
            }
        }
        check(c, tokens, count, permitted);
        for (size_t i = 0; i < count; i++) {
            cl_bit_put(bits, tokens[i], permitted[i]);
        }
    }
    return true;
}

cl_gate cl_constraint_gate(cl_constraint *constraint, bool is_last_resort) {
    constraint->is_last_resort = is_last_resort;
    memset(constraint->shunned, 0, sizeof constraint->shunned);
    return (cl_gate){constraint, check, narrow, constraint->grammar.is_slow_to_call};
}

/* ---- Staying close to a refused token ---- */

typedef enum { MARK, DIGIT, LETTER, BLANK } byte_class;

static byte_class class_of(uint8_t byte) {
    bool is_letter = byte >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
    return is_letter ? LETTER : byte >= '0' && byte <= '9' ? DIGIT : cl_is_space(byte) ? BLANK : MARK;
}

/* Whether the piece is a space and a whole reply, as " yes" is after "Answer:". */
static bool is_spaced_reply(cl_constraint *c, cl_bytes piece) {
    if (c->last || piece.size < 2 || piece.data[0] != ' ' ||
        !cl_constraint_permits(c, cl_slice(piece, 1, piece.size))) {
        return false;
    }
    cl_outlook after;
    cl_constraint_look(c, cl_slice(piece, 1, piece.size), &after);
    return after.can_end && !after.forced_size;
}

bool cl_constraint_gate_near(cl_constraint *constraint, int32_t wanted, cl_gate *gate) {
    cl_constraint *c = constraint;
    const cl_outlook *outlook = cl_constraint_outlook(c);
    *gate = cl_constraint_gate(c, false);
    bool is_permitted;
    check(c, &wanted, 1, &is_permitted);
    cl_bytes piece =
        cl_is_barrier(c->vocab, wanted) ? cl_string("") : cl_text_of(c->vocab, wanted, c->drops_space);
    uint8_t first = piece.size ? piece.data[0] : 0;
    /* A model that meant to write prose has chosen no layout. Indenting then costs tokens and right answers.
     */
    if (!is_permitted && !c->place.depth && !c->place.is_one_line && class_of(first) == LETTER) {
        c->place.is_one_line = true;
        c->has_outlook = false;
        outlook = cl_constraint_outlook(c);
    }
    if (is_permitted || outlook->forced_size || c->character.missing) {
        return false;
    }
    /* A mark that may stand here is kept, as the quote of `",` is where only `"}` would do. */
    bool keeps_first = first && class_of(first) == MARK && outlook->next[first];
    if (is_spaced_reply(c, piece)) {
        keeps_first = true;
        first = piece.data[1];
    }
    /* Otherwise the number, word or gap that the model meant to leave does not grow. */
    byte_class run = class_of(c->last);
    uint8_t leaving = run == BLANK && piece.size ? piece.data[piece.size - 1] : first;
    if (!keeps_first && (run == MARK || run == class_of(leaving))) {
        return false;
    }
    for (int32_t byte = 0; byte <= UINT8_MAX; byte++) {
        bool is_numeric = run == DIGIT && !c->place.is_quoted && (byte == '.' || (byte | 0x20) == 'e');
        c->shunned[byte] = keeps_first ? byte != first : class_of((uint8_t)byte) == run || is_numeric;
    }
    return true;
}
