/* Continues a prompt with canonical sampling in a plain llama.cpp chain, and then asks llama.cpp's
 * own tokenizer whether it would have written the same tokens.
 *
 *     generate MODEL.gguf PROMPT
 */
#include <canonical_llama.h>
#include <gguf.h>
#include <llama.h>

#include <stdio.h>
#include <string.h>

enum { CONTEXT = 512, NEW_TOKENS = 64, MAX_PIECE = 1024 };

static void quiet(enum ggml_log_level level, const char *text, void *data) {
    (void)data;
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

/* Appends to `ids`, and returns the longest canonical length: a limit can fall inside a character. */
static int generate(struct llama_context *context, cl_vocab *tables, llama_token *ids, int count) {
    const struct llama_vocab *vocab = llama_model_get_vocab(llama_get_model(context));
    cl_sampler_params params = cl_sampler_defaults();
    params.temperature = 1;
    struct llama_sampler *canonical = cl_sampler_new(tables, &params, NULL);
    if (!canonical) {
        return -1;
    }
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, canonical); /* bias, penalties and a grammar would go before it */
    for (int i = 0; i < count; i++) {
        llama_sampler_accept(canonical, ids[i]);
    }

    int prompt = count;
    for (int done = 0; count < prompt + NEW_TOKENS; done = count++) {
        if (llama_decode(context, llama_batch_get_one(ids + done, count - done))) {
            break;
        }
        ids[count] = llama_sampler_sample(chain, context, -1);
        if (cl_sampler_status(canonical) != CL_OK || llama_vocab_is_eog(vocab, ids[count])) {
            break;
        }
    }
    llama_sampler_free(chain);
    while (count > prompt && !cl_vocab_is_canonical(tables, ids, (size_t)count)) {
        count--;
    }
    return count;
}

static bool print_and_check(const struct llama_vocab *vocab, const char *prompt, const llama_token *ids,
                            int start, int count) {
    static char text[CONTEXT * MAX_PIECE];
    llama_token again[CONTEXT];
    int size = snprintf(text, sizeof text, "%s", prompt);
    for (int i = start; i < count; i++) {
        size += llama_token_to_piece(vocab, ids[i], text + size, MAX_PIECE, 0, true);
    }
    bool same = llama_tokenize(vocab, text, size, again, CONTEXT, true, true) == count &&
                memcmp(again, ids, (size_t)count * sizeof *ids) == 0;
    for (int i = 0; i < size; i++) { /* a model's escape codes must not reach the terminal */
        putchar((unsigned char)text[i] < ' ' && text[i] != '\n' ? '?' : text[i]);
    }
    printf("\n[%d new tokens, %s]\n", count - start, same ? "canonical" : "NOT canonical");
    return same;
}

static bool run(struct llama_model *model, const char *path, const char *prompt) {
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    const cl_symbol host[] = {CL_HOST_SYMBOLS};
    cl_error error = {CL_OK, "the prompt is empty or too long, or memory ran out"};
    cl_vocab *tables = cl_vocab_new(host, vocab, path, &error);

    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = CONTEXT;
    params.n_threads = params.n_threads_batch = 2;
    struct llama_context *context = llama_init_from_model(model, params);
    llama_token ids[CONTEXT];
    int start = llama_tokenize(vocab, prompt, (int)strlen(prompt), ids, CONTEXT - NEW_TOKENS, true, true);
    int count = tables && context && start > 0 ? generate(context, tables, ids, start) : -1;
    if (count < 0) {
        fprintf(stderr, "%s\n", error.message);
    }
    llama_free(context);
    cl_vocab_free(tables);
    return count >= 0 && print_and_check(vocab, prompt, ids, start, count);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL.gguf PROMPT\n", argv[0]);
        return 2;
    }
    llama_log_set(quiet, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    bool canonical = model && run(model, argv[1], argv[2]);
    llama_model_free(model);
    llama_backend_free();
    return !canonical;
}
