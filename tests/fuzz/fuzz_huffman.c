/* Any bytes as a JPEG. Whatever Belfry's Huffman reader accepts, libjpeg must read alike. */
#include <stdlib.h>

#include "tests/unit/feeder/huffman_twin.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (twin_compare((struct bytes){data, size}) == TWIN_DIFFERENT) abort();
    return 0;
}
