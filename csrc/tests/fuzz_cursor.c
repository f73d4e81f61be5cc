/* The cursor against the definition. The first byte chooses the vocabulary, the rest the tokens. */
#include "walk.h"

#define VOCABULARIES 256

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static toy *toys[VOCABULARIES];
    static cl_vocab *vocabularies[VOCABULARIES];
    if (size < 1) {
        return 0;
    }
    if (!toys[*data]) {
        toys[*data] = toy_random(*data);
        vocabularies[*data] = toy_load(toys[*data], false, NULL);
        EXPECT(vocabularies[*data] && !cl_vocab_fallback_reason(vocabularies[*data]));
    }
    walk(toys[*data], vocabularies[*data], data + 1, size - 1);
    return 0;
}
