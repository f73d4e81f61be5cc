#include "toy_host.h"

#include <stdio.h>

#define MAX_INPUT 8192

/* Outside the reach of the allocation test, which fails the library's own allocations. */
#ifdef CL_WRAPS_ALLOCATION
void *__real_calloc(size_t count, size_t size);
#define calloc __real_calloc
#endif

void *toy_allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) {
        abort();
    }
    return memory;
}

/* ---- Spelling ---- */

static const char *spelling_of(const toy *t, char byte) {
    return byte == ' '                         ? (t->sentencepiece ? "\xE2\x96\x81" : "\xC4\xA0")
           : byte == '\n' && !t->sentencepiece ? "\xC4\x8A"
                                               : NULL;
}

static bool is_special(const toy *t, int32_t token) {
    return t->tokens[token].attributes & (TOY_CONTROL | TOY_USER_DEFINED);
}

static size_t piece_of(const toy *t, int32_t token, char *out) {
    size_t size = 0;
    for (const char *at = t->tokens[token].text; *at; size++) {
        out[size] = *at++;
        for (const char *byte = " \n"; *byte && !is_special(t, token); byte++) {
            const char *spelling = spelling_of(t, *byte);
            if (spelling && strncmp(at - 1, spelling, strlen(spelling)) == 0) {
                out[size] = *byte;
                at += strlen(spelling) - 1;
                break;
            }
        }
    }
    return size;
}

static int32_t find(const toy *t, const char *text, size_t size) {
    for (int32_t token = 0; token < t->token_count; token++) {
        if (strlen(t->tokens[token].text) == size && memcmp(t->tokens[token].text, text, size) == 0) {
            return token;
        }
    }
    return CL_NONE;
}

/* ---- The tokenizer ---- */

typedef struct {
    int32_t ids[MAX_INPUT];
    size_t count;
} output;

static void emit(output *out, int32_t token) {
    if (token != CL_NONE && out->count < MAX_INPUT) {
        out->ids[out->count++] = token;
    }
}

/* Lower is earlier; infinity is never. */
static double rank_of(const toy *t, const char *text, size_t left, size_t right) {
    if (t->sentencepiece) {
        int32_t token = find(t, text, left + right);
        return token == CL_NONE ? INFINITY : -t->scores[token];
    }
    for (int32_t rank = 0; rank < t->merge_count; rank++) {
        const char *merge = t->merges[rank];
        if (strlen(merge) == left + right + 1 && merge[left] == ' ' && memcmp(merge, text, left) == 0 &&
            memcmp(merge + left + 1, text + left, right) == 0) {
            return rank;
        }
    }
    return INFINITY;
}

static void merge_word(const toy *t, const char *word, size_t size, output *out) {
    char text[3 * MAX_INPUT];
    size_t starts[MAX_INPUT + 1] = {0};
    for (size_t i = 0; i < size; i++) {
        const char *spelling = spelling_of(t, word[i]);
        starts[i + 1] = starts[i] + (spelling ? strlen(spelling) : 1);
        memcpy(text + starts[i], spelling ? spelling : word + i, starts[i + 1] - starts[i]);
    }
    if (t->looks_up_words && find(t, text, starts[size]) != CL_NONE) {
        emit(out, find(t, text, starts[size]));
        return;
    }
    for (size_t best = 1; best; size -= best > 0) {
        double best_rank = INFINITY;
        best = 0;
        for (size_t i = 1; i < size; i++) {
            double rank =
                rank_of(t, text + starts[i - 1], starts[i] - starts[i - 1], starts[i + 1] - starts[i]);
            best = rank < best_rank ? i : best;
            best_rank = CL_MIN(rank, best_rank);
        }
        if (best) {
            memmove(starts + best, starts + best + 1, (size - best) * sizeof *starts);
        }
    }
    for (size_t i = 0; i < size; i++) {
        emit(out, find(t, text + starts[i], starts[i + 1] - starts[i]));
    }
}

