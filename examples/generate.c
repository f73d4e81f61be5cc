/* Continues a prompt with the sequence engine, which heals the prompt's end and respells split words. Then
 * asks llama.cpp's own tokenizer whether it would have written the same tokens. A smaller model with the same
 * vocabulary may draft for it, which saves passes and leaves the text as it is.
 *
 *     generate MODEL.gguf PROMPT [DRAFT.gguf]
 */
#include <canonical_llama.h>
#include <gguf.h>
#include <llama.h>

#include <stdio.h>
#include <string.h>

enum { CONTEXT = 512, NEW_TOKENS = 32, MAX_PIECE = 1024 };

static void quiet(enum ggml_log_level level, const char *text, void *data) {
    (void)data;
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
    }
}

#ifndef WITHOUT_LLAMA_PROCESS

/* Evaluates the step's context from position `first`, and keeps the logits of its rows. */
static bool decode(struct llama_context *context, const cl_step *step, llama_pos first) {
    struct llama_batch_ext *batch = llama_batch_ext_init(context);
    bool ok = batch;
    for (llama_pos at = first; ok && at < (llama_pos)step->context_count; at++) {
        ok = llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, 0, step->context[at]), &at);
    }
    for (size_t i = 0; ok && i < step->row_count; i++) {
        ok = llama_batch_ext_set_output_logits(batch, (int)step->rows[i] - first, true);
    }
    ok = ok && llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0;
    llama_batch_ext_free(batch);
    return ok;
}

#else

/* The same for an older llama.cpp, which takes the positions from its memory. */
static bool decode(struct llama_context *context, const cl_step *step, llama_pos first) {
    int8_t wanted[CONTEXT] = {0};
    for (size_t i = 0; i < step->row_count; i++) {
        wanted[(int)step->rows[i] - first] = true;
    }
    struct llama_batch batch =
        llama_batch_get_one((llama_token *)step->context + first, (int)step->context_count - first);
    batch.logits = wanted;
    return llama_decode(context, batch) == 0;
}

#endif

/* Returns the position of the batch's first token, or -1. */
static int evaluate(struct llama_context *context, const cl_step *step) {
    int first = (int)step->keep;
    if (!llama_memory_seq_rm(llama_get_memory(context), 0, first, -1)) {
        /* A recurrent model. A real program would go back to a state that it saved at step->floor. */
        llama_memory_clear(llama_get_memory(context), true);
        first = 0;
    }
    return decode(context, step, first) ? first : -1;
}

/* A model's context, and the tokens that it holds. */
typedef struct {
    struct llama_context *context;
    llama_token held[CONTEXT];
    size_t held_count;
    int passes;
} runner;

static runner runner_for(struct llama_model *model) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = CONTEXT;
    params.n_threads = params.n_threads_batch = 2;
    return (runner){.context = model ? llama_init_from_model(model, params) : NULL};
}

static bool generate(runner *model, runner *drafter, cl_sequence *sequence);

/* A draft is a sequence too, so the same loop drives it. */
static bool add_draft(runner *drafter, cl_sequence *sequence) {
    const cl_step *step = cl_sequence_step(sequence);
    size_t held = 0;
    while (held < drafter->held_count && held < step->context_count &&
           drafter->held[held] == step->context[held]) {
        held++;
    }
    cl_sequence *draft = cl_sequence_draft(sequence, held);
    bool ok = !draft || (generate(drafter, NULL, draft) && cl_sequence_take_draft(sequence, draft) == CL_OK);
    cl_sequence_free(draft);
    return ok;
}

/* `drafter` may be NULL. */
static bool generate(runner *model, runner *drafter, cl_sequence *sequence) {
    const cl_step *step = cl_sequence_step(sequence);
    int first = 0;
    while (!step->end) {
        if (step->row_count) {
            if ((drafter && !add_draft(drafter, sequence)) || (first = evaluate(model->context, step)) < 0) {
                return false;
            }
            memcpy(model->held, step->context, step->context_count * sizeof *step->context);
            model->held_count = step->context_count;
            model->passes++;
        }
        if (cl_sequence_read(sequence, llama_get_logits_ith(model->context, (int)step->row - first), NULL)) {
            return false;
        }
    }
    return true;
}

