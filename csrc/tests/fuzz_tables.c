/* Building tables from anything. Each line of the input is a kind and a text: a token, a special token,
 * a token repeated up to and past the length limit, or a merge, which may be malformed, repeated,
 * cyclic or about no token. */
#include "walk.h"

static void read_line(toy *t, const uint8_t *line, size_t size) {
    static const int attributes[] = {TOY_NORMAL, TOY_CONTROL, TOY_USER_DEFINED | TOY_RSTRIP,
                                     TOY_USER_DEFINED | TOY_LSTRIP};
    char text[TOY_TEXT] = {0};
    size_t length = line[0] == '*' && size > 1 ? CL_MAX_PIECE - 4 + size % 8 : CL_MIN(size - 1, 40);
    for (size_t at = 0; at < length; at++) {
        text[at] = (char)line[1 + at % (size - 1)];
    }
    if (line[0] % 2 && t->merge_count < TOY_TOKENS) {
        memcpy(t->merges[t->merge_count++], text, sizeof text);
    } else if (t->token_count < TOY_TOKENS) {
        t->scores[t->token_count] = line[0] == '~' ? NAN : (float)(line[0] % 7) - 3;
        toy_add(t, text, attributes[line[0] >> 6]);
    }
}

/* Whatever was built must be safe to use, and consistent with itself. */
static void exercise(cl_vocab *vocab, const uint8_t *choices, size_t count) {
    int32_t size = cl_vocab_size(vocab);
    cl_cursor *cursor = cl_cursor_new(vocab, choices[0] >> 6);
    for (size_t i = 0; i < CL_MIN(count, 6); i++) {
        int32_t token = choices[count - 1 - i] % (size + 1);
        cl_cursor_feed(cursor, &token, 1);
        bool mask[TOY_TOKENS];
        for (int32_t other = 0; vocab->native && other < size; other++) {
            EXPECT(other || cl_cursor_mask(cursor, mask) == CL_OK);
            EXPECT(mask[other] == cl_cursor_allows(cursor, other));
        }
    }
    cl_cursor_free(cursor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) {
        return 0;
    }
    toy *t = toy_random(data[0] % 8);
    t->token_count = CL_MIN(t->token_count, data[1] % 64); /* orphans some merges */
    t->merge_count = CL_MIN(t->merge_count, data[0] / 8);
    for (const uint8_t *line = data + 2, *end; line < data + size; line = end + 1) {
        end = memchr(line, ';', (size_t)(data + size - line));
        end = end ? end : data + size;
        if (end > line) {
            read_line(t, line, (size_t)(end - line));
        }
    }
    cl_error error = {0};
    cl_vocab *vocab = size % 64 == 63 ? toy_load(t, false, &error) : toy_load_untested(t, &error);
    EXPECT(vocab || (error.status == CL_UNSUPPORTED && *error.message));
    if (vocab) {
        exercise(vocab, data, size);
    }
    cl_vocab_free(vocab);
    free(t);
    return 0;
}
