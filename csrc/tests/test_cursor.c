/* Both paths against the definition, on many made-up vocabularies. */
#include "walk.h"

static void test_intricate_patterns_compile(void) {
    static const char *const names[] = {"gpt-2", "deepseek-llm", "chameleon",
                                        "afmoe", "tekken-num3",  "kimi-k2"};
    for (size_t i = 0; i < CL_LENGTH(names); i++) {
        cl_splitter splitter = {0};
        EXPECT(cl_splitter_build(&splitter, cl_family_find(names[i], NULL)->patterns, NULL) == CL_OK);
        cl_splitter_free(&splitter);
    }
    EXPECT(!cl_family_find("gpt", NULL));
}

static void test_a_wrong_name_falls_back(void) {
    toy *t = toy_random(1);
    t->sentencepiece = false;
    t->pre_name = "from-the-future";
    cl_vocab *vocab = toy_load(t, false, NULL);
    EXPECT(vocab && strstr(cl_vocab_fallback_reason(vocab), "from-the-future"));
    cl_vocab_free(vocab);
    free(t);
}

static void test_a_missing_function_is_named(void) {
    toy *t = toy_random(1);
    cl_error error;
    EXPECT(!cl_vocab_new(toy_symbols + 1, (const void *)t, t->path, &error));
    EXPECT(error.status == CL_UNSUPPORTED && strstr(error.message, "llama_vocab_type"));
    free(t);
}

static void test_masks_are_right_when_the_pool_is_spent(void) {
    toy *t = toy_random(2);
    cl_vocab *vocab = toy_load(t, false, NULL);
    atomic_store(&vocab->native->rows_taken, CL_POOL_ROWS - 1);
    walk_randomly(t, vocab, 0, 4);
    cl_vocab_free(vocab);
    free(t);
}

static void test_spelling(void) {
    toy *t = toy_random(2);
    cl_vocab *vocab = toy_load(t, false, NULL);
    cl_cursor *cursor = cl_cursor_new(vocab, 0);
    static const char text[] = "as sa's<end>a1";
    int32_t ids[2 * sizeof text];
    size_t count = 0;
    size_t needed = 0;
    EXPECT(cl_cursor_spell(cursor, text, strlen(text), NULL, 0, &needed) == CL_BAD_ARGUMENT);
    EXPECT(cl_cursor_spell(cursor, text, strlen(text), ids, CL_LENGTH(ids), &count) == CL_OK);
    uint8_t again[sizeof text] = {0};
    cl_decode(vocab, ids, count, true, again, sizeof again);
    EXPECT(count == needed && toy_is_canonical(t, ids, count) && memcmp(again, text, sizeof text) == 0);
    EXPECT(cl_cursor_spell(cursor, "z", 1, ids, CL_LENGTH(ids), &count) == CL_NOT_ALLOWED && !count);
    cl_cursor_free(cursor);
    cl_vocab_free(vocab);
    free(t);
}

int main(void) {
    for (uint64_t seed = 0; seed < 24; seed++) {
        toy *t = toy_random(seed);
        bool fallback = seed % 8 == 7;
        cl_vocab *vocab = toy_load(t, fallback, NULL);
        EXPECT(vocab && !cl_vocab_fallback_reason(vocab) != fallback);
        walk_randomly(t, vocab, seed, fallback ? 2 : 8);
        cl_vocab_free(vocab);
        free(t);
    }
    test_masks_are_right_when_the_pool_is_spent();
    test_spelling();
    test_intricate_patterns_compile();
    test_a_wrong_name_falls_back();
    test_a_missing_function_is_named();
    return 0;
}
