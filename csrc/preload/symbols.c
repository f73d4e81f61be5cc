/* Finds the llama.cpp that the program uses. Nothing is linked, so any version will do. */
#include "preload/preload.h"

#include <dlfcn.h>
#include <pthread.h>

#define LANDMARK "llama_backend_init" /* in every version, and not hooked */

static cl_originals originals;
static void *library_base;

#ifdef __APPLE__

#include <crt_externs.h>

/* Calls from this library are not interposed, but what dlsym returns may be. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE_WEAK(result, name, parameters) __attribute__((weak_import)) result name parameters;
CL_HOOKED_FUNCTIONS(DECLARE_WEAK)
#define BIND_HOOKED(result, name, parameters) originals.name = name;

static void *open_library(void) {
    return dlsym(RTLD_DEFAULT, LANDMARK) ? RTLD_DEFAULT : NULL;
}

/* Here RTLD_NEXT searches only what this library links to. RTLD_DEFAULT also finds a llama.cpp inside the
 * program, whose calls cannot be interposed. */
static bool finds_library(void) {
    void *landmark = dlsym(RTLD_DEFAULT, LANDMARK);
    Dl_info owner;
    return landmark && dladdr(landmark, &owner) && owner.dli_fbase != (void *)_NSGetMachExecuteHeader();
}

#else

#include <link.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses): `parameters` is a list with its own
#define BIND_HOOKED(result, name, parameters) originals.name = (result(*) parameters)find(library, #name);

/* RTLD_NEXT would miss a llama.cpp that was opened with RTLD_LOCAL, whose calls to itself still come
 * here. The handle is never closed, which keeps the functions in place. */
static void *open_library(void) {
    struct link_map *program = NULL;
    if (dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, (void *)&program)) {
        return NULL;
    }
    void *library = NULL;
    for (struct link_map *each = program->l_next; each && !library; each = each->l_next) {
        void *handle = dlopen(each->l_name, RTLD_LAZY | RTLD_NOLOAD);
        void *landmark = handle ? dlsym(handle, LANDMARK) : NULL;
        Dl_info owner;
        if (landmark && dladdr(landmark, &owner)) {
            library = dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
        }
        if (handle) {
            dlclose(handle);
        }
    }
    (void)dlerror(); /* the program must not find our failures there */
    return library;
}

static bool finds_library(void) {
    return dlsym(RTLD_NEXT, LANDMARK);
}

#endif

static void (*find(void *library, const char *name))(void) {
    void *address = library ? dlsym(library, name) : NULL;
    void (*function)(void);
    memcpy((void *)&function, (void *)&address, sizeof function);
    return function;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these arguments are parts of a type */
#define BIND_REQUIRED(result, name, parameters) \
    originals.name = (result(*) parameters)find(library, #name); \
    originals.missing = originals.name ? originals.missing : #name;
/* NOLINTEND(bugprone-macro-parentheses) */
#define NAME_OF(result, name, parameters) #name,

static void bind_originals(void) {
    static const char *const names[] = {CL_HOST_FUNCTIONS(NAME_OF)};
    _Static_assert(CL_LENGTH(names) < CL_LENGTH(originals.symbols), "the list needs room for its end");
    void *library = open_library();
    CL_HOOKED_FUNCTIONS(BIND_HOOKED)
    CL_CHAIN_FUNCTIONS(BIND_REQUIRED)
    for (size_t i = 0; i < CL_LENGTH(names); i++) {
        originals.symbols[i] = (cl_symbol){names[i], find(library, names[i])};
    }
    Dl_info owner;
    library_base = library && dladdr(dlsym(library, LANDMARK), &owner) ? owner.dli_fbase : NULL;
}

const cl_originals *cl_llama(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_originals);
    return &originals;
}

bool cl_llama_is_loaded(void) {
    bool loaded = finds_library();
    (void)dlerror();
    return loaded;
}

bool cl_is_inside_llama(const void *address) {
    Dl_info owner;
    return dladdr(address, &owner) && owner.dli_fbase == library_base;
}
