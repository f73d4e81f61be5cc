/* Builds the native checker's tables, and works out each token's effect on the splitter. */
#include "base/bits.h"
#include "vocab/tables.h"

#define MAX_SHAPE_BYTES (16 << 20)

typedef struct {
    cl_native *native;
    int32_t (*extended)[CL_MAX_CLASSES]; /* a shape with one more character, plus 1; 0 until needed */
    size_t capacity;
    cl_error *error;
} shaper;

static cl_status add_shape(shaper *s, const uint16_t *effect, int32_t *shape) {
    cl_interner *shapes = &s->native->shapes;
    size_t size = (size_t)s->native->splitter.automaton.state_count * sizeof *effect;
    int32_t known = shapes->count;
    *shape = cl_intern(shapes, effect, size);
    if (*shape == CL_NONE ||
        !cl_reserve(&s->extended, &s->capacity, (size_t)*shape + 1, sizeof *s->extended)) {
        return cl_out_of_memory(s->error);
    }
    if (*shape == known) {
        memset(s->extended[known], 0, sizeof *s->extended);
    }
    if (*shape > UINT16_MAX || (size_t)*shape * size > MAX_SHAPE_BYTES) {
        return cl_fail(s->error, CL_UNSUPPORTED, "the tokens split in too many different ways");
    }
    return CL_OK;
}

static cl_status extend_shape(shaper *s, int32_t *shape, uint32_t code_point) {
    const cl_splitter *splitter = &s->native->splitter;
    int32_t class = splitter->alphabet->class_of[code_point];
    int32_t before = *shape;
    *shape = s->extended[before][class] - 1;
    if (*shape != CL_NONE) {
        return CL_OK;
    }
    uint16_t effect[CL_MAX_STATES];
    for (int32_t state = 0; state < splitter->automaton.state_count; state++) {
        effect[state] = cl_after_class(&splitter->automaton, cl_after_shape(s->native, state, before), class);
    }
    cl_status status = add_shape(s, effect, shape);
    s->extended[before][class] = *shape + 1;
    return status;
}

/* Whether the tokenizer, given the piece, would start from the characters of the token's text. */
static bool spells_its_text(const cl_native *native, cl_bytes piece, cl_bytes text) {
    size_t at = 0;
    for (size_t i = 0; i < piece.size; i++) {
        if (at >= text.size) {
            return false;
        }
        cl_bytes expected = piece.data[i] == ' ' ? cl_string("\xE2\x96\x81") : cl_slice(piece, i, i + 1);
        if (native->merges_characters && !cl_starts_with(cl_slice(text, at, text.size), expected)) {
            return false;
        }
        at += native->merges_characters ? expected.size : cl_utf8_length(text.data[at]);
    }
    return at == text.size;
}

/* Leaves CL_WHOLE_WORD on every unreachable token; words.c decides which keep it. */
static cl_status describe(shaper *s, cl_vocab *vocab, int32_t id, cl_bytes text) {
    cl_native *native = s->native;
    cl_token *token = &vocab->tokens[id];
    cl_bytes piece = cl_piece(vocab, id);
    if (token->flags & CL_SPECIAL || !piece.size) {
        return CL_OK;
    }
    size_t at = 0;
    while (at < piece.size && at < 3 && cl_is_continuation(piece.data[at])) {
        at++;
    }
    token->head = (uint8_t)at;
    if (native->merges_characters && piece.size == 1 && cl_byte_named(text) == piece.data[0]) {
        token->flags |= CL_BYTE;
        return CL_OK;
    }
    int32_t shape = 0;
    for (cl_utf8 reader = {0}; at < piece.size; at++) {
        if (!cl_utf8_read(&reader, piece.data[at])) {
            return CL_OK;
        }
        token->tail = reader.missing ? reader.length - reader.missing : 0;
        cl_status status = reader.missing ? CL_OK : extend_shape(s, &shape, reader.value);
        if (status) {
            return status;
        }
    }
    token->shape = (uint16_t)shape;
    bool whole = !token->head && !token->tail;
    if (!spells_its_text(native, piece, text) || (native->merges_characters && !whole)) {
        return CL_OK;
    }
    if (cl_reachable(&native->merges, id)) {
        token->flags |= CL_MERGED | (whole && !(token->flags & (CL_HOLDS_SPECIAL | CL_ENDS)) ? CL_PLAIN : 0);
    } else if (whole) {
        token->flags |= CL_WHOLE_WORD;
    }
    return CL_OK;
}

