/* All allowed tokens at once.
 *
 * What a splitter state allows after a cut, and after a join if the merges agree, is a row of bits
 * that is computed once and kept. A mask is a few rows, less the previous token's conflicts, with
 * the few tokens that depend on anything else checked one by one. */
#include "base/bits.h"
#include "cursor/state.h"

static bool allows_at_gap(const cl_rules *rules, int32_t split, int gap, int32_t token) {
    const cl_vocab *vocab = rules->vocab;
    const cl_native *native = vocab->native;
    const cl_automaton *automaton = &native->splitter.automaton;
    const cl_token *info = &vocab->tokens[token];
    int32_t after =
        cl_after_shape(native, gap == CL_CUT ? cl_after_cut(automaton, split) : split, info->shape);
    if (after == CL_DEAD || !(info->flags & (CL_MERGED | CL_WHOLE_WORD))) {
        return false;
    }
    if (info->flags & CL_PLAIN && cl_accepts(automaton, after)) {
        return true;
    }
    cl_state state;
    cl_state_open(vocab, &state, split);
    return cl_scan_read(rules, &state.scan, cl_piece(vocab, token), CL_NONE) != CL_SCAN_REFUSED &&
           cl_native_step(vocab, &state, token, gap) && cl_state_acceptable(rules, &state);
}

static void add_allowed(const cl_rules *rules, int32_t split, int gap, uint64_t *bits) {
    for (int32_t token = 0; token < rules->vocab->size; token++) {
        bits[token >> 6] |= (uint64_t)allows_at_gap(rules, split, gap, token) << (token & 63);
    }
}

/* NULL once the pool is spent. Threads may race to fill a row, and either copy will do. */
static const uint64_t *row_for(const cl_rules *rules, int32_t split, int gap) {
    cl_native *native = rules->vocab->native;
    int32_t key = gap == CL_CUT ? cl_after_cut(&native->splitter.automaton, split) : split;
    int32_t kind = ((int32_t)rules->spelling * 2 + rules->strict) * 2 + (gap == CL_CUT);
    _Atomic(uint64_t *) *slot = &native->rows[key * CL_ROW_KINDS + kind];
    uint64_t *row = atomic_load(slot);
    if (row || atomic_load(&native->rows_taken) >= CL_POOL_ROWS) {
        return row;
    }
    size_t taken = atomic_fetch_add(&native->rows_taken, 1);
    if (taken < CL_POOL_ROWS) {
        row = native->row_pool + taken * cl_bit_words(rules->vocab->size);
        add_allowed(rules, split, gap, row);
        atomic_store(slot, row);
    }
    return row;
}

static void add_bits(uint64_t *restrict bits, const uint64_t *restrict more, size_t words) {
    for (size_t i = 0; i < words; i++) {
        bits[i] |= more[i];
    }
}

static void add_rows(const cl_rules *rules, const cl_native_state *state, int gap, uint64_t *allowed) {
    for (int32_t i = 0; i < state->count; i++) {
        cl_reading reading = state->readings[i];
        if (gap == CL_CUT ? cl_reading_cut(rules->vocab->native, reading) != CL_DEAD
                          : reading.word != CL_SEALED) {
            const uint64_t *row = row_for(rules, reading.split, gap);
            if (row) {
                add_bits(allowed, row, cl_bit_words(rules->vocab->size));
            } else {
                add_allowed(rules, reading.split, gap, allowed);
            }
        }
    }
}

static void check_each(const cl_rules *rules, const cl_state *state, cl_span tokens, uint64_t *allowed) {
    for (const int32_t *token = tokens.begin; token < tokens.end; token++) {
        cl_bit_put(allowed, *token, cl_state_allows(rules, state, *token));
    }
}

/* Tokens that go on spelling a looked-up word. */
static void check_words(const cl_rules *rules, const cl_state *state, uint64_t *allowed) {
    const cl_trie_node *nodes = rules->vocab->native->words.nodes;
    for (int32_t i = 0; i < state->native.count; i++) {
        int32_t word = state->native.readings[i].word;
        for (int32_t child = word > 0 ? nodes[word].first_child : 0; child;
             child = nodes[child].next_sibling) {
            if (cl_is_token(rules->vocab, nodes[child].label)) {
                check_each(rules, state, (cl_span){&nodes[child].label, &nodes[child].label + 1}, allowed);
            }
        }
    }
}

/* Tokens that go on spelling a special one. A match that fails at their second byte leaves no trace. */
static void check_specials(const cl_rules *rules, const cl_state *state, uint64_t *allowed) {
    const cl_vocab *vocab = rules->vocab;
    const cl_trie_node *nodes = vocab->specials.trie.nodes;
    bool whole_group_done[256] = {false};
    for (int32_t node = state->scan.node; node; node = vocab->specials.shorter[node]) {
        for (int32_t child = nodes[node].first_child; child; child = nodes[child].next_sibling) {
            int32_t first = nodes[child].label;
            if (whole_group_done[first]) {
                continue;
            }
            if (nodes[child].value != CL_NONE) {
                check_each(rules, state, cl_tokens_starting(vocab, first, first), allowed);
                whole_group_done[first] = true;
                continue;
            }
            check_each(rules, state, cl_group(&vocab->pieces.by_prefix, first << 8), allowed);
            for (int32_t next = nodes[child].first_child; next; next = nodes[next].next_sibling) {
                check_each(rules, state, cl_group(&vocab->pieces.by_prefix, first << 8 | nodes[next].label),
                           allowed);
            }
        }
    }
}

cl_status cl_state_mask(const cl_rules *rules, const cl_state *state, uint64_t *allowed) {
    const cl_vocab *vocab = rules->vocab;
    size_t words = cl_bit_words(vocab->size);
    memset(allowed, 0, words * sizeof *allowed);
    if (!vocab->native || !cl_state_is_calm(vocab, state)) {
        bool inside = state->character.missing;
        check_each(rules, state, cl_tokens_starting(vocab, inside ? 0x80 : 0, inside ? 0xBF : 0xFF), allowed);
        return cl_vocab_status(vocab);
    }
    add_rows(rules, &state->native, CL_JOIN, allowed);
    cl_clear_conflicts(&vocab->native->merges, state->native.previous, allowed);
    add_rows(rules, &state->native, CL_CUT, allowed);
    if (cl_state_can_end(vocab, state)) {
        add_bits(allowed, vocab->specials.valid, words);
    }
    check_each(rules, state, cl_group(&vocab->native->unusual, 0), allowed);
    check_words(rules, state, allowed);
    check_specials(rules, state, allowed);
    return CL_OK;
}