static char kind_of(char byte) {
    bool letter = (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
    return letter ? 'a' : byte >= '0' && byte <= '9' ? '1' : cl_is_space((uint8_t)byte) ? ' ' : '.';
}

static size_t word_size(const char *text, size_t size) {
    static const char *const contractions[] = {"'s", "'t", "'m", "'d", "'re", "'ve", "'ll"};
    for (size_t i = 0; i < CL_LENGTH(contractions); i++) {
        if (cl_starts_with((cl_bytes){(const uint8_t *)text, size}, cl_string(contractions[i]))) {
            return strlen(contractions[i]);
        }
    }
    size_t end = text[0] == ' ' && size > 1 && kind_of(text[1]) != ' ';
    char kind = kind_of(text[end]);
    while (end < size && kind_of(text[end]) == kind) {
        end++;
    }
    return end - (kind == ' ' && end > 1 && end < size);
}

static void encode_ordinary(const toy *t, const char *text, size_t size, output *out) {
    if (t->sentencepiece) {
        char spaced[MAX_INPUT] = " ";
        memcpy(spaced + 1, text, size);
        merge_word(t, spaced, size + 1, out);
    }
    for (size_t at = 0, word; !t->sentencepiece && at < size; at += word) {
        word = word_size(text + at, size - at);
        merge_word(t, text + at, word, out);
    }
}

/* The longest special token is cut out first, and among equals the later one. */
static void encode(const toy *t, const char *text, size_t size, output *out) {
    int32_t best = CL_NONE;
    size_t start = 0;
    size_t end = 0;
    for (int32_t token = 0; token < t->token_count; token++) {
        size_t length = strlen(t->tokens[token].text);
        for (size_t at = 0; is_special(t, token) && length && length >= end - start && at + length <= size;
             at++) {
            if (memcmp(text + at, t->tokens[token].text, length) == 0) {
                best = token;
                start = at;
                end = at + length;
                break;
            }
        }
    }
    if (best == CL_NONE) {
        if (size) {
            encode_ordinary(t, text, size, out);
        }
        return;
    }
    while (t->tokens[best].attributes & TOY_LSTRIP && start && kind_of(text[start - 1]) == ' ') {
        start--;
    }
    while (t->tokens[best].attributes & TOY_RSTRIP && end < size && kind_of(text[end]) == ' ') {
        end++;
    }
    encode(t, text, start, out);
    emit(out, best);
    encode(t, text + end, size - end, out);
}

static int32_t tokenize(const toy *t, const char *text, int32_t size, int32_t *ids, int32_t capacity,
                        bool add_bos, bool parse_special) {
    output *out = toy_allocate(sizeof *out);
    if (add_bos || !parse_special || size >= MAX_INPUT) {
        abort();
    }
    encode(t, text, (size_t)size, out);
    int32_t count = (int32_t)out->count;
    memcpy(ids, out->ids, (size_t)CL_MIN(count, capacity) * sizeof *ids);
    free(out);
    return count > capacity ? -count : count;
}

bool toy_is_canonical(const toy *t, const int32_t *ids, size_t count) {
    char text[MAX_INPUT];
    int32_t again[MAX_INPUT];
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        char piece[TOY_TEXT];
        size_t length = piece_of(t, ids[i], piece);
        size_t added = t->sentencepiece && (!i || is_special(t, ids[i - 1])) && !is_special(t, ids[i]) &&
                       piece[0] == ' ';
        memcpy(text + size, piece + added, length - added);
        size += length - added;
    }
    return tokenize(t, text, (int32_t)size, again, MAX_INPUT, false, true) == (int32_t)count &&
           memcmp(again, ids, count * sizeof *ids) == 0;
}

/* ---- The rest of the API. The library calls these through llama.cpp's own types. ---- */

static int vocab_type(const toy *t) {
    return t->sentencepiece ? 1 : 2;
}

static int32_t token_count(const toy *t) {
    return t->token_count;
}

static const char *token_text(const toy *t, int32_t token) {
    return t->tokens[token].text;
}

static float token_score(const toy *t, int32_t token) {
    return t->scores[token];
}

static int token_attributes(const toy *t, int32_t token) {
    return t->tokens[token].attributes;
}

static bool is_last(const toy *t, int32_t token) {
    return token == t->token_count - 1;
}

