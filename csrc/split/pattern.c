#include "split/pattern.h"

#include "split/unicode.h"

typedef struct {
    const char *at;
    cl_program *program;
    cl_interner *sets;
    cl_status status;
} parser;

static bool take(parser *p, const char *text) {
    size_t size = strlen(text);
    if (strncmp(p->at, text, size) != 0) {
        return false;
    }
    p->at += size;
    return true;
}

static void require(parser *p, bool condition) {
    if (!condition && p->status == CL_OK) {
        p->status = CL_UNSUPPORTED;
    }
}

static uint32_t number(parser *p, int base) {
    char *end;
    unsigned long value = strtoul(p->at, &end, base);
    p->at = end;
    return (uint32_t)value;
}

/* Jumps are relative, so finished code can be moved and copied. */
static void insert(parser *p, int32_t at, cl_opcode opcode, int32_t operand) {
    cl_program *program = p->program;
    require(p, program->length < CL_MAX_INSTRUCTIONS);
    if (p->status == CL_OK) {
        memmove(program->code + at + 1, program->code + at,
                (size_t)(program->length++ - at) * sizeof *program->code);
        program->code[at] = (cl_instruction){opcode, operand};
    }
}

static void emit(parser *p, cl_opcode opcode, int32_t operand) {
    insert(p, p->program->length, opcode, operand);
}

static uint32_t literal(parser *p) {
    if (take(p, "\\x{")) {
        uint32_t code_point = number(p, 16);
        require(p, take(p, "}"));
        return code_point;
    }
    take(p, "\\");
    require(p, *p->at != '\0');
    return *p->at ? (uint8_t)*p->at++ : 0;
}

static void set_member(parser *p, cl_character_set *set, bool bracketed) {
    static const char *const escapes[] = {
        [CL_SPACE] = "\\s",   [CL_LETTER] = "\\p{L}",      [CL_NUMBER] = "\\p{N}",
        [CL_MARK] = "\\p{M}", [CL_PUNCTUATION] = "\\p{P}", [CL_SYMBOL_CATEGORY] = "\\p{S}"};
    for (uint32_t category = CL_SPACE; category < CL_LENGTH(escapes); category++) {
        if (take(p, escapes[category])) {
            set->categories |= 1U << category;
            return;
        }
    }
    require(p, set->range_count < CL_LENGTH(set->ranges));
    if (p->status == CL_OK) {
        uint32_t *range = set->ranges[set->range_count++];
        range[0] = literal(p);
        range[1] = bracketed && take(p, "-") ? literal(p) : range[0];
    }
}

static void character(parser *p) {
    cl_character_set set = {0};
    if (take(p, "\\S")) {
        set.negated = 1;
        set.categories = 1U << CL_SPACE;
    } else if (take(p, "[")) {
        set.negated = take(p, "^");
        while (p->status == CL_OK && !take(p, "]")) {
            set_member(p, &set, true);
        }
    } else {
        set_member(p, &set, false);
    }
    size_t size = offsetof(cl_character_set, ranges) + set.range_count * sizeof *set.ranges;
    int32_t id = cl_intern(p->sets, &set, size);
    if (id == CL_NONE) {
        p->status = CL_OUT_OF_MEMORY;
    }
    emit(p, CL_READ, id);
}

static void alternatives(parser *p);

static void atom(parser *p) {
    int32_t start = p->program->length;
    if (!take(p, "(")) {
        character(p);
        return;
    }
    bool ahead = take(p, "?=");
    bool not_ahead = take(p, "?!");
    alternatives(p);
    require(p, take(p, ")"));
    if (ahead || not_ahead) {
        emit(p, CL_MATCH, 0);
        insert(p, start, ahead ? CL_AHEAD : CL_NOT_AHEAD, p->program->length - start + 1);
    }
}

#define UNBOUNDED UINT32_MAX

static void repeated_atom(parser *p) {
    int32_t start = p->program->length;
    atom(p);
    uint32_t least = 1;
    uint32_t most = 1;
    if (take(p, "{")) {
        least = number(p, 10);
        most = take(p, ",") ? number(p, 10) : least;
        require(p, take(p, "}"));
    } else if (*p->at && strchr("?*+", *p->at)) {
        least = *p->at == '+';
        most = *p->at++ == '?' ? 1 : UNBOUNDED;
    }
    cl_program whole = *p->program;
    int32_t size = whole.length - start;
    p->program->length = start;
    uint32_t copies = most == UNBOUNDED ? least + 1 : most;
    for (uint32_t copy = 0; copy < copies && p->status == CL_OK; copy++) {
        if (copy >= least) {
            emit(p, CL_PREFER, most == UNBOUNDED ? size + 2 : (int32_t)(copies - copy) * (size + 1));
        }
        for (int32_t i = start; i < whole.length; i++) {
            emit(p, whole.code[i].opcode, whole.code[i].operand);
        }
    }
    if (most == UNBOUNDED) {
        emit(p, CL_JUMP, -size - 1);
    }
}

static void alternatives(parser *p) {
    cl_program *program = p->program;
    int32_t start = program->length;
    while (p->status == CL_OK && *p->at && *p->at != '|' && *p->at != ')') {
        repeated_atom(p);
    }
    if (p->status == CL_OK && take(p, "|")) {
        insert(p, start, CL_PREFER, program->length - start + 2);
        int32_t second = program->length;
        alternatives(p);
        insert(p, second, CL_JUMP, program->length - second + 1);
    }
}

cl_status cl_pattern_compile(const char *pattern, cl_program *program, cl_interner *sets, cl_error *error) {
    parser p = {pattern, program, sets, CL_OK};
    program->length = 0;
    alternatives(&p);
    emit(&p, CL_MATCH, 0);
    require(&p, *p.at == '\0');
    if (p.status == CL_UNSUPPORTED) {
        return cl_fail(error, p.status, "a split pattern is malformed or too long at '%.20s'", p.at);
    }
    return p.status == CL_OK ? CL_OK : cl_out_of_memory(error);
}

bool cl_set_contains(const cl_character_set *set, uint32_t code_point, uint32_t category) {
    bool found = set->categories >> category & 1;
    /* llama.cpp turns whitespace beyond ASCII into a vertical tab before it matches. */
    uint32_t seen = category == CL_SPACE && code_point >= 0x80 ? '\v' : code_point;
    for (uint32_t i = 0; i < set->range_count && !found; i++) {
        found = set->ranges[i][0] <= seen && seen <= set->ranges[i][1];
    }
    return found != (bool)set->negated;
}
