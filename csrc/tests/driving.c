#include "driving.h"

#include "base/bits.h"
#include "sequence/sequence.h"
#include "toy_grammar.h"

/* What the caller of a sequence keeps. */
typedef struct {
    tokens cache, final;
    bool has_row[MOST_IDS];
    size_t floor, passes;
} caller;

static uint64_t pick(uint64_t *seed, uint64_t count) {
    *seed = cl_mix(*seed + CL_GOLDEN);
    return (*seed >> 8) % count;
}

request random_request(const toy *t, const cl_vocab *vocab, uint64_t seed) {
    static const char *const patterns[] = {
        "'as'_*'_'sa1'_*'", "a1_s_1'\n_as as", "'*'", "1'sass'_1_1\n", "\n", "* ", "_a\n\n"};
    request e = {.params = cl_sequence_defaults(), .model = pick(&seed, 1000), .banned = CL_NONE};
    e.params.mode = pick(&seed, 3) ? CL_MODE_REWRITE : (cl_mode)pick(&seed, 4);
    e.params.sampling.seed = (uint32_t)pick(&seed, 1000);
    e.params.sampling.temperature = (float)pick(&seed, 4) / 2;
    e.params.sampling.top_k = pick(&seed, 2) ? 0 : 5;
    e.params.sampling.top_p = pick(&seed, 2) ? 1 : 0.8F;
    e.params.sampling.min_p = pick(&seed, 2) ? 0 : 0.2F;
    e.params.sampling.typical_p = pick(&seed, 8) ? 1 : 0.7F;
    e.params.sampling.flags = pick(&seed, 4) ? 0 : (uint32_t)pick(&seed, 4);
    e.params.max_tokens = 1 + pick(&seed, 40);
    e.params.heals = pick(&seed, 4);
    e.params.measures = !pick(&seed, 8);
    e.pattern = pick(&seed, 3) ? NULL : patterns[pick(&seed, CL_LENGTH(patterns))];
    e.banned = pick(&seed, 4) ? CL_NONE : 6 + (int32_t)pick(&seed, (uint64_t)t->token_count - 7);
    e.cut_after = pick(&seed, 6) ? 0 : 1 + pick(&seed, 12);
    e.streams = pick(&seed, 2);
    e.clones = pick(&seed, 2);
    e.over_bytes = pick(&seed, 2);
    e.never_ends = !pick(&seed, 8);
    e.dictates = !e.pattern && e.banned == CL_NONE && !pick(&seed, 3);
    e.bias_only = !e.dictates && pick(&seed, 2);
    cl_rules rules = cl_rules_from(vocab, 0);
    cl_state state;
    cl_state_start(vocab, &state);
    bool any = !pick(&seed, 8);
    for (size_t wanted = 1 + pick(&seed, CL_LENGTH(e.prompt)), tries = 0; e.prompt_count < wanted; tries++) {
        int32_t token = (int32_t)pick(&seed, (uint64_t)t->token_count);
        if (any || cl_state_push(&rules, &state, token) || tries > 500) {
            e.prompt[e.prompt_count++] = token;
        }
    }
    e.params.max_length = pick(&seed, 6) ? 0 : e.prompt_count + 1 + pick(&seed, 8);
    e.follows_intent = e.over_bytes && pick(&seed, 2);
    e.params.crowded = !pick(&seed, 4);
    e.params.costs = cl_costs_linear((float)pick(&seed, 4) / 10);
    for (size_t size = 2; pick(&seed, 2) && size <= CL_COSTED_TOKENS; size += 1 + pick(&seed, 4)) {
        e.params.costs.passes[size - 1] += 0.5F; /* A longer pass is then cheaper, so this one is padded. */
    }
    return e;
}

static void evaluate(caller *c, const cl_step *step) {
    EXPECT(step->keep <= c->cache.count && step->keep <= step->rows[0] && step->keep + 1 >= c->floor);
    c->cache.count = step->keep;
    EXPECT(starts_with(step->context, step->context_count, &c->cache));
    c->cache = tokens_of(step->context, step->context_count);
    memset(c->has_row, 0, sizeof c->has_row);
    for (size_t i = 0; i < step->row_count; i++) {
        EXPECT(step->rows[i] < step->context_count && (!i || step->rows[i - 1] < step->rows[i]));
        c->has_row[step->rows[i]] = true;
    }
    c->passes++;
}

/* They depend on every token up to the row, so a row that is read after the wrong ones changes the output. */
static void logits_at(const toy *t, const request *e, const caller *c, size_t row, float *logits) {
    EXPECT(c->has_row[row]);
    uint64_t seed = e->model;
    for (size_t at = 0; at <= row; at++) {
        seed = cl_mix(seed + CL_GOLDEN + (uint64_t)c->cache.ids[at]);
    }
    for (int32_t token = 0; token < t->token_count; token++) {
        logits[token] = (float)pick(&seed, 4000) / 1000 + (token < 6 ? 1.5F : 0);
    }
}

