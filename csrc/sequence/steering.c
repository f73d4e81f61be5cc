/* What bias and processors want, learned from the rows that they adjust. Respelling makes tokens that
 * were never drawn, so it has to know which ones they would not let be. */
#include "sequence/sequence.h"

#define BAN (-99.5F) /* a bias of -100, less rounding */

void cl_ban(cl_sequence *s, int32_t token, uint32_t until) {
    cl_steering *steering = &s->steering;
    if (!steering->banned_at) {
        steering->banned_at = cl_allocate((size_t)s->vocab->size, sizeof(uint32_t));
    }
    if (steering->banned_at) {
        steering->banned_at[token] = CL_MAX(steering->banned_at[token], until);
    } else {
        s->status = CL_OUT_OF_MEMORY;
    }
}

/* A processor may ban a token only at the place where it would have begun, so a ban lasts for the word. */
bool cl_is_banned(const cl_sequence *s, int32_t token) {
    const cl_steering *steering = &s->steering;
    uint32_t since = CL_MAX(steering->word_draw, s->draws - CL_MIN(s->draws, CL_REACH));
    return steering->banned_at && steering->banned_at[token] > since;
}

bool cl_is_struck(const cl_row *row, int32_t token) {
    return row->adjusted && row->adjusted[token] - row->logits[token] <= BAN;
}

void cl_steering_read(cl_sequence *s, const cl_row *row) {
    int32_t size = s->vocab->size;
    int32_t struck = 0;
    for (int32_t token = 0; token < size; token++) {
        struck += row->adjusted[token] - row->logits[token] <= BAN;
    }
    /* One that strikes most tokens has no quarrel with any of them: it wants certain text. */
    s->steering.constrains |= struck > size / 2;
    for (int32_t token = 0; struck && struck <= size / 2; token++) {
        if (cl_is_struck(row, token)) {
            cl_ban(s, token, s->draws + 1);
            struck--;
        }
    }
}

bool cl_draw_overhang(cl_sequence *s, cl_bytes text) {
    bool permitted = true;
    for (size_t size = text.size; size;) {
        int32_t piece = cl_interner_find(&s->vocab->pieces.bytes, cl_slice(text, 0, size));
        cl_span tokens =
            piece == CL_NONE ? (cl_span){NULL, NULL} : cl_group(&s->vocab->pieces.tokens_of, piece);
        if (tokens.begin == tokens.end || cl_is_barrier(s->vocab, tokens.end[-1])) {
            size--;
            continue;
        }
        permitted &= !cl_is_banned(s, tokens.end[-1]);
        cl_put(s, &s->drawn, s->drawn.count, tokens.end - 1, 1);
        text = cl_slice(text, size, text.size);
        size = text.size;
    }
    return permitted;
}
