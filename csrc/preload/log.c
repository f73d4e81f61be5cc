/* What the library says. It never prints text or token ids, since logs travel further than chats. */
#include "preload/preload.h"

#include <stdarg.h>
#include <stdio.h>

void cl_say(const char *format, ...) {
    char line[768];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++) { /* a file's name or metadata must not steer the terminal */
        if ((unsigned char)*at < ' ' || *at == 0x7F) {
            *at = '?';
        }
    }
    (void)fprintf(stderr, "canonical-llama: %s\n", line);
}

void cl_say_lapse(void *user, const cl_lapse *lapse) {
    static const char *const reasons[] = {
        [CL_LAPSE_YIELDED] = "yielded, since masking would have changed a word",
        [CL_LAPSE_GRAMMAR] = "grammar, which always wins",
        [CL_LAPSE_FORCED] = "forced, since the program left no allowed token",
        [CL_LAPSE_UNCHECKED] = "unchecked, for lack of memory, of usable logits or of the model",
        [CL_LAPSE_CUT_SHORT] = "cut short, so that an earlier output ended unfinished",
    };
    (void)user;
    if (lapse->cause == CL_LAPSE_PROMPT) {
        cl_say("not canonical at position %zu: prompt, which was given that way", lapse->index);
    } else {
        cl_say("not canonical at position %zu (output token %zu): %s", lapse->index, lapse->drawn,
               reasons[lapse->cause]);
    }
}