static int32_t to_piece(const toy *t, int32_t token, char *out, int32_t capacity, int32_t strip,
                        bool special) {
    char piece[TOY_TEXT];
    int32_t size = strip || !special ? 0 : (int32_t)piece_of(t, token, piece);
    memcpy(out, piece, (size_t)CL_MIN(size, capacity));
    return size > capacity ? -size : size;
}

static cl_llama_shell *sampler_init(const cl_llama_interface *interface, void *context) {
    cl_llama_shell *shell = toy_allocate(sizeof *shell);
    *shell = (cl_llama_shell){interface, context};
    return shell;
}

static cl_llama_shell *sampler_init_dist(uint32_t seed) {
    (void)seed;
    return sampler_init(NULL, NULL);
}

static uint32_t sampler_seed(const cl_llama_shell *shell) {
    return (uint32_t)(uintptr_t)shell;
}

void toy_sampler_free(struct llama_sampler *sampler) {
    if (sampler && toy_interface(sampler)) {
        toy_interface(sampler)->free(sampler);
    }
    free(sampler);
}

enum { KEY_MODEL, KEY_PRE, KEY_TOKENS, KEY_MERGES };

static const void *open_file(const char *path, cl_gguf_params params) {
    return params.no_alloc ? path : NULL;
}

static void close_file(const toy *t) {
    (void)t;
}

static int64_t find_key(const toy *t, const char *key) {
    (void)t;
    return strstr(key, "model")    ? KEY_MODEL
           : strstr(key, "pre")    ? KEY_PRE
           : strstr(key, "merges") ? KEY_MERGES
                                   : KEY_TOKENS;
}

static int key_type(const toy *t, int64_t key) {
    (void)t;
    return key >= KEY_TOKENS ? 9 : 8;
}

static int item_type(const toy *t, int64_t key) {
    return key_type(t, key) - 1;
}

static const char *string_value(const toy *t, int64_t key) {
    return key == KEY_PRE ? t->pre_name : t->sentencepiece ? "llama" : "gpt2";
}

static size_t item_count(const toy *t, int64_t key) {
    return (size_t)(key == KEY_MERGES ? t->merge_count : t->token_count);
}

static const char *item(const toy *t, int64_t key, size_t index) {
    return key == KEY_MERGES ? t->merges[index] : t->tokens[index].text;
}

/* clang-format off */
#define AS(name, function) {#name, (void (*)(void))(function)}
const cl_symbol toy_symbols[] = {
    AS(llama_vocab_type, vocab_type), AS(llama_vocab_n_tokens, token_count), AS(llama_vocab_get_text, token_text),
    AS(llama_vocab_get_score, token_score), AS(llama_vocab_get_attr, token_attributes),
    AS(llama_vocab_is_eog, is_last), AS(llama_token_to_piece, to_piece), AS(llama_tokenize, tokenize),
    AS(llama_sampler_init, sampler_init), AS(llama_sampler_init_dist, sampler_init_dist),
    AS(llama_sampler_get_seed, sampler_seed), AS(llama_sampler_free, toy_sampler_free),
    AS(gguf_init_from_file, open_file), AS(gguf_free, close_file), AS(gguf_find_key, find_key),
    AS(gguf_get_kv_type, key_type), AS(gguf_get_val_str, string_value), AS(gguf_get_arr_type, item_type),
    AS(gguf_get_arr_n, item_count), AS(gguf_get_arr_str, item), {NULL, NULL}};
/* clang-format on */

cl_vocab *toy_load(const toy *t, bool always_fallback, cl_error *error) {
    return cl_vocab_load(toy_symbols, (const void *)t, (const char *)t, NULL, always_fallback, error);
}

static cl_bytes source_text(void *t, int32_t token) {
    return cl_string(token_text(t, token));
}

static size_t source_piece(void *t, int32_t token, uint8_t *out) {
    return (size_t)abs(to_piece(t, token, (char *)out, CL_MAX_PIECE, 0, true));
}

