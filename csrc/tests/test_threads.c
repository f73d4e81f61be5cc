/* One vocabulary shared by threads, which race to fill its caches. */
#include "sampling.h"

#include <pthread.h>

typedef struct {
    const toy *t;
    cl_vocab *vocab;
    uint64_t digest;
} request;

static void *work(void *argument) {
    request *j = argument;
    walk_randomly(j->t, j->vocab, 1, 6);
    cl_sampler_params params = cl_sampler_defaults();
    params.seed = 1;
    struct llama_sampler *sampler = cl_sampler_new(j->vocab, &params, NULL);
    j->digest = sample_many(sampler, j->t->token_count);
    toy_sampler_free(sampler);
    return NULL;
}

int main(void) {
    for (uint64_t seed = 0; seed < 4; seed++) {
        toy *t = toy_random(seed);
        cl_vocab *vocab = toy_load(t, false, NULL);
        pthread_t threads[4];
        request requests[CL_LENGTH(threads)];
        for (size_t i = 0; i < CL_LENGTH(threads); i++) {
            requests[i] = (request){t, vocab, 0};
            EXPECT(pthread_create(&threads[i], NULL, work, &requests[i]) == 0);
        }
        for (size_t i = 0; i < CL_LENGTH(threads); i++) {
            EXPECT(pthread_join(threads[i], NULL) == 0 && requests[i].digest == requests[0].digest);
        }
        cl_vocab_free(vocab);
        free(t);
    }
    return 0;
}
