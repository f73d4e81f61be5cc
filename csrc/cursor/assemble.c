/* Chooses a vocabulary's path: native if the tables agree with the loaded tokenizer, else the fallback. */
#include "cursor/state.h"

/* ---- The self-test. The tables accept one sequence for each text, so accepting the host's is
 * agreeing with it. ---- */

#define SAMPLE_BYTES 1000
#define FRAGMENT_SAMPLES 4

/* Where tokenizers, and versions of one, differ. The last two are letters since Unicode 15.1 and 16. */
static const char *const fragments[] = {" ",
                                        " ",
                                        "  ",
                                        "     ",
                                        "\n",
                                        "\n\n",
                                        "\r\n",
                                        "\t",
                                        "a",
                                        "B",
                                        "the",
                                        " The",
                                        "HTTP",
                                        "camelCase",
                                        "1",
                                        "20",
                                        "34567",
                                        ".",
                                        ",",
                                        "...",
                                        "'",
                                        "'s",
                                        "'RE",
                                        "'ll",
                                        "/",
                                        "//",
                                        "~",
                                        "~/",
                                        "$",
                                        "`",
                                        "_",
                                        "(",
                                        ");",
                                        "\xC3\xA9",
                                        "e\xCC\x81",
                                        "\xD0\x96\xD0\xB5",
                                        "\xE4\xB8\xAD\xE6\x96\x87",
                                        "\xE3\x80\x82",
                                        "\xE0\xA4\x95\xE0\xA4\xBF",
                                        "\xE0\xB8\x97\xE0\xB8\xB5\xE0\xB9\x88",
                                        "\xED\x95\x9C",
                                        "\xD9\xA3",
                                        "\xC2\xA0",
                                        "\xE2\x80\x8D",
                                        "\xF0\x9F\x99\x82",
                                        "\xF0\xAE\xAF\xB0",
                                        "\xE1\xB2\x89"};

typedef struct {
    const cl_vocab *vocab;
    uint8_t text[SAMPLE_BYTES + CL_MAX_PIECE];
    size_t size;
    uint64_t draws;
    int agreed, disagreed;
} self_test;

static size_t pick(self_test *test, size_t count) {
    return (size_t)(cl_mix(++test->draws) % count);
}

static void judge_sample(self_test *test) {
    int32_t ids[sizeof test->text + 64];
    uint8_t decoded[sizeof test->text];
    /* The tokenizer may drop bytes or whitespace. What is left is then the sample. */
    for (int attempt = 0; attempt < 4 && test->size; attempt++) {
        int32_t count = cl_encode(test->vocab, (cl_bytes){test->text, test->size}, ids, CL_LENGTH(ids));
        size_t size = cl_decode(test->vocab, ids, (size_t)CL_MAX(count, 0), true, decoded, sizeof decoded);
        if (size == test->size && memcmp(decoded, test->text, size) == 0) {
            *(cl_vocab_is_canonical(test->vocab, ids, (size_t)count) ? &test->agreed : &test->disagreed) += 1;
            break;
        }
        test->size = size <= sizeof decoded ? size : 0;
        memcpy(test->text, decoded, test->size);
    }
    test->size = 0;
}

static void append(self_test *test, cl_bytes text) {
    cl_utf8 reader = {0};
    if (cl_utf8_read_all(&reader, text) && !reader.missing && cl_can_encode(test->vocab, text)) {
        memcpy(test->text + test->size, text.data, text.size);
        test->size += text.size;
    }
    if (test->size >= SAMPLE_BYTES) {
        judge_sample(test);
    }
}

static void append_fragment(self_test *test) {
    append(test, cl_string(fragments[pick(test, CL_LENGTH(fragments))]));
}

static void append_one_of(self_test *test, cl_span tokens) {
    if (tokens.begin < tokens.end) {
        append(test, cl_piece(test->vocab, tokens.begin[pick(test, (size_t)(tokens.end - tokens.begin))]));
    }
}

static bool passes_self_test(const cl_vocab *vocab) {
    self_test test = {.vocab = vocab};
    for (int i = 0; i < FRAGMENT_SAMPLES * SAMPLE_BYTES / 3; i++) {
        append_fragment(&test);
    }
    /* A token of each shape shows whether the host cuts where the splitter does. */
    for (int32_t shape = 0; shape < vocab->native->shapes.count; shape++) {
        append_one_of(&test, cl_group(&vocab->native->by_shape, shape));
        append(&test, cl_string("\n"));
        append_one_of(&test, cl_group(&vocab->native->by_shape, shape));
        append_fragment(&test);
    }
    for (int i = 0; i < 400; i++) {
        append_one_of(&test,
                      i % 16 ? cl_tokens_starting(vocab, 0, 0xFF) : cl_group(&vocab->native->unusual, 0));
    }
    judge_sample(&test);
    return test.agreed && !test.disagreed;
}

/* ---- The choice ---- */

static cl_status try_family(cl_vocab *vocab, const cl_source *source, const cl_family *family) {
    cl_status status = cl_native_build(vocab, source, family, &vocab->fallback);
    vocab->failed_self_test = !status && !passes_self_test(vocab);
    if (vocab->failed_self_test) {
        status =
            cl_fail(&vocab->fallback, CL_UNSUPPORTED, "the native model disagrees with the loaded tokenizer");
    }
    if (status) {
        cl_native_free(vocab);
    }
    return status;
}

static cl_status try_native(cl_vocab *vocab, const cl_source *source) {
    if (source->always_fallback) {
        return cl_fail(&vocab->fallback, CL_UNSUPPORTED, "it was asked for");
    }
    if (source->model == CL_MODEL_SENTENCEPIECE) {
        return try_family(vocab, source, &cl_sentencepiece);
    }
    if (source->model == CL_MODEL_OTHER || vocab->adds_space) {
        return cl_fail(&vocab->fallback, CL_UNSUPPORTED, "there is no native model of this '%.64s' tokenizer",
                       source->model_name);
    }
    const char *name = *source->pre_name ? source->pre_name : "default";
    cl_status status = cl_fail(&vocab->fallback, CL_UNSUPPORTED,
                               "there is no native model of the pre-tokenizer '%.64s'", name);
    for (const cl_family *family = NULL;
         status == CL_UNSUPPORTED && (family = cl_family_find(name, family));) {
        status = try_family(vocab, source, family);
    }
    return status;
}

/* Finds the lead. False if the tokenizer round-trips nothing at all. */
static bool prepare_fallback(cl_vocab *vocab) {
    bool round_trips = false;
    for (char lead[] = "."; *lead <= 'z' && vocab->lead == CL_NONE; ++*lead) {
        cl_window window;
        if (cl_window_set(vocab, &window, lead)) {
            round_trips = true;
            vocab->lead = window.count == 1 ? window.ids[0] : CL_NONE;
        }
    }
    return round_trips;
}

cl_vocab *cl_vocab_assemble(const cl_source *source, cl_error *error) {
    cl_vocab *vocab = cl_tables_new(source, error);
    cl_status status = vocab ? try_native(vocab, source) : CL_OK;
    if (status == CL_OK || (status == CL_UNSUPPORTED && prepare_fallback(vocab))) {
        return vocab;
    }
    if (status == CL_UNSUPPORTED) {
        cl_fail(error, status,
                "the '%.64s' tokenizer cannot be served: it gives back no text that it is given",
                source->model_name);
    } else {
        cl_out_of_memory(error);
    }
    cl_vocab_free(vocab);
    return NULL;
}
