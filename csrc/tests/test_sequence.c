/* The sequence engine, on many made-up vocabularies, models and requests. */
#include "driving.h"
#include "sequence/costs.h"
#include "sequence/layout.h"

static void test_bad_arguments_are_named(cl_vocab *vocab) {
    cl_sequence_params params = cl_sequence_defaults();
    cl_error error;
    EXPECT(!cl_sequence_new(vocab, (int32_t[]){0}, 0, &params, &error) && strstr(error.message, "prompt"));
    params.banned = (int32_t[]){TOY_TOKENS};
    params.banned_count = 1;
    EXPECT(!cl_sequence_new(vocab, (int32_t[]){0}, 1, &params, &error) && strstr(error.message, "banned"));
    params = cl_sequence_defaults();
    params.costs.passes[3] = NAN;
    EXPECT(!cl_sequence_new(vocab, (int32_t[]){0}, 1, &params, &error) && strstr(error.message, "costs"));
}

static size_t planned_length(const cl_costs *costs, double chance, size_t sharers) {
    cl_bet bets[CL_MAX_GUESSES];
    for (size_t at = 0; at < CL_MAX_GUESSES; at++) {
        bets[at] = (cl_bet){chance, 0, true};
    }
    return cl_plan_pass(costs, &(cl_offer){bets, CL_MAX_GUESSES, 0, 1, sharers}).length;
}

static void test_guesses_go_as_far_as_they_pay(void) {
    cl_costs costs = cl_costs_linear(0.3F);
    EXPECT(planned_length(&costs, 0.25, 1) == 0);
    /* With a chance p, k guesses serve (1 - p^(k+1)) / (1 - p) draws for 1 + 0.3 k. That is best at these. */
    EXPECT(planned_length(&costs, 0.5, 1) == 1);
    EXPECT(planned_length(&costs, 0.8, 1) == 3);
    EXPECT(planned_length(&costs, 0.7, 8) == 0);
    EXPECT(planned_length(&costs, 1, 1) == CL_MAX_GUESSES);
    costs.attention = 0.001F;
    cl_costs far_on = cl_costs_after(&costs, 1000);
    EXPECT(planned_length(&far_on, 0.5, 1) == 0);
    costs.passes[1] = costs.passes[2] = costs.passes[3] = 2.5F;
    EXPECT(planned_length(&costs, 0.5, 1) == 0);
    EXPECT(cl_padded_size(&costs, 4) == 5 && cl_padded_size(&costs, 2) == 2);
}

static void test_drafts_and_predictions_save_passes(const toy *t, cl_vocab *vocab) {
    size_t plain = 0;
    size_t drafted = 0;
    size_t predicted = 0;
    for (uint32_t seed = 0; seed < 10; seed++) {
        request e = {cl_sequence_defaults(), {t->token_count - 1}, 1, seed, NULL, CL_NONE,
                     .never_ends = true};
        e.params.mode = CL_MODE_SAMPLE;
        e.params.sampling.seed = seed;
        e.params.max_tokens = 40;
        outcome alone = run_request(t, vocab, &e);
        plain += alone.passes;
        e.drafts = true;
        drafted += run_request(t, vocab, &e).passes;
        e.drafts = false;
        e.params.prediction = alone.ids + 1;
        e.params.prediction_count = alone.count - 1;
        predicted += run_request(t, vocab, &e).passes;
    }
    EXPECT(2 * drafted < plain && 4 * predicted < plain);
}

static void test_forcing_and_guessing_save_passes(const toy *t, cl_vocab *vocab) {
    size_t passes[3] = {0};
    for (uint64_t seed = 0; seed < 3 * 20; seed++) {
        request e = {cl_sequence_defaults(), {t->token_count - 1}, 1, seed / 3, "1'a*1'a*1's*1", CL_NONE,
                     .cut_after = 0};
        e.params.sampling.seed = 1;
        e.params.max_tokens = 40;
        e.params.forces = seed % 3 > 0;
        e.params.guesses = seed % 3 > 1;
        passes[seed % 3] += run_request(t, vocab, &e).passes;
    }
    EXPECT(passes[0] > passes[1] && passes[1] > passes[2]);
}

