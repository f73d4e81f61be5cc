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
    test_intricate_patterns_compile();
    test_a_wrong_name_falls_back();
    test_a_missing_function_is_named();
    return 0;
}