static int count_events(const cl_sequence *sequence, cl_event_kind kind) {
    size_t count;
    const cl_event *events = cl_sequence_events(sequence, &count);
    int found = 0;
    for (size_t i = 0; i < count; i++) {
        found += events[i].kind == kind;
    }
    return found;
}

static bool print_and_check(const struct llama_vocab *vocab, const char *prompt,
                            const cl_sequence *sequence) {
    static char text[CONTEXT * MAX_PIECE];
    const cl_step *step = cl_sequence_step(sequence);
    int size = snprintf(text, sizeof text, "%s", prompt);
    for (size_t i = step->start; i < step->count; i++) {
        char piece[MAX_PIECE];
        int length = llama_token_to_piece(vocab, step->ids[i], piece, MAX_PIECE, 0, true);
        for (int at = i == step->start ? (int)step->skip : 0; at < length;
             at++) { /* the rest is the prompt's */
            text[size++] = piece[at];
        }
    }
    llama_token again[CONTEXT];
    bool same = llama_tokenize(vocab, text, size, again, CONTEXT, true, true) == (int)step->count &&
                memcmp(again, step->ids, step->count * sizeof *again) == 0;
    for (int i = 0; i < size; i++) { /* a model's escape codes must not reach the terminal */
        putchar((unsigned char)text[i] < ' ' && text[i] != '\n' ? '?' : text[i]);
    }
    printf("\n[%zu new tokens, %d healed, %d rewritten, %s]\n", step->count - step->start,
           count_events(sequence, CL_EVENT_HEALED), count_events(sequence, CL_EVENT_REWRITTEN),
           same ? "canonical" : "NOT canonical");
    return same;
}

static bool run(struct llama_model *model, struct llama_model *draft_model, const char *path,
                const char *prompt) {
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    const cl_symbol host[] = {CL_HOST_SYMBOLS};
    cl_error error = {CL_OK, "the prompt is empty or too long, or the model failed"};
    cl_vocab *tables = cl_vocab_new(host, vocab, path, &error);

    llama_token ids[CONTEXT];
    int count = llama_tokenize(vocab, prompt, (int)strlen(prompt), ids, CONTEXT / 2, true, true);
    cl_sequence_params wanted = cl_sequence_defaults();
    wanted.max_tokens = NEW_TOKENS;
    wanted.sampling.temperature = 0;
    cl_sequence *sequence =
        tables && count > 0 ? cl_sequence_new(tables, ids, (size_t)count, &wanted, &error) : NULL;

    runner large = runner_for(model);
    runner small = runner_for(draft_model);
    bool generated = sequence && large.context && generate(&large, small.context ? &small : NULL, sequence);
    if (!generated) {
        fprintf(stderr, "%s\n", error.message);
    }
    bool canonical = generated && print_and_check(vocab, prompt, sequence);
    printf("[%d passes]\n", large.passes);
    llama_free(small.context);
    llama_free(large.context);
    cl_sequence_free(sequence);
    cl_vocab_free(tables);
    return canonical;
}

static int vocabulary_size(const struct llama_model *model) {
    return llama_vocab_n_tokens(llama_model_get_vocab(model));
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fprintf(stderr, "usage: %s MODEL.gguf PROMPT [DRAFT.gguf]\n", argv[0]);
        return 2;
    }
    llama_log_set(quiet, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    struct llama_model *draft =
        argc == 4 ? llama_model_load_from_file(argv[3], llama_model_default_params()) : NULL;
    bool is_loaded = model && (argc == 3 || draft);
    if (is_loaded && draft && vocabulary_size(draft) != vocabulary_size(model)) {
        fputs("the draft has another vocabulary\n", stderr);
        is_loaded = false;
    }
    bool canonical = is_loaded && run(model, draft, argv[1], argv[2]);
    llama_model_free(draft);
    llama_model_free(model);
    llama_backend_free();
    return !canonical;
}