static uint16_t source_flags(void *t, int32_t token) {
    int attributes = token_attributes(t, token);
    return (uint16_t)((is_special(t, token) ? CL_SPECIAL : 0) |
                      (attributes & TOY_LSTRIP ? CL_STRIPS_LEFT : 0) |
                      (attributes & TOY_RSTRIP ? CL_STRIPS_RIGHT : 0) | (is_last(t, token) ? CL_ENDS : 0));
}

static float source_score(void *t, int32_t token) {
    return token_score(t, token);
}

static cl_bytes source_merge(void *t, size_t rank) {
    return cl_string(item(t, KEY_MERGES, rank));
}

static int32_t source_tokenize(void *t, cl_bytes text, int32_t *ids, int32_t capacity) {
    return tokenize(t, (const char *)text.data, (int32_t)text.size, ids, capacity, false, true);
}

cl_vocab *toy_load_untested(toy *t, cl_error *error) {
    cl_source source = {t->sentencepiece ? CL_MODEL_SENTENCEPIECE : CL_MODEL_BPE,
                        "toy",
                        "",
                        false,
                        t->token_count,
                        (size_t)t->merge_count,
                        t,
                        source_text,
                        source_piece,
                        source_flags,
                        source_score,
                        source_merge,
                        {t, source_tokenize, NULL}};
    cl_vocab *vocab = cl_tables_new(&source, error);
    const cl_family *family = t->sentencepiece ? &cl_sentencepiece : cl_family_find("gpt-2", NULL);
    if (vocab && cl_native_build(vocab, &source, family, error)) {
        cl_vocab_free(vocab);
        return NULL;
    }
    return vocab;
}

/* ---- Making one up ---- */

void toy_add(toy *t, const char *text, int attributes) {
    if (t->token_count < TOY_TOKENS) {
        (void)snprintf(t->tokens[t->token_count].text, TOY_TEXT, "%s", text);
        t->tokens[t->token_count++].attributes = attributes;
    }
}

static void add_new(toy *t, const char *text, int attributes) {
    if (find(t, text, strlen(text)) == CL_NONE) {
        toy_add(t, text, attributes);
    }
}

toy *toy_random(uint64_t seed) {
    static const char *const specials[] = {"  ", "   ", "\n\n ", "1a1", "a1a", "s'1s", "1 1"};
    toy *t = toy_allocate(sizeof *t);
    uint64_t draw = cl_mix(seed + CL_GOLDEN);
    t->sentencepiece = draw % 3 == 0;
    t->looks_up_words = draw % 3 == 1;
    t->pre_name = "gpt-2";
    for (const char *byte = "as1' \n"; *byte; byte++) {
        const char *spelling = spelling_of(t, *byte);
        toy_add(t, spelling ? spelling : (char[]){*byte, '\0'}, TOY_NORMAL);
    }
    for (size_t i = 0; i < CL_LENGTH(specials); i++) {
        if ((draw = cl_mix(draw + 1)) % 5 == 0) {
            toy_add(t, specials[i],
                    TOY_USER_DEFINED | (i < 3 ? 0 : (int)(draw >> 8) & (TOY_LSTRIP | TOY_RSTRIP)));
        }
    }
    for (int i = 0; i < 40; i++) {
        int32_t left = (int32_t)((draw = cl_mix(draw + 1)) % (uint64_t)t->token_count);
        int32_t right = (int32_t)((draw >> 20) % (uint64_t)CL_MIN(t->token_count, i + 6));
        char text[TOY_TEXT];
        if (is_special(t, left) || is_special(t, right) ||
            snprintf(text, sizeof text, "%.20s%.20s", t->tokens[left].text, t->tokens[right].text) > 9) {
            continue;
        }
        t->scores[t->token_count] = -(float)((draw >> 40) % 8);
        add_new(t, text, TOY_NORMAL);
        /* Any rank, so that merges come out of order. */
        size_t rank = (size_t)(draw >> 50) % (size_t)++t->merge_count;
        memmove(t->merges[t->merge_count - 1], t->merges[rank], TOY_TEXT);
        (void)snprintf(text, sizeof text, "%.20s %.20s", t->tokens[left].text, t->tokens[right].text);
        memcpy(t->merges[rank], text, sizeof text);
    }
    toy_add(t, "<end>", TOY_CONTROL);
    return t;
}
