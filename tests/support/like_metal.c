/* When preloaded, this gives llama.cpp's CPU backend two habits of its Metal backend.
 *
 * The process aborts at exit if a context is still alive. And a pass can fail in silence: it returns success,
 * computes nothing, and logs an error at the next synchronization. That context then fails for good.
 *
 * $GGML_BASE is the path of libggml-base. In the folder $FAULTS, a file `once` fails the next pass and is
 * removed, and a file `always` fails every pass. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ORIGINAL(function) ((__typeof__(&function))symbol(#function))

enum { MOST_CONTEXTS = 64, LOG_ERROR = 4, STATUS_FAILED = -1 };

typedef struct {
    void *scheduler;
    enum { SOUND, FAILED_IN_SILENCE, FAILED } state;
} context;

static context contexts[MOST_CONTEXTS];

void ggml_log_internal(int level, const char *format, ...);

static void *symbol(const char *name) {
    return dlsym(dlopen(getenv("GGML_BASE"), RTLD_NOW), name);
}

/* For NULL it gives a free place. */
static context *context_of(const void *scheduler) {
    context *found = contexts;
    while (found->scheduler != scheduler) {
        found++;
    }
    return found;
}

static bool should_fail(void) {
    char once[4096];
    char always[4096];
    snprintf(once, sizeof once, "%s/once", getenv("FAULTS"));
    snprintf(always, sizeof always, "%s/always", getenv("FAULTS"));
    return unlink(once) == 0 || access(always, F_OK) == 0;
}

void *ggml_backend_sched_new(void *backends, void *types, int count, size_t size, bool parallel,
                             bool offload) {
    void *scheduler = ORIGINAL(ggml_backend_sched_new)(backends, types, count, size, parallel, offload);
    *context_of(NULL) = (context){scheduler, SOUND};
    return scheduler;
}

void ggml_backend_sched_free(void *scheduler) {
    context_of(scheduler)->scheduler = NULL;
    ORIGINAL(ggml_backend_sched_free)(scheduler);
}

void ggml_backend_sched_synchronize(void *scheduler) {
    ORIGINAL(ggml_backend_sched_synchronize)(scheduler);
    if (context_of(scheduler)->state == FAILED_IN_SILENCE) {
        context_of(scheduler)->state = FAILED;
        ((__typeof__(&ggml_log_internal))symbol("ggml_log_internal"))(LOG_ERROR, "Insufficient Memory\n");
    }
}

int ggml_backend_sched_graph_compute_async(void *scheduler, void *graph) {
    if (context_of(scheduler)->state != SOUND) {
        ggml_backend_sched_synchronize(scheduler);
        return STATUS_FAILED;
    }
    if (should_fail()) {
        context_of(scheduler)->state = FAILED_IN_SILENCE;
        return 0;
    }
    return ORIGINAL(ggml_backend_sched_graph_compute_async)(scheduler, graph);
}

__attribute__((destructor)) static void assert_that_all_were_freed(void) {
    for (size_t i = 0; i < MOST_CONTEXTS; i++) {
        if (contexts[i].scheduler) {
            fputs("a context is alive at exit\n", stderr);
            abort();
        }
    }
}
