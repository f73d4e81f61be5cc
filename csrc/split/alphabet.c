#include "split/alphabet.h"

#include "split/pattern.h"
#include "split/unicode.h"

/* The sets that hold `first`. Lowers `end` to where the answer could next change. */
static uint64_t sets_holding(const cl_interner *sets, uint32_t first, uint32_t category, uint32_t *end) {
    uint64_t found = 0;
    for (int32_t id = 0; id < sets->count; id++) {
        cl_bytes stored = cl_interned(sets, id);
        cl_character_set set;
        memcpy(&set, stored.data, stored.size);
        found |= (uint64_t)cl_set_contains(&set, first, category) << id;
        for (uint32_t i = 0; i < set.range_count; i++) {
            uint32_t edge = set.ranges[i][0] > first ? set.ranges[i][0] : set.ranges[i][1] + 1;
            if (edge > first) {
                *end = CL_MIN(*end, edge);
            }
        }
    }
    return found;
}

static bool assign(cl_alphabet *alphabet, uint32_t first, uint32_t end, uint64_t sets) {
    int32_t class = 0;
    while (class < alphabet->class_count && alphabet->sets_of[class] != sets) {
        class += 1;
    }
    if (class == CL_MAX_CLASSES) {
        return false;
    }
    if (class == alphabet->class_count) {
        alphabet->sets_of[class] = sets;
        alphabet->example[alphabet->class_count++] = first;
    }
    memset(alphabet->class_of + first, class, end - first);
    for (uint32_t block = first >> 6; block <= (end - 1) >> 6; block++) {
        alphabet->classes_in_64[block] |= (uint64_t)1 << class;
        alphabet->classes_in_4096[block >> 6] |= (uint64_t)1 << class;
    }
    return true;
}

cl_status cl_alphabet_build(cl_alphabet *alphabet, const cl_interner *sets, cl_error *error) {
    bool fits = sets->count <= 64;
    for (size_t run = 0; run < cl_unicode_run_count && fits; run++) {
        uint32_t run_end = run + 1 < cl_unicode_run_count ? cl_run_start(run + 1) : CL_CODE_POINTS;
        for (uint32_t first = cl_run_start(run); first < run_end && fits;) {
            uint32_t end = run_end;
            uint64_t holding = sets_holding(sets, first, cl_run_category(run), &end);
            fits = assign(alphabet, first, end, holding);
            first = end;
        }
    }
    return fits ? CL_OK
                : cl_fail(error, CL_UNSUPPORTED, "the split patterns have too many character classes");
}

uint64_t cl_alphabet_outlook(const cl_alphabet *alphabet, cl_utf8 unfinished) {
    uint32_t first;
    uint32_t last;
    cl_utf8_range(unfinished, &first, &last);
    if (unfinished.missing == 1) {
        return alphabet->classes_in_64[first >> 6];
    }
    uint64_t classes = 0;
    for (uint32_t block = first >> 12; block <= last >> 12; block++) {
        classes |= alphabet->classes_in_4096[block];
    }
    return classes;
}