static cl_status read_in_parts(cl_sequence *sequence, size_t leading, const float *logits,
                               const float *adjusted) {
    int32_t size = sequence->vocab->size;
    uint64_t known[(TOY_TOKENS + 63) / 64] = {0};
    cl_remainder rest = {known, INFINITY, .wanted_count = 0};
    for (int32_t token = 0; token < size; token++) {
        size_t higher = 0;
        for (int32_t other = 0; other < size; other++) {
            higher += logits[other] > logits[token] || (logits[other] == logits[token] && other > token);
        }
        cl_bit_put(known, token, higher < leading);
        rest.ceiling = higher < leading ? CL_MIN(rest.ceiling, logits[token]) : rest.ceiling;
    }
    for (;; rest.wanted_count = 0) {
        float parts[2][TOY_TOKENS];
        for (int32_t token = 0; token < size; token++) {
            parts[0][token] = cl_bit(known, token) ? logits[token] : -INFINITY;
            parts[1][token] = cl_bit(known, token) && adjusted ? adjusted[token] : -INFINITY;
        }
        cl_status status =
            cl_sequence_read_row(sequence, &(cl_row){parts[0], adjusted ? parts[1] : NULL, &rest});
        if (status || !rest.wanted_count) {
            return status;
        }
        if (rest.wanted_count > CL_MOST_WANTED) {
            return cl_sequence_read(sequence, logits, adjusted);
        }
        for (size_t i = 0; i < rest.wanted_count; i++) {
            EXPECT(!cl_bit(known, rest.wanted[i]));
            cl_bit_put(known, rest.wanted[i], true);
        }
    }
}

/* Its failures, such as a dead end in a grammar, are no concern of the sequence. */
static void drive_draft(const toy *t, const request *e, caller *drafter, cl_sequence *draft) {
    const cl_step *step = cl_sequence_step(draft);
    cl_status status = CL_OK;
    while (!status && !step->end) {
        evaluate(drafter, step);
        float logits[TOY_TOKENS];
        logits_at(t, e, drafter, step->row, logits);
        for (int32_t token = 0; token < t->token_count; token++) {
            logits[token] += e->draft_error * (float)(cl_mix(drafter->passes + (uint64_t)token) % 100) / 100;
        }
        status = cl_sequence_read(draft, logits, NULL);
    }
}

static cl_status add_draft(const toy *t, const request *e, caller *drafter, cl_sequence *sequence) {
    const cl_step *step = cl_sequence_step(sequence);
    size_t held = 0;
    while (held < CL_MIN(drafter->cache.count, step->context_count) &&
           drafter->cache.ids[held] == step->context[held]) {
        held++;
    }
    cl_sequence *draft = cl_sequence_draft(sequence, held);
    if (!draft) {
        return CL_OK;
    }
    drive_draft(t, e, drafter, draft);
    cl_status status = cl_sequence_take_draft(sequence, draft);
    cl_sequence_free(draft);
    return status;
}

static cl_status take_step(const toy *t, const request *e, caller *c, caller *drafter,
                           cl_sequence *sequence) {
    const cl_step *step = cl_sequence_step(sequence);
    cl_status status = e->proposes ? cl_sequence_share(sequence, 1 + c->passes % 5 / 3) : CL_OK;
    if (!status && e->drafts) {
        status = add_draft(t, e, drafter, sequence);
    }
    if (!status && step->row_count && e->proposes) {
        status = cl_sequence_propose(sequence, (int32_t[]){(int32_t)(c->passes % 6), 0, -1}, 3);
    }
    if (step->row_count) {
        evaluate(c, step);
    }
    c->floor = step->floor;
    float logits[TOY_TOKENS];
    float adjusted[TOY_TOKENS];
    logits_at(t, e, c, step->row, logits);
    for (int32_t token = 0; token < t->token_count; token++) {
        adjusted[token] = logits[token] - (token == e->banned ? 100.0F : 0);
    }
    adjusted[t->token_count - 1] -= e->never_ends ? INFINITY : 0;
    bool dictates = e->dictates && step->drawn_count % 2;
    for (int32_t token = 0; dictates && token < t->token_count; token++) {
        adjusted[token] -= token == e->banned || (token + (int32_t)step->drawn_count) % 7 ? INFINITY : 0;
    }
    bool adjusts = e->banned != CL_NONE || e->never_ends || e->dictates;
    if (!status) {
        status = e->leading ? read_in_parts(sequence, e->leading, logits, adjusts ? adjusted : NULL)
                            : cl_sequence_read(sequence, logits, adjusts ? adjusted : NULL);
    }
    EXPECT(status || starts_with(step->ids, step->count, &c->final));
    size_t final =
        e->streams && !status ? cl_sequence_last_ending(sequence, cl_sequence_commit(sequence)) : 0;
    if (final > step->start) {
        c->final = tokens_of(step->ids, final);
    }
    return status;
}

