#include "sequence/layout.h"

#define DEPTHS CL_LENGTH(((cl_layout *)NULL)->gaps[0][0])

/* A gap belongs to the mark before it if that is one of the first, or else to the mark after it. */
static const char leading[] = "{[,:", trailing[] = "}],:";

static int32_t index_in(const char *marks, uint8_t byte) {
    const char *found = byte ? strchr(marks, byte) : NULL;
    return found ? (int32_t)(found - marks) : CL_NONE;
}

/* Of the gap between a place's mark and the byte `after`. CL_NONE if there is none to remember. */
static int32_t kind_of_gap(const cl_place_in_json *place, uint8_t after) {
    int32_t first = index_in(leading, place->mark);
    int32_t second = index_in(trailing, after);
    if (place->is_quoted || !place->depth || (first == CL_NONE) == (second == CL_NONE)) {
        return CL_NONE;
    }
    return first == CL_NONE ? (int32_t)strlen(leading) + second : first;
}

static void read_blank(cl_gap *gap, uint8_t byte) {
    gap->breaks = (uint8_t)(gap->breaks + (byte == '\n'));
    gap->width = byte == '\n' ? 0 : gap->width + 1;
    gap->blank = byte;
}

static void read_mark(cl_place_in_json *place, uint8_t byte, cl_layout *learnt) {
    int32_t kind = kind_of_gap(place, byte);
    if (learnt && kind != CL_NONE) {
        place->gap.is_known = true;
        memcpy(learnt->gaps[place->is_one_line][kind][place->depth % DEPTHS], &place->gap, sizeof place->gap);
    }
    if (place->depth == 1 && (place->mark == '{' || place->mark == '[')) {
        place->first = place->gap;
    }
    place->gap = (cl_gap){0};
    place->mark = byte;
    place->is_quoted = byte == '"' && place->depth;
    if (byte == '{' || byte == '[') {
        if (learnt && !place->depth) { /* a bit for each of the last replies */
            learnt->one_line_lately = (uint8_t)(learnt->one_line_lately << 1 | place->is_one_line);
        }
        place->depth++;
    } else if (byte == '}' || byte == ']') {
        place->depth -= place->depth > 0;
    } else if (index_in("\",:+-.0123456789Eeaflnrstu", byte) == CL_NONE) { /* it was not JSON after all */
        place->depth = 0;
    }
}

void cl_layout_read(cl_place_in_json *place, cl_bytes text, cl_layout *learnt) {
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = text.data[at];
        if (place->is_quoted && byte != '\n') {
            place->is_quoted = byte != '"' || place->is_escaped;
            place->is_escaped = byte == '\\' && !place->is_escaped;
        } else if (cl_is_space(byte)) {
            place->is_quoted = false;
            read_blank(&place->gap, byte);
        } else {
            read_mark(place, byte, learnt);
        }
    }
}

bool cl_layout_permits(const cl_place_in_json *place, cl_bytes text) {
    cl_place_in_json after = *place;
    for (size_t at = 0; place->is_one_line && at < text.size; at++) {
        cl_layout_read(&after, cl_slice(text, at, at + 1), NULL);
        if (after.depth && after.gap.blank && (after.gap.blank != ' ' || after.gap.width > 1)) {
            return false;
        }
    }
    return true;
}

/* Until it has been seen, a gap is as Python writes it. */
static cl_gap usual_gap(const cl_layout *layout, const cl_place_in_json *place, int32_t kind) {
    cl_gap gap = {0};
    if (kind != CL_NONE) {
        memcpy(&gap, layout->gaps[place->is_one_line][kind][place->depth % DEPTHS], sizeof gap);
    }
    return gap.is_known ? gap : (cl_gap){.blank = ' ', .width = place->mark == ',' || place->mark == ':'};
}

/* Apart from whitespace. 0 if there are several. */
static uint8_t only_mark(const bool *next) {
    uint8_t mark = 0;
    for (int32_t byte = 1; byte <= UINT8_MAX; byte++) {
        if (next[byte] && !cl_is_space((uint8_t)byte)) {
            if (mark) {
                return 0;
            }
            mark = (uint8_t)byte;
        }
    }
    return mark;
}

int32_t cl_layout_guess(const cl_layout *layout, const cl_place_in_json *place, const bool *next) {
    uint8_t mark = only_mark(next);
    if (place->is_quoted || !place->depth || (!mark && index_in(leading, place->mark) == CL_NONE)) {
        return CL_NONE;
    }
    cl_gap usual = usual_gap(layout, place, kind_of_gap(place, mark));
    if (place->gap.breaks < usual.breaks && next['\n']) {
        return '\n';
    }
    if (place->gap.breaks == usual.breaks && place->gap.width < usual.width && next[usual.blank]) {
        return usual.blank;
    }
    return mark ? mark : CL_NONE;
}

int32_t cl_layout_settled(const cl_place_in_json *place, const bool *next) {
    static const cl_layout unseen = {0};
    bool is_at_separator =
        index_in(",:", place->mark) != CL_NONE || index_in(",:", only_mark(next)) != CL_NONE;
    return place->is_one_line && is_at_separator ? cl_layout_guess(&unseen, place, next) : CL_NONE;
}

cl_bytes cl_layout_closing(const cl_place_in_json *place, const bool *next) {
    static const char *const closings[2][3] = {{"}", " }", "\n}"}, {"]", " ]", "\n]"}};
    uint8_t mark = only_mark(next);
    if (place->is_quoted || place->depth != 1 || (mark != '}' && mark != ']')) {
        return cl_string("");
    }
    bool has_gap = place->gap.breaks || place->gap.width || index_in(leading, place->mark) != CL_NONE;
    size_t gap = has_gap ? 0 : place->first.breaks ? 2 : place->first.width > 0;
    return cl_string(closings[mark == ']'][gap]);
}
