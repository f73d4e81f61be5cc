/* The sequence engine. The first byte chooses the vocabulary, the next eight a request, the rest its prompt.
 */
#include "driving.h"

#define VOCABULARIES 256

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static toy *toys[VOCABULARIES];
    static cl_vocab *vocabularies[VOCABULARIES];
    uint64_t seed;
    if (size < 1 + sizeof seed) {
        return 0;
    }
    if (!toys[*data]) {
        toys[*data] = toy_random(*data);
        vocabularies[*data] = toy_load(toys[*data], false, NULL);
    }
    memcpy(&seed, data + 1, sizeof seed);
    request e = random_request(toys[*data], vocabularies[*data], seed);
    for (size_t at = 1 + sizeof seed, i = e.prompt_count; at < size && i--; at++) {
        e.prompt[i] = data[at] % toys[*data]->token_count;
    }
    check_request(toys[*data], vocabularies[*data], e);
    return 0;
}