static cl_status describe_tokens(cl_vocab *vocab, const cl_source *source, cl_error *error) {
    shaper s = {.native = vocab->native, .error = error};
    uint16_t identity[CL_MAX_STATES];
    for (uint16_t state = 0; state < CL_MAX_STATES; state++) {
        identity[state] = state;
    }
    int32_t empty;
    cl_status status = add_shape(&s, identity, &empty);
    for (int32_t token = 0; !status && token < vocab->size; token++) {
        status = describe(&s, vocab, token, source->text(source->self, token));
    }
    free(s.extended);
    return status;
}

static bool index_tokens(cl_vocab *vocab) {
    cl_native *native = vocab->native;
    int32_t *keys = cl_allocate((size_t)vocab->size, sizeof *keys);
    if (!keys) {
        return false;
    }
    for (int32_t id = 0; id < vocab->size; id++) {
        const cl_token *token = &vocab->tokens[id];
        keys[id] = token->flags & CL_NATIVE_FLAGS && !token->head ? token->shape : CL_NONE;
    }
    bool ok = cl_groups_build(&native->by_shape, keys, vocab->size, native->shapes.count);
    for (int32_t id = 0; id < vocab->size; id++) {
        keys[id] = cl_has(vocab, id, CL_BYTE | CL_ENDS | CL_STRIPS_LEFT) ? 0 : CL_NONE;
    }
    ok = ok && cl_groups_build(&native->unusual, keys, vocab->size, 1);
    free(keys);
    return ok;
}

cl_status cl_native_build(cl_vocab *vocab, const cl_source *source, const cl_family *family,
                          cl_error *error) {
    cl_native *native = vocab->native = cl_allocate(1, sizeof *native);
    if (!native) {
        return cl_out_of_memory(error);
    }
    native->merges_characters = family->merges_characters;
    cl_status status = cl_splitter_build(&native->splitter, family->patterns, error);
    status = status ? status : cl_merges_build(&native->merges, source, error);
    status = status ? status : describe_tokens(vocab, source, error);
    status = status ? status : cl_words_build(vocab, source, error);
    if (status) {
        return status;
    }
    native->verdicts = cl_allocate(CL_VERDICT_SLOTS, sizeof *native->verdicts);
    native->rows =
        cl_allocate((size_t)native->splitter.automaton.state_count * CL_ROW_KINDS, sizeof *native->rows);
    native->row_pool = cl_allocate(CL_POOL_ROWS * cl_bit_words(vocab->size), sizeof *native->row_pool);
    bool allocated = native->verdicts && native->rows && native->row_pool;
    return allocated && index_tokens(vocab) ? CL_OK : cl_out_of_memory(error);
}

void cl_native_free(cl_vocab *vocab) {
    cl_native *native = vocab->native;
    if (!native) {
        return;
    }
    free(native->row_pool);
    free((void *)native->rows);
    free((void *)native->verdicts);
    cl_splitter_free(&native->splitter);
    cl_merges_free(&native->merges);
    cl_interner_free(&native->shapes);
    cl_groups_free(&native->by_shape);
    cl_groups_free(&native->unusual);
    cl_trie_free(&native->words);
    free(native);
    vocab->native = NULL;
    for (int32_t id = 0; id < vocab->size; id++) {
        vocab->tokens[id] = (cl_token){.flags = vocab->tokens[id].flags & (uint16_t)~CL_NATIVE_FLAGS};
    }
}
