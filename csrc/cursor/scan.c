/* llama.cpp cuts special tokens out of the text one kind after another, longest first. So a sequence
 * is right exactly when each other occurrence of one overlaps a token that was cut out before it. */
#include "cursor/state.h"

/* Whether `first` is cut out before `second`, which is a different token. */
static bool outranks(const cl_vocab *vocab, int32_t first, int32_t second) {
    size_t first_size = cl_piece(vocab, first).size;
    size_t second_size = cl_piece(vocab, second).size;
    return first_size != second_size ? first_size > second_size
                                     : cl_pair_map_find(&vocab->specials.wins, first, second) != CL_NONE;
}

/* `read` bytes of the current token belong to the occurrence. */
static bool is_covered(const cl_vocab *vocab, const cl_scan *scan, const cl_trie_node *occurrence,
                       int32_t read, int32_t special) {
    if (special != CL_NONE && (occurrence->depth <= read || outranks(vocab, special, occurrence->value))) {
        return true;
    }
    for (size_t i = 0; i < scan->recent_count; i++) {
        cl_recent_special recent = scan->recent[i];
        if (recent.distance + read < occurrence->depth &&
            (recent.token == occurrence->value || outranks(vocab, recent.token, occurrence->value))) {
            return true;
        }
    }
    return false;
}

/* Whitespace that a neighbouring special token would swallow survives only inside a stronger one. */
static bool loses_whitespace(const cl_vocab *vocab, const cl_scan *scan, cl_bytes text, int32_t special) {
    int32_t last = scan->last_special;
    if (last != CL_NONE && cl_has(vocab, last, CL_STRIPS_RIGHT) && cl_is_space(text.data[0]) &&
        (special == CL_NONE || !outranks(vocab, special, last))) {
        return true;
    }
    return special != CL_NONE && cl_has(vocab, special, CL_STRIPS_LEFT) && scan->after_space &&
           (last == CL_NONE || (last != special && !outranks(vocab, last, special)));
}

/* The occurrence would have a byte in it and one still to come, and be no longer than it. */
static bool may_cover(const cl_vocab *vocab, cl_recent_special recent, int32_t depth) {
    return recent.distance < depth && (size_t)recent.distance + 2 <= cl_piece(vocab, recent.token).size;
}

static void remember(const cl_vocab *vocab, cl_scan *scan, int32_t depth, int32_t size, int32_t special) {
    uint8_t kept = 0;
    for (size_t i = 0; i < scan->recent_count; i++) {
        cl_recent_special recent = {scan->recent[i].token, scan->recent[i].distance + size};
        if (may_cover(vocab, recent, depth)) {
            scan->recent[kept++] = recent;
        }
    }
    if (special != CL_NONE && may_cover(vocab, (cl_recent_special){special, 0}, depth)) {
        scan->recent[kept++] = (cl_recent_special){special, 0};
    }
    scan->recent_count = kept;
}

cl_scan_result cl_scan_read(const cl_rules *rules, cl_scan *scan, cl_bytes text, int32_t special) {
    const cl_vocab *vocab = rules->vocab;
    const cl_specials *specials = &vocab->specials;
    if (!text.size) {
        return CL_SCAN_CLEAN;
    }
    if (loses_whitespace(vocab, scan, text, special)) {
        return CL_SCAN_REFUSED;
    }
    cl_scan_result result = CL_SCAN_CLEAN;
    int32_t node = scan->node;
    for (size_t at = 0; at < text.size; at++) {
        node = cl_specials_read(specials, node, text.data[at]);
        for (int32_t match = node ? cl_specials_match(specials, node) : 0; match;
             match = specials->next_match[match]) {
            const cl_trie_node *occurrence = &specials->trie.nodes[match];
            if (!is_covered(vocab, scan, occurrence, (int32_t)at + 1, special)) {
                if (!cl_may_spell(rules, occurrence->value)) {
                    return CL_SCAN_REFUSED;
                }
                result = CL_SCAN_SPELLED;
            }
        }
    }
    remember(vocab, scan, specials->trie.nodes[node].depth, (int32_t)text.size, special);
    scan->node = node;
    scan->last_special = special;
    scan->after_space = cl_is_space(text.data[text.size - 1]);
    return result;
}