/* Invariant 11, and the limits. */
static void check_result(const toy *t, const cl_vocab *vocab, const request *e, const cl_step *step,
                         bool broke) {
    uint8_t rooms[3][MOST_TEXT];
    cl_bytes prompt = text_of(vocab, e->prompt, e->prompt_count, rooms[0]);
    cl_bytes text = text_of(vocab, step->ids, step->count, rooms[1]);
    EXPECT(step->start <= step->count && step->count - step->start <= e->params.max_tokens);
    EXPECT(!e->params.max_length || step->count <= e->params.max_length);
    EXPECT(broke || step->count == step->start || toy_is_canonical(t, step->ids, step->count));
    for (size_t at = step->start; at < step->count; at++) {
        EXPECT(step->ids[at] != e->banned);
    }
    if (t->sentencepiece && cl_has(vocab, e->prompt[e->prompt_count - 1], CL_SPECIAL)) {
        return; /* its added space is text in some places and not in others */
    }
    EXPECT(t->sentencepiece ||
           cl_starts_with(text_of(vocab, step->drawn, step->drawn_count, rooms[2]), text));
    EXPECT(!e->pattern ||
           toy_grammar_fits(e->pattern, cl_slice(text, prompt.size, text.size), step->end == CL_END_TOKEN));
}

outcome run_request(const toy *t, cl_vocab *vocab, const request *e) {
    cl_sequence_params params = e->params;
    struct llama_sampler *grammar = e->pattern && !e->over_bytes ? toy_grammar_new(vocab, e->pattern) : NULL;
    params.grammar = grammar;
    params.grammar_text = "";
    params.banned = &e->banned;
    params.banned_count = e->banned != CL_NONE;
    cl_error error;
    toy_place place = {e->pattern ? e->pattern : "", .failing_call = e->failing_call};
    cl_grammar bytes = toy_byte_grammar(&place);
    bytes.follows_intent = e->follows_intent;
    cl_sequence *sequence =
        e->pattern && e->over_bytes
            ? cl_sequence_new_with_grammar(vocab, e->prompt, e->prompt_count, &params, &bytes, &error)
            : cl_sequence_new(vocab, e->prompt, e->prompt_count, &params, &error);
    toy_sampler_free(grammar);
    outcome result = {.status = sequence ? CL_OK : error.status};
    caller c = {0};
    caller drafter = {0};
    history seen = {.prompt = tokens_of(e->prompt, e->prompt_count),
                    .pattern = e->over_bytes ? e->pattern : NULL};
    if (sequence) {
        expect_invariants(sequence, &seen);
    }
    if (sequence && e->bias_only) {
        cl_sequence_promise_bias_only(sequence);
    }
    for (size_t reads = 1; !result.status && !cl_sequence_step(sequence)->end; reads++) {
        EXPECT(reads < 2 * MOST_IDS);
        result.status = take_step(t, e, &c, &drafter, sequence);
        if (!result.status && reads == e->cut_after) {
            expect_invariants(sequence, &seen);
            result.status = cl_sequence_cut(sequence, SIZE_MAX, false);
        }
        if (!result.status && e->clones && reads % 3 == 1) {
            cl_sequence *original = sequence;
            sequence = cl_sequence_clone(original);
            cl_sequence_free(original);
            result.status = sequence ? CL_OK : CL_OUT_OF_MEMORY;
        }
        if (!result.status) {
            expect_invariants(sequence, &seen);
        }
    }
    if (!result.status) {
        const cl_step *step = cl_sequence_step(sequence);
        size_t count;
        const cl_event *events = cl_sequence_events(sequence, &count);
        bool broke = false;
        for (size_t i = 0; i < count; i++) {
            broke |= events[i].breaks || events[i].kind == CL_EVENT_NONCANONICAL_PROMPT;
            result.events = cl_mix(result.events + events[i].index * 32 + events[i].kind);
            result.kinds |= 1U << events[i].kind;
        }
        check_result(t, vocab, e, step, broke);
        EXPECT(starts_with(step->ids, step->count, &c.final));
        memcpy(result.ids, step->ids, step->count * sizeof *step->ids);
        result.count = step->count;
        result.passes = c.passes;
    }
    cl_sequence_free(sequence);
    return result;
}

/* Invariant 12. */
outcome check_request(const toy *t, cl_vocab *vocab, request e) {
    outcome first = run_request(t, vocab, &e);
    EXPECT(!first.status || (first.status == CL_NOT_ALLOWED && e.params.mode == CL_MODE_MASK));
    e.params.guesses = e.model % 3 == 0;
    e.params.prediction = first.ids + e.prompt_count;
    e.params.prediction_count = first.count - CL_MIN(first.count, e.prompt_count);
    e.drafts = true;
    e.draft_error = (float)(e.model % 4);
    e.proposes = e.model % 5 < 2;
    e.clones = !e.clones;
    e.streams = !e.streams;
    e.leading = e.dictates || e.model % 2 ? 0 : 1 + e.model % 24;
    e.over_bytes = e.follows_intent || !e.over_bytes;
    outcome second = run_request(t, vocab, &e);
    EXPECT(first.status == second.status && first.count == second.count &&
           (first.events == second.events || e.leading));
    EXPECT(memcmp(first.ids, second.ids, sizeof first.ids) == 0);
    return first;
}
