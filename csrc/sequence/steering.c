#include "sequence/steering.h"

#include "sequence/transcript.h"

#define BAN (-99.5F) /* a bias of -100, less rounding */

cl_steering cl_steering_copy(const cl_steering *original, cl_journal *journal) {
    size_t size = (size_t)original->vocab->size;
    cl_steering copy = *original;
    copy.journal = journal;
    copy.drawn = cl_ids_copy(journal, &original->drawn);
    copy.banned_at = cl_duplicate(journal, original->banned_at, size * sizeof *copy.banned_at);
    copy.seam_shift = cl_duplicate(journal, original->seam_shift, size * sizeof *copy.seam_shift);
    return copy;
}

void cl_steering_free(cl_steering *steering) {
    free(steering->drawn.ids);
    free(steering->banned_at);
    free(steering->seam_shift);
}

void cl_ban(cl_steering *steering, int32_t token, uint32_t until) {
    if (!steering->banned_at) {
        steering->banned_at = cl_zeroed(steering->journal, (size_t)steering->vocab->size, sizeof(uint32_t));
    }
    if (steering->banned_at) {
        steering->banned_at[token] = CL_MAX(steering->banned_at[token], until);
    }
}

/* A processor may ban a token only at the place where it would have begun, so a ban lasts for the word. */
bool cl_is_banned(const cl_steering *steering, int32_t token) {
    uint32_t since = CL_MAX(steering->word_draw, steering->draws - CL_MIN(steering->draws, CL_REACH));
    return steering->banned_at && steering->banned_at[token] > since;
}

bool cl_is_struck(const cl_row *row, int32_t token) {
    return row->adjusted && row->adjusted[token] - row->logits[token] <= BAN;
}

bool cl_may_constrain(const cl_steering *steering) {
    return steering->constrains || (steering->adjusts && !steering->bias_only);
}

void cl_steering_read(cl_steering *steering, const cl_row *row) {
    int32_t size = steering->vocab->size;
    int32_t struck = 0;
    for (int32_t token = 0; token < size; token++) {
        struck += row->adjusted[token] - row->logits[token] <= BAN;
    }
    steering->adjusts = true;
    /* One that strikes most tokens has no quarrel with any of them: it wants certain text. */
    steering->constrains |= struck > size / 2;
    for (int32_t token = 0; struck && struck <= size / 2; token++) {
        if (cl_is_struck(row, token)) {
            cl_ban(steering, token, steering->draws + 1);
            struck--;
        }
    }
}

void cl_keep_seam_shift(cl_steering *steering, const cl_row *row) {
    float *shift = steering->seam_shift =
        cl_zeroed(steering->journal, (size_t)steering->vocab->size, sizeof *shift);
    for (int32_t token = 0; shift && token < steering->vocab->size; token++) {
        float logit = CL_MIN(row->logits[token], CL_HIGHEST_LOGIT);
        shift[token] = logit == -INFINITY ? 0 : CL_MIN(row->adjusted[token], CL_HIGHEST_LOGIT) - logit;
    }
}

float *cl_spend_seam_shift(cl_steering *steering, const float *logits) {
    float *shifted = steering->seam_shift;
    steering->seam_shift = NULL;
    for (int32_t token = 0; shifted && token < steering->vocab->size; token++) {
        shifted[token] += logits[token];
    }
    return shifted;
}

void cl_add_draw(cl_steering *steering, int32_t token) {
    cl_bytes piece = cl_piece(steering->vocab, token);
    if (piece.size && cl_is_space(piece.data[0])) {
        steering->word_draw = steering->draws;
    }
    steering->draws++;
    cl_add(steering->journal, &steering->drawn, token);
}

bool cl_add_overhang(cl_steering *steering, cl_bytes text) {
    const cl_vocab *vocab = steering->vocab;
    bool permitted = true;
    for (size_t size = text.size; size;) {
        int32_t piece = cl_interner_find(&vocab->pieces.bytes, cl_slice(text, 0, size));
        cl_span tokens = piece == CL_NONE ? (cl_span){NULL, NULL} : cl_group(&vocab->pieces.tokens_of, piece);
        if (tokens.begin == tokens.end || cl_is_barrier(vocab, tokens.end[-1])) {
            size--;
            continue;
        }
        permitted &= !cl_is_banned(steering, tokens.end[-1]);
        cl_add(steering->journal, &steering->drawn, tokens.end[-1]);
        text = cl_slice(text, size, text.size);
        size = text.size;
    }
    return permitted;
}
