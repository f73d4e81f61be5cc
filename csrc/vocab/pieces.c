/* Tokens as bytes: reading the pieces, and going between ids and text. */
#include "vocab/tables.h"

bool cl_can_encode(const cl_vocab *vocab, cl_bytes text) {
    for (size_t at = 0, start = 0; at < text.size; at++) {
        start = cl_is_continuation(text.data[at]) ? start : at;
        if (vocab->lacks_byte[text.data[at]]) {
            size_t end = CL_MIN(start + cl_utf8_length(text.data[start]), text.size);
            if (cl_interner_find(&vocab->pieces.bytes, cl_slice(text, start, end)) == CL_NONE) {
                return false;
            }
        }
    }
    return true;
}

int32_t cl_encode(const cl_vocab *vocab, cl_bytes text, int32_t *ids, int32_t capacity) {
    const cl_tokenizer *host = &vocab->tokenizer;
    cl_utf8 reader = {0};
    if (!host->tokenize || !cl_utf8_read_all(&reader, text) || reader.missing ||
        !cl_can_encode(vocab, text)) {
        return CL_NONE;
    }
    int32_t count = host->tokenize(host->self, text, ids, capacity);
    for (int32_t i = 0; i < count; i++) {
        if (!cl_is_token(vocab, ids[i])) {
            return CL_NONE;
        }
    }
    return CL_MAX(count, CL_NONE);
}

cl_bytes cl_text_of(const cl_vocab *vocab, int32_t token, bool opening) {
    cl_bytes piece = cl_piece(vocab, token);
    bool added = opening && vocab->adds_space && piece.size && piece.data[0] == ' ';
    return cl_slice(piece, added && !cl_has(vocab, token, CL_SPECIAL), piece.size);
}

size_t cl_decode(const cl_vocab *vocab, const int32_t *ids, size_t count, bool opening, uint8_t *out,
                 size_t capacity) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        cl_bytes text = cl_text_of(vocab, ids[i], opening);
        if (text.size && size + text.size <= capacity) {
            memcpy(out + size, text.data, text.size);
        }
        size += text.size;
        opening = cl_has(vocab, ids[i], CL_SPECIAL);
    }
    return size;
}

/* Whether the tokenizer puts a space before the text, as SentencePiece does. */
static bool adds_space(const cl_vocab *vocab) {
    int32_t ids[8];
    uint8_t text[8] = {0};
    for (const char *letter = "ab1"; *letter; letter++) {
        int32_t count = cl_encode(vocab, (cl_bytes){(const uint8_t *)letter, 1}, ids, CL_LENGTH(ids));
        if (count > 0) {
            return cl_decode(vocab, ids, (size_t)count, false, text, sizeof text) == 2 && text[0] == ' ';
        }
    }
    return false;
}

static cl_status find_missing_bytes(cl_vocab *vocab, const cl_source *source, cl_error *error) {
    memset(vocab->lacks_byte, true, sizeof vocab->lacks_byte);
    bool has_space = false;
    for (int32_t token = 0; token < vocab->size; token++) {
        cl_bytes text = source->text(source->self, token);
        has_space |= text.size == 3 && cl_starts_with(text, cl_string("\xE2\x96\x81"));
        int32_t byte = cl_byte_named(text);
        if (byte != CL_NONE) {
            vocab->lacks_byte[byte] = false;
        }
    }
    if (!has_space && (vocab->lacks_byte[0xE2] || vocab->lacks_byte[0x96] || vocab->lacks_byte[0x81])) {
        return cl_fail(error, CL_UNSUPPORTED, "this SentencePiece vocabulary cannot write a space");
    }
    return CL_OK;
}

int32_t cl_byte_named(cl_bytes text) {
    static const char digits[] = "0123456789ABCDEF";
    if (text.size != 6 || !cl_starts_with(text, cl_string("<0x")) || text.data[5] != '>') {
        return CL_NONE;
    }
    const char *high = text.data[3] ? strchr(digits, text.data[3]) : NULL;
    const char *low = text.data[4] ? strchr(digits, text.data[4]) : NULL;
    return high && low ? (int32_t)((high - digits) * 16 + (low - digits)) : CL_NONE;
}

static cl_status read_pieces(cl_vocab *vocab, const cl_source *source, int32_t *prefixes, cl_error *error) {
    cl_pieces *pieces = &vocab->pieces;
    for (int32_t token = 0; token < vocab->size; token++) {
        uint8_t piece[CL_MAX_PIECE];
        size_t size = source->piece(source->self, token, piece);
        if (size > CL_MAX_PIECE) {
            return cl_fail(error, CL_UNSUPPORTED, "token %d is longer than the limit of %d bytes", token,
                           CL_MAX_PIECE);
        }
        pieces->piece_of[token] = cl_intern(&pieces->bytes, piece, size);
        if (pieces->piece_of[token] == CL_NONE) {
            return cl_out_of_memory(error);
        }
        vocab->tokens[token].flags = source->flags(source->self, token);
        prefixes[token] = size ? piece[0] << 8 | (size > 1 ? piece[1] : 0) : CL_NONE;
        if (size) {
            pieces->longest[prefixes[token]] = (uint16_t)CL_MAX(pieces->longest[prefixes[token]], size);
        }
    }
    return CL_OK;
}

cl_status cl_pieces_build(cl_vocab *vocab, const cl_source *source, cl_error *error) {
    cl_pieces *pieces = &vocab->pieces;
    size_t count = (size_t)vocab->size;
    vocab->tokens = cl_allocate(count, sizeof *vocab->tokens);
    pieces->piece_of = cl_allocate(count, sizeof *pieces->piece_of);
    int32_t *prefixes = cl_allocate(count, sizeof *prefixes);
    bool ok = vocab->tokens && pieces->piece_of && prefixes && cl_interner_expect(&pieces->bytes, count);
    cl_status status = ok ? read_pieces(vocab, source, prefixes, error) : cl_out_of_memory(error);
    if (!status &&
        !(cl_groups_build(&pieces->tokens_of, pieces->piece_of, vocab->size, pieces->bytes.count) &&
          cl_groups_build(&pieces->by_prefix, prefixes, vocab->size, 1 << 16))) {
        status = cl_out_of_memory(error);
    }
    free(prefixes);
    pieces->following = cl_allocate((size_t)vocab->size, sizeof(uint32_t));
    if (!status && !pieces->following) {
        status = cl_out_of_memory(error);
    }
    cl_span all = status ? (cl_span){NULL, NULL} : cl_tokens_starting(vocab, 0, 0xFF);
    for (const int32_t *token = all.begin; token != all.end; token++) {
        pieces->following[token - all.begin] = cl_following(cl_piece(vocab, *token));
    }
    if (!status && source->model == CL_MODEL_SENTENCEPIECE) {
        status = find_missing_bytes(vocab, source, error);
    }
    vocab->adds_space = !status && adds_space(vocab);
    return status;
}