static void test_a_grammars_failure_is_passed_on(const toy *t, cl_vocab *vocab) {
    request e = {cl_sequence_defaults(), {t->token_count - 1}, 1, 0, "1'*'1", CL_NONE, .over_bytes = true};
    e.params.sampling.seed = 1;
    e.params.max_tokens = 40;
    cl_status status;
    do {
        e.failing_call++;
        status = run_request(t, vocab, &e).status;
    } while (status == CL_BAD_FILE);
    EXPECT(status == CL_OK && e.failing_call > 6);
}

static int32_t guess_after(const cl_layout *layout, const char *text, const char *permitted) {
    cl_place_in_json place = {0};
    bool next[256] = {0};
    for (; *permitted; permitted++) {
        next[(uint8_t)*permitted] = true;
    }
    cl_layout_read(&place, cl_string(text), NULL);
    return cl_layout_guess(layout, &place, next);
}

static void test_a_layout_is_learnt_for_each_depth(void) {
    cl_layout layout = {0};
    EXPECT(guess_after(&layout, "{\"a\":1,", " \n\"") == ' ');
    cl_layout_read(&(cl_place_in_json){0}, cl_string("A \"{b. {\n\t\"\\\"[\": [1,2],\n\t\"b\": 3\n}"),
                   &layout);
    EXPECT(guess_after(&layout, "{\"a\":1,", " \n\t\"") == '\n');
    EXPECT(guess_after(&layout, "{\"a\":1,\n", " \n\t\"") == '\t');
    EXPECT(guess_after(&layout, "{\"a\":1,\n\t", " \n\t\"") == '"');
    EXPECT(guess_after(&layout, "{\"a\":[1,", " \n\t\"") == '"');
    EXPECT(guess_after(&layout, "{\"a\":1", " \n,}") == CL_NONE);
    EXPECT(guess_after(&layout, "{\"a,", " \n\"") == CL_NONE);
}

/* Few random requests are observed, still canonical, and stopped inside a character. */
static uint32_t observe_briefly(const toy *t, cl_vocab *vocab) {
    uint32_t kinds = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        request e = random_request(t, vocab, seed);
        e.params.mode = CL_MODE_OBSERVE;
        e.params.max_tokens = 2;
        kinds |= check_request(t, vocab, e).kinds;
    }
    return kinds;
}

int main(int count, char **arguments) {
    uint64_t vocabularies = count > 1 ? strtoull(arguments[1], NULL, 10) : 16;
    uint32_t kinds = 0;
    test_a_layout_is_learnt_for_each_depth();
    test_guesses_go_as_far_as_they_pay();
    for (uint64_t seed = 0; seed < vocabularies; seed++) {
        toy *t = toy_random(seed);
        bool fallback = seed % 16 == 7;
        cl_vocab *vocab = toy_load(t, fallback, NULL);
        for (uint64_t i = 0; i < (fallback ? 3 : 60); i++) {
            kinds |= check_request(t, vocab, random_request(t, vocab, seed << 16 | i)).kinds;
        }
        kinds |= fallback ? 0 : observe_briefly(t, vocab);
        if (seed == 2) {
            test_bad_arguments_are_named(vocab);
            test_a_grammars_failure_is_passed_on(t, vocab);
            test_forcing_and_guessing_save_passes(t, vocab);
            test_drafts_and_predictions_save_passes(t, vocab);
        }
        cl_vocab_free(vocab);
        free(t);
    }
    for (cl_event_kind kind = CL_EVENT_REJECTED; kind <= CL_EVENT_CUT_SHORT; kind++) {
        EXPECT(kinds >> kind & 1 || kind == CL_EVENT_UNVERIFIED || kind == CL_EVENT_NOT_TEXT);
    }
    return 0;
}
