/* Whether a state that cannot end has a way on. The splitter's having one is not enough, since the
 * merges may forbid every token that would take it, so search for real tokens and keep the verdict. */
#include "cursor/state.h"

#define MAX_DEPTH 7
#define MAX_STEPS (1 << 20) /* past this the answer is no, which is the safe side */

typedef struct {
    const cl_rules *rules;
    int32_t steps_left;
} search;

static bool finds_end(search *s, const cl_state *state, int depth);

static bool ends_after(search *s, const cl_state *state, int32_t token, int depth) {
    cl_state next = *state;
    return s->steps_left-- > 0 && cl_state_step(s->rules, &next, token) &&
           (cl_state_can_end(s->rules->vocab, &next) || (depth > 1 && finds_end(s, &next, depth - 1)));
}

static bool character_has_a_future(const cl_native *native, const cl_state *state) {
    uint64_t classes = cl_alphabet_outlook(native->splitter.alphabet, state->character);
    for (int32_t class = 0; class < native->splitter.alphabet->class_count; class += 1) {
        for (int32_t i = 0; classes >> class & 1 && i < state->native.count; i++) {
            if (cl_after_class(&native->splitter.automaton, state->native.readings[i].split, class) !=
                CL_DEAD) {
                return true;
            }
        }
    }
    return false;
}

static bool completes_character(search *s, const cl_state *state, int depth) {
    const cl_vocab *vocab = s->rules->vocab;
    if (!vocab->native->merges_characters && !character_has_a_future(vocab->native, state)) {
        return false;
    }
    cl_span tokens = cl_tokens_starting(vocab, 0x80, 0xBF);
    for (int opens_another = 0; opens_another < 2; opens_another++) {
        for (const int32_t *token = tokens.begin; token < tokens.end && s->steps_left > 0; token++) {
            const cl_token *info = &vocab->tokens[*token];
            if (info->head <= state->character.missing && (info->tail > 0) == opens_another &&
                ends_after(s, state, *token, depth)) {
                return true;
            }
        }
    }
    return false;
}

/* In order of promise: after a cut the merges have no say. */
typedef enum { ENDS_AFTER_CUT, ENDS_AFTER_JOIN, GOES_ON, HOPELESS } prospect;

static prospect prospect_of(const cl_native *native, const cl_native_state *state, int32_t shape) {
    const cl_automaton *automaton = &native->splitter.automaton;
    prospect best = HOPELESS;
    for (int32_t i = 0; i < state->count; i++) {
        cl_reading reading = state->readings[i];
        int32_t cut = cl_after_shape(native, cl_reading_cut(native, reading), shape);
        int32_t joined = reading.word == CL_SEALED ? CL_DEAD : cl_after_shape(native, reading.split, shape);
        prospect found = cl_accepts(automaton, cut)            ? ENDS_AFTER_CUT
                         : cl_accepts(automaton, joined)       ? ENDS_AFTER_JOIN
                         : cut != CL_DEAD || joined != CL_DEAD ? GOES_ON
                                                               : HOPELESS;
        best = CL_MIN(best, found);
    }
    return best;
}

static bool finds_end(search *s, const cl_state *state, int depth) {
    if (state->character.missing) {
        return completes_character(s, state, depth);
    }
    const cl_native *native = s->rules->vocab->native;
    for (prospect round = ENDS_AFTER_CUT; round < HOPELESS; round++) {
        for (int32_t shape = 0; shape < native->shapes.count && s->steps_left-- > 0; shape++) {
            prospect found = prospect_of(native, &state->native, shape);
            if (round == GOES_ON ? found == HOPELESS : found != round) {
                continue;
            }
            cl_span tokens = cl_group(&native->by_shape, shape);
            for (const int32_t *token = tokens.begin; token < tokens.end && s->steps_left > 0; token++) {
                if (ends_after(s, state, *token, round == GOES_ON ? depth : 1)) {
                    return true;
                }
            }
        }
    }
    return false;
}

static uint64_t fold(uint64_t hash, int32_t high, int32_t low) {
    return cl_mix(hash + ((uint64_t)(uint32_t)high << 32 | (uint32_t)low)) + CL_GOLDEN;
}

/* Of everything that the search depends on, for a state with one reading. */
static uint64_t fingerprint(const cl_rules *rules, const cl_state *state) {
    const cl_scan *scan = &state->scan;
    cl_utf8 character = state->character.missing ? state->character : (cl_utf8){0};
    int32_t small =
        character.missing | character.length << 2 | state->hollow << 5 | (int)rules->spelling << 6;
    uint64_t hash = fold(0, state->native.readings[0].split, state->native.readings[0].word);
    hash = fold(hash, state->native.previous, (int32_t)character.value << 8 | small);
    hash = fold(hash, scan->node, scan->last_special);
    for (size_t i = 0; i < scan->recent_count; i++) {
        hash = fold(hash, scan->recent[i].token, scan->recent[i].distance);
    }
    return hash;
}

/* A reading at a time, so that an answer does not depend on the company it was found in. */
bool cl_native_viable(const cl_rules *rules, const cl_state *state) {
    cl_state single = *state;
    single.native.count = 1;
    for (int32_t i = 0; i < state->native.count; i++) {
        single.native.readings[0] = state->native.readings[i];
        uint64_t key = fingerprint(rules, &single) | 3;
        _Atomic(uint64_t) *slot = &rules->vocab->native->verdicts[(key >> 32) % CL_VERDICT_SLOTS];
        uint64_t verdict = atomic_load_explicit(slot, memory_order_relaxed);
        if ((verdict | 1) != key) {
            search s = {rules, MAX_STEPS};
            verdict = key - !finds_end(&s, &single, MAX_DEPTH);
            atomic_store_explicit(slot, verdict, memory_order_relaxed);
        }
        if (verdict & 1) {
            return true;
        }
    }
    return false;
}
