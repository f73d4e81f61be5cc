#include "split/lookahead.h"

#define UNKNOWN 2

typedef struct {
    const cl_program *program;
    uint64_t sets;        /* that hold the next character */
    const uint8_t *after; /* the future after it, or NULL if there is no next character */
    uint8_t matches[CL_MAX_INSTRUCTIONS + 1];
} future_draft;

static bool matches(future_draft *draft, int32_t at) {
    if (draft->matches[at] == UNKNOWN) {
        int32_t operand = draft->program->code[at].operand;
        bool result = true;
        switch (draft->program->code[at].opcode) {
        case CL_READ:
            result = draft->after && (draft->sets >> operand & 1) && draft->after[at + 1];
            break;
        case CL_PREFER:
            result = matches(draft, at + 1) || matches(draft, at + operand);
            break;
        case CL_JUMP:
            result = matches(draft, at + operand);
            break;
        case CL_AHEAD:
            result = matches(draft, at + 1) && matches(draft, at + operand);
            break;
        case CL_NOT_AHEAD:
            result = !matches(draft, at + 1) && matches(draft, at + operand);
            break;
        case CL_MATCH:
            break;
        }
        draft->matches[at] = result;
    }
    return draft->matches[at];
}

static int32_t future_before(cl_lookahead *lookahead, uint64_t sets, const uint8_t *after) {
    future_draft draft = {lookahead->program, sets, after, {0}};
    int32_t length = lookahead->program->length;
    memset(draft.matches, UNKNOWN, sizeof draft.matches);
    for (int32_t at = length - 1; at >= 0; at--) {
        matches(&draft, at);
    }
    draft.matches[length] = after == NULL; /* keeps CL_NO_MORE_TEXT apart from the rest */
    return cl_intern(&lookahead->futures, draft.matches, (size_t)length + 1);
}

bool cl_lookahead_build(cl_lookahead *lookahead, const cl_program *program, const cl_alphabet *alphabet) {
    int32_t classes = alphabet->class_count;
    *lookahead = (cl_lookahead){.program = program, .class_count = classes};
    int32_t *keys = NULL;
    size_t capacity = 0;
    int32_t edge = 0;
    bool ok = future_before(lookahead, 0, NULL) != CL_NONE;
    for (; ok && edge < lookahead->futures.count * classes; edge++) {
        const uint8_t *after = cl_interned(&lookahead->futures, edge / classes).data;
        int32_t before = future_before(lookahead, alphabet->sets_of[edge % classes], after);
        ok = before != CL_NONE && cl_reserve(&keys, &capacity, (size_t)edge + 1, sizeof *keys);
        if (ok) {
            keys[edge] = before * classes + edge % classes;
        }
    }
    ok = ok && cl_groups_build(&lookahead->successors, keys, edge, edge);
    free(keys);
    return ok;
}

int32_t cl_future_resolve(const cl_lookahead *lookahead, int32_t future, int32_t instruction) {
    for (;;) {
        cl_instruction current = lookahead->program->code[instruction];
        if (current.opcode == CL_READ || current.opcode == CL_MATCH) {
            return instruction;
        }
        bool preferred = current.opcode == CL_PREFER && cl_future_matches(lookahead, future, instruction + 1);
        instruction += preferred ? 1 : current.operand;
    }
}

void cl_lookahead_free(cl_lookahead *lookahead) {
    cl_interner_free(&lookahead->futures);
    cl_groups_free(&lookahead->successors);
}
