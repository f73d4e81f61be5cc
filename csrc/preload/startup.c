/* What happens when the library is loaded: it reads its settings, and says if it will have no effect. */
#include "preload/preload.h"

#define YIELD_ABOVE "CANONICAL_LLAMA_YIELD_ABOVE"
#define STARTED_BY_RUN "CANONICAL_LLAMA_RUN" /* removed here, so that only the first program sees it */

#if defined(__GLIBC__) || defined(__APPLE__)
#define GIVEN_ARGUMENTS true /* whether the loader passes main's arguments to a constructor */
#else
#define GIVEN_ARGUMENTS false
#endif

static float yield_above;
static char pre_name[128]; /* as long as llama.cpp takes */

float cl_yield_above(void) {
    return yield_above;
}

/* This runs before the program can choose a locale with a decimal comma. */
static void read_setting(void) {
    yield_above = cl_filter_defaults().yield_above;
    const char *text = getenv(YIELD_ABOVE);
    if (text && *text) {
        char *end;
        float value = strtof(text, &end);
        if (!*end && value >= 0 && value <= 1) {
            yield_above = value;
        } else {
            cl_say(YIELD_ABOVE " must be a number from 0 to 1, so %g is used", (double)yield_above);
        }
    }
}

const char *cl_overridden_pre_name(void) {
    return *pre_name ? pre_name : NULL;
}

/* llama.cpp tells nobody of an override, and its place in llama_model_params moves between versions. So it is
 * read from the command line, where the first one counts, and a comma starts the next. */
static void read_override(int count, char **arguments) {
    static const char key[] = "tokenizer.ggml.pre=str:";
    for (int at = 1; at + 1 < count && !*pre_name; at++) {
        bool overrides = !strcmp(arguments[at], "--override-kv") || !strcmp(arguments[at], "--override_kv");
        const char *found = overrides ? strstr(arguments[at + 1], key) : NULL;
        if (found) {
            const char *name = found + strlen(key);
            memcpy(pre_name, name, CL_MIN(strcspn(name, ",\""), sizeof pre_name - 1));
        }
    }
}

#ifdef __APPLE__

#include <crt_externs.h>
#include <mach-o/loader.h>

/* From <mach-o/getsect.h>, which cross-compilers do not all have. */
uint8_t *getsectiondata(const struct mach_header_64 *image, const char *segment, const char *section,
                        unsigned long *size);

static bool program_holds(const char *text) {
    unsigned long size = 0;
    const uint8_t *strings = getsectiondata(_NSGetMachExecuteHeader(), "__TEXT", "__cstring", &size);
    return strings && memmem(strings, size, text, strlen(text));
}

#define PROGRAM_NAME getprogname()

#else

#include <errno.h>
#include <link.h>

/* The program is the first object, and any answer but 0 stops there. */
static int search_constants(struct dl_phdr_info *object, size_t size, void *text) {
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers */
        const void *start = (const void *)(object->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem(start, segment->p_filesz, text, strlen(text))) {
            return 1;
        }
    }
    return -1;
}

static bool program_holds(const char *text) {
    return dl_iterate_phdr(search_constants, (void *)text) > 0;
}

#define PROGRAM_NAME program_invocation_short_name

#endif

/* Shells and other launchers get this library too, and pass it on. Only the first is worth a line. */
__attribute__((constructor)) static void start(int count, char **arguments) {
    bool first = getenv(STARTED_BY_RUN);
    unsetenv(STARTED_BY_RUN);
    read_setting();
    read_override(GIVEN_ARGUMENTS ? count : 0, arguments);
    if (cl_llama_is_loaded()) {
        return;
    }
    if (program_holds("tokenizer.ggml.tokens")) {
        cl_say("NOT active: %s has llama.cpp linked in statically. Use a build with BUILD_SHARED_LIBS=ON.",
               PROGRAM_NAME);
    } else if (first) {
        cl_say("NOT active in %s, which is not linked to libllama. If it starts a program that is, a line "
               "will say so.",
               PROGRAM_NAME);
    }
}
