/* numapool.h, in what C and C++ have in common. Takes a usable node. */
#undef _GNU_SOURCE
#define _GNU_SOURCE
#include <numapool.h>

#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc == 2 && is_exported("malloc"));
    int node = atoi(argv[1]);
    struct numapool_watermarks before, after;
    CHECK(numapool_pin(node) == 0);
    CHECK(numapool_get_watermarks(node, &before, sizeof before) == 0);

    char *block = (char *)numapool_alloc_on_node(8 * MIB, node);
    CHECK(block && numapool_node_of(block + 7 * MIB) == node);
    memset(block, 1, 8 * MIB);
    CHECK(numapool_node_of(block + 12345) == node && numapool_node_of(NULL) == NUMAPOOL_NO_NODE);
    CHECK(numapool_get_watermarks(node, &after, sizeof after) == 0);
    CHECK(after.live_bytes == before.live_bytes + 8 * MIB && after.held_bytes >= after.live_bytes);
    free(block);
    numapool_free(malloc(100));
    CHECK(numapool_get_watermarks(node, &after, sizeof after) == 0);
    CHECK(after.live_bytes == before.live_bytes && after.peak_bytes >= 8 * MIB);
    CHECK(after.held_peak_bytes >= after.peak_bytes);

    /* Callers built against an older and a newer header. */
    enum { KNOWN = sizeof after / sizeof(uint64_t) };
    uint64_t words[KNOWN + 2];
    memset(words, 0xff, sizeof words);
    CHECK(numapool_get_watermarks(node, (struct numapool_watermarks *)words, 16) == 0);
    CHECK(words[1] == after.peak_bytes && words[2] == UINT64_MAX);
    CHECK(numapool_get_watermarks(node, (struct numapool_watermarks *)words, sizeof words) == 0);
    CHECK(words[3] == after.held_peak_bytes && words[KNOWN] == 0 && words[KNOWN + 1] == 0);

    CHECK(numapool_get_watermarks(NUMAPOOL_NO_NODE, &after, sizeof after) == 0 && !after.live_bytes);
    CHECK(numapool_get_watermarks(5000, &after, sizeof after) == -1 && errno == EINVAL);
    CHECK(numapool_get_watermarks(node, NULL, sizeof after) == -1 && errno == EINVAL);
    CHECK(numapool_pin(5000) == -1 && errno == EINVAL);
    FAILS_WITH(EINVAL, numapool_alloc_on_node(1, 5000));
    FAILS_WITH(EINVAL, numapool_alloc_on_node(1, -1));
    FAILS_WITH(ENOMEM, numapool_alloc_on_node(SIZE_MAX, node));
    return 0;
}
