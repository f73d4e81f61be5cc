/* The program's models. Tables are built when a model's first chain is, which spares dry runs. */
#include "preload/preload.h"

#include <pthread.h>

typedef struct model {
    struct model *next;
    const struct llama_vocab *vocab;
    bool tried;
    cl_vocab *tables;
    char path[];
} model;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static model *models;
static _Thread_local const struct llama_vocab *mentioned;

static model **link_to(const struct llama_vocab *vocab) {
    model **link = &models;
    while (*link && (*link)->vocab != vocab) {
        link = &(*link)->next;
    }
    return link;
}

void cl_model_freed(const struct llama_vocab *vocab) {
    pthread_mutex_lock(&lock);
    model **link = link_to(vocab);
    model *gone = *link;
    *link = gone ? gone->next : NULL;
    pthread_mutex_unlock(&lock);
    if (gone && gone->tables) {
        cl_vocab_release_model(gone->tables);
        cl_vocab_free(gone->tables);
    }
    free(gone);
    mentioned = mentioned == vocab ? NULL : mentioned;
}

void cl_model_loaded(const struct llama_vocab *vocab, const char *path) {
    char *absolute = realpath(path, NULL); /* the program may change its folder */
    path = absolute ? absolute : path;
    model *added = cl_allocate(1, sizeof *added + strlen(path) + 1);
    if (added) {
        added->vocab = vocab;
        memcpy(added->path, path, strlen(path) + 1);
        pthread_mutex_lock(&lock);
        added->next = models;
        models = added;
        pthread_mutex_unlock(&lock);
    }
    free(absolute);
}

void cl_model_mentioned(const struct llama_vocab *vocab) {
    mentioned = vocab;
}

static void build_tables(model *m) {
    cl_error error;
    m->tried = true;
    m->tables =
        cl_vocab_load(cl_llama()->symbols, m->vocab, m->path, cl_overridden_pre_name(), false, &error);
    if (!m->tables) {
        cl_say("NOT active for %.400s: %s", m->path, error.message);
    } else if (cl_vocab_fallback_reason(m->tables)) {
        cl_say("active for %.400s, yielding above %g, on the slow fallback: %s", m->path,
               (double)cl_yield_above(), cl_vocab_fallback_reason(m->tables));
    } else {
        cl_say("active for %.400s, yielding above %g", m->path, (double)cl_yield_above());
        if (cl_is_mislabelled(m->tables, &error)) {
            cl_say("warning for %.400s: %s", m->path, error.message);
        }
    }
}

static struct llama_sampler *filter_for(model *m) {
    if (!m->tried) {
        build_tables(m);
    }
    if (!m->tables) {
        return NULL;
    }
    cl_filter_params params = {
        .flags = CL_REMOVE_MASKED, .yield_above = cl_yield_above(), .on_lapse = cl_say_lapse};
    cl_error error;
    struct llama_sampler *filter = cl_filter_new(m->tables, &params, &error);
    if (!filter) {
        cl_say("NOT active for one chain: %s", error.message);
    }
    return filter;
}

struct llama_sampler *cl_model_filter(void) {
    pthread_mutex_lock(&lock);
    model *only = models && !models->next ? models : NULL;
    model *m = mentioned ? *link_to(mentioned) : only;
    struct llama_sampler *filter = m ? filter_for(m) : NULL;
    pthread_mutex_unlock(&lock);
    if (!m) {
        CL_SAY_ONCE("NOT active for a chain whose model is unknown: it must be loaded first, from a path");
    }
    return filter;
}
