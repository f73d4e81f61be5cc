/* The automaton that finds special tokens in text. */
#include "base/bits.h"
#include "vocab/tables.h"

static void classify(cl_vocab *vocab, int32_t token) {
    cl_bytes piece = cl_piece(vocab, token);
    size_t spaces = 0;
    while (spaces < piece.size && cl_is_space(piece.data[spaces])) {
        spaces++;
    }
    /* llama.cpp relabels some turn markers, such as gpt-oss's <|start|>, as user-defined. */
    if (cl_has(vocab, token, CL_HIDDEN | CL_ENDS) || cl_starts_with(piece, cl_string("<|"))) {
        vocab->tokens[token].flags |= CL_CONTROL;
    } else if (spaces == piece.size) {
        vocab->tokens[token].flags |= CL_BLANK;
    }
    cl_utf8 reader = {0};
    cl_bit_put(vocab->specials.valid, token,
               piece.size && cl_utf8_read_all(&reader, piece) && !reader.missing);
}

static cl_status insert(cl_vocab *vocab, int32_t token, cl_error *error) {
    cl_trie *trie = &vocab->specials.trie;
    cl_bytes piece = cl_piece(vocab, token);
    int32_t node = 0;
    for (size_t at = 0; at < piece.size; at++) {
        cl_status status = cl_trie_descend(trie, &node, piece.data[at], error);
        if (status) {
            return status;
        }
    }
    if (node) {
        trie->nodes[node].value = token;
    }
    return CL_OK;
}

static bool link_suffixes(cl_specials *specials) {
    const cl_trie *trie = &specials->trie;
    specials->shorter = cl_allocate(trie->count, sizeof(int32_t));
    specials->next_match = cl_allocate(trie->count, sizeof(int32_t));
    int32_t *queue = cl_allocate(trie->count, sizeof(int32_t));
    bool ok = specials->shorter && specials->next_match && queue;
    for (size_t done = 0, queued = 1; ok && done < queued; done++) {
        int32_t node = queue[done];
        for (int32_t child = trie->nodes[node].first_child; child; child = trie->nodes[child].next_sibling) {
            uint8_t byte = (uint8_t)trie->nodes[child].label;
            if (node) {
                specials->shorter[child] = cl_specials_read(specials, specials->shorter[node], byte);
                specials->next_match[child] = cl_specials_match(specials, specials->shorter[child]);
            } else {
                specials->from_root[byte] = child;
            }
            queue[queued++] = child;
        }
    }
    free(queue);
    return ok;
}

/* llama.cpp cuts out longer tokens first, but orders equally long ones by an unstable sort. Ask it. */
static bool settle_tie(cl_vocab *vocab, int32_t first, int32_t second, size_t overlap) {
    cl_pair_map *wins = &vocab->specials.wins;
    if (first == second || cl_pair_map_find(wins, first, second) != CL_NONE ||
        cl_pair_map_find(wins, second, first) != CL_NONE) {
        return true;
    }
    uint8_t text[2 * CL_MAX_PIECE];
    int32_t ids[2 * CL_MAX_PIECE];
    size_t size = cl_piece(vocab, first).size;
    memcpy(text, cl_piece(vocab, first).data, size);
    memcpy(text + size - overlap, cl_piece(vocab, second).data, size);
    int32_t count = cl_encode(vocab, (cl_bytes){text, 2 * size - overlap}, ids, CL_LENGTH(ids));
    if (count > 0 && (ids[0] == first) != (ids[count - 1] == second)) {
        return ids[0] == first ? cl_pair_map_add(wins, first, second, 0)
                               : cl_pair_map_add(wins, second, first, 0);
    }
    return true;
}

/* Settles the ties between `first` and each equally long token below `node`. */
static bool settle_ties(cl_vocab *vocab, int32_t first, int32_t node, size_t overlap) {
    const cl_trie_node *nodes = vocab->specials.trie.nodes;
    if ((size_t)nodes[node].depth == cl_piece(vocab, first).size) {
        return nodes[node].value == CL_NONE || settle_tie(vocab, first, nodes[node].value, overlap);
    }
    bool ok = true;
    for (int32_t child = nodes[node].first_child; ok && child; child = nodes[child].next_sibling) {
        ok = settle_ties(vocab, first, child, overlap);
    }
    return ok;
}

static bool holds_special(const cl_specials *specials, cl_bytes piece) {
    int32_t node = 0;
    for (size_t at = 0; at < piece.size; at++) {
        node = cl_specials_read(specials, node, piece.data[at]);
        if (node && cl_specials_match(specials, node)) {
            return true;
        }
    }
    return false;
}

cl_status cl_specials_build(cl_vocab *vocab, cl_error *error) {
    cl_specials *specials = &vocab->specials;
    specials->valid = cl_allocate(cl_bit_words(vocab->size), sizeof(uint64_t));
    cl_status status = specials->valid ? cl_trie_init(&specials->trie, error) : cl_out_of_memory(error);
    for (int32_t token = 0; !status && token < vocab->size; token++) {
        if (cl_has(vocab, token, CL_SPECIAL)) {
            classify(vocab, token);
            status = insert(vocab, token, error);
        }
    }
    if (status) {
        return status;
    }
    bool ok = link_suffixes(specials);
    for (size_t node = 1; ok && node < specials->trie.count; node++) {
        int32_t token = specials->trie.nodes[node].value;
        for (int32_t suffix = specials->shorter[node]; ok && token != CL_NONE && suffix;
             suffix = specials->shorter[suffix]) {
            ok = settle_ties(vocab, token, suffix, (size_t)specials->trie.nodes[suffix].depth);
        }
    }
    for (int32_t token = 0; ok && token < vocab->size; token++) {
        if (!cl_has(vocab, token, CL_SPECIAL) && holds_special(specials, cl_piece(vocab, token))) {
            vocab->tokens[token].flags |= CL_HOLDS_SPECIAL;
        }
    }
    return ok ? CL_OK : cl_out_of_memory(error);
}
