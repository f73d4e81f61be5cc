/* Asserts that our copies of llama.cpp's structs, enums and signatures match its own headers. It is only
 * compiled, by tests/test_abi.py: once for each SOURCE that has LISTS of the host's functions. */
#include <math.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define const /* it has come and gone between versions, and makes no difference to a call */

#include <gguf.h>
#include <llama.h>

#include SOURCE

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), "the size of " #theirs)
#define SAME_PLACE(ours, our_field, theirs, field) \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, field) && \
                       sizeof((ours){0}.our_field) == sizeof((theirs){0}.field), \
                   "the place of " #theirs "." #field)
#define SAME_FIELD(ours, theirs, field) \
    SAME_PLACE(ours, field, theirs, field); \
    _Static_assert(__builtin_types_compatible_p(__typeof__((ours){0}.field), __typeof__((theirs){0}.field)), \
                   "the type of " #theirs "." #field)
#define SAME_VALUE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), "the value of " #theirs)
#define HAS_TYPE(value, ...) __builtin_types_compatible_p(__typeof__(value), __VA_ARGS__)

/* ---- Structs ---- */

SAME_SIZE(cl_candidate, llama_token_data);
SAME_FIELD(cl_candidate, llama_token_data, id);
SAME_FIELD(cl_candidate, llama_token_data, logit);
SAME_FIELD(cl_candidate, llama_token_data, p);

SAME_SIZE(cl_llama_candidates, llama_token_data_array);
SAME_PLACE(cl_llama_candidates, data, llama_token_data_array, data);
SAME_FIELD(cl_llama_candidates, llama_token_data_array, size);
SAME_FIELD(cl_llama_candidates, llama_token_data_array, selected);
SAME_FIELD(cl_llama_candidates, llama_token_data_array, sorted);

SAME_SIZE(cl_llama_shell, struct llama_sampler);
SAME_PLACE(cl_llama_shell, interface, struct llama_sampler, iface);
SAME_PLACE(cl_llama_shell, context, struct llama_sampler, ctx);

SAME_SIZE(cl_gguf_params, struct gguf_init_params);
SAME_FIELD(cl_gguf_params, struct gguf_init_params, no_alloc);
SAME_PLACE(cl_gguf_params, context, struct gguf_init_params, ctx);

_Static_assert(sizeof(cl_llama_interface) >= sizeof(struct llama_sampler_i), "the size of llama_sampler_i");
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, name);
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, accept);
SAME_PLACE(cl_llama_interface, apply, struct llama_sampler_i, apply);
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, reset);
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, clone);
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, free);
_Static_assert(HAS_TYPE((struct llama_sampler_i){0}.apply,
                        void (*)(struct llama_sampler *, llama_token_data_array *)),
               "the type of llama_sampler_i.apply");

#ifdef HAS_BACKEND_INIT
SAME_PLACE(cl_llama_interface, backend_init, struct llama_sampler_i, backend_init);
SAME_PLACE(cl_llama_interface, backend_accept, struct llama_sampler_i, backend_accept);
SAME_PLACE(cl_llama_interface, backend_apply, struct llama_sampler_i, backend_apply);
SAME_PLACE(cl_llama_interface, backend_set_input, struct llama_sampler_i, backend_set_input);
#endif

/* The device is used only from this version on. */
#ifdef HAS_BACKEND_RESET
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, backend_reset);
SAME_FIELD(cl_llama_interface, struct llama_sampler_i, copy_state);
_Static_assert(HAS_TYPE((struct llama_sampler_i){0}.backend_init,
                        bool (*)(struct llama_sampler *, ggml_backend_buffer_type_t, uint32_t)),
               "the type of llama_sampler_i.backend_init");
_Static_assert(HAS_TYPE((struct llama_sampler_i){0}.backend_apply,
                        void (*)(struct llama_sampler *, struct ggml_context *, struct ggml_cgraph *,
                                 struct llama_sampler_data *)),
               "the type of llama_sampler_i.backend_apply");
SAME_SIZE(cl_ggml_params, struct ggml_init_params);
SAME_PLACE(cl_ggml_params, size, struct ggml_init_params, mem_size);
SAME_PLACE(cl_ggml_params, memory, struct ggml_init_params, mem_buffer);
SAME_FIELD(cl_ggml_params, struct ggml_init_params, no_alloc);
SAME_SIZE(cl_llama_tensors, struct llama_sampler_data);
SAME_FIELD(cl_llama_tensors, struct llama_sampler_data, logits);
SAME_FIELD(cl_llama_tensors, struct llama_sampler_data, probs);
SAME_FIELD(cl_llama_tensors, struct llama_sampler_data, sampled);
SAME_FIELD(cl_llama_tensors, struct llama_sampler_data, candidates);
#endif

#ifdef CL_HOOKED_FUNCTIONS
/* Both must be too large for registers, so that they are passed in the same way. */
_Static_assert(sizeof(struct llama_model_params) > 16 &&
                   sizeof(struct llama_model_params) <= sizeof(cl_model_params),
               "the size of llama_model_params");
#endif

/* ---- Enums ---- */

#ifdef TYPE_F32
SAME_VALUE(TYPE_F32, GGML_TYPE_F32);
#endif

#ifdef IS_LOAD
SAME_VALUE(VOCAB_NONE, LLAMA_VOCAB_TYPE_NONE);
SAME_VALUE(VOCAB_SPM, LLAMA_VOCAB_TYPE_SPM);
SAME_VALUE(VOCAB_BPE, LLAMA_VOCAB_TYPE_BPE);
SAME_VALUE(VOCAB_WPM, LLAMA_VOCAB_TYPE_WPM);
SAME_VALUE(ATTR_UNKNOWN, LLAMA_TOKEN_ATTR_UNKNOWN);
SAME_VALUE(ATTR_CONTROL, LLAMA_TOKEN_ATTR_CONTROL);
SAME_VALUE(ATTR_USER_DEFINED, LLAMA_TOKEN_ATTR_USER_DEFINED);
SAME_VALUE(ATTR_LSTRIP, LLAMA_TOKEN_ATTR_LSTRIP);
SAME_VALUE(ATTR_RSTRIP, LLAMA_TOKEN_ATTR_RSTRIP);
SAME_VALUE(GGUF_STRING, GGUF_TYPE_STRING);
SAME_VALUE(GGUF_ARRAY, GGUF_TYPE_ARRAY);
#endif

/* ---- Functions, with the structs checked above standing for the host's ---- */

#define cl_llama_interface struct llama_sampler_i
#define cl_llama_candidates llama_token_data_array
#define cl_gguf_params struct gguf_init_params
#define cl_ggml_params struct ggml_init_params
#define cl_model_params struct llama_model_params

/* We write int for an enum, which the compiler takes for unsigned. */
#define SAME_SIGNATURE(result, name, parameters) \
    _Static_assert(HAS_TYPE(&name, result(*) parameters) || (__builtin_types_compatible_p(result, int) && \
                                                             HAS_TYPE(&name, unsigned(*) parameters)), \
                   "the signature of " #name);

LISTS
