/* Compiles the regular expressions of families.c.
 *
 * Syntax: | ( ) (?= ) (?! ) ? * + {m} {m,n} [ ] [^ ] a-z \s \S \p{L} \p{N} \p{M} \p{P} \p{S} \x{HEX},
 * and \ before a literal. Patterns are ASCII, groups never capture, and a repeated item must not
 * match the empty text. */
#pragma once

#include "base/error.h"
#include "base/interner.h"

#define CL_MAX_STAGES 6
#define CL_MAX_INSTRUCTIONS 255

typedef enum {
    CL_READ,      /* consume a character of the set `operand` */
    CL_PREFER,    /* try the next instruction, and then the one `operand` away */
    CL_JUMP,      /* go `operand` away */
    CL_AHEAD,     /* if the code that follows matches, go `operand` away */
    CL_NOT_AHEAD, /* likewise if it does not */
    CL_MATCH
} cl_opcode;

typedef struct {
    cl_opcode opcode;
    int32_t operand;
} cl_instruction;

typedef struct {
    cl_instruction code[CL_MAX_INSTRUCTIONS];
    int32_t length;
} cl_program;

/* `ranges` holds pairs of first and last code points. Only the used ones are interned. */
typedef struct {
    uint32_t negated;
    uint32_t categories; /* a bit for each */
    uint32_t range_count;
    uint32_t ranges[128][2];
} cl_character_set;

/* Adds the pattern's character sets to `sets`, which the stages of one pre-tokenizer share. */
cl_status cl_pattern_compile(const char *pattern, cl_program *program, cl_interner *sets, cl_error *error);

bool cl_set_contains(const cl_character_set *set, uint32_t code_point, uint32_t category);
