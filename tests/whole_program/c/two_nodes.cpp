// The C and C++ calls that only several nodes can prove, for the two-nodes guest. The kernel is the
// judge. IS_MALLOC is set if malloc should be numapool's.
#include "check.h"
#include <numapool.hpp>

#include <thread>

// The share of the pages that are on `node`, in percent.
static size_t percent_on(int node, const void *start, size_t bytes) {
    size_t pages = 0, found = 0;
    for (size_t at = 0; at < bytes; at += getpagesize(), pages++) {
        found += node_of_page(static_cast<const char *>(start) + at) == node;
    }
    return 100 * found / pages;
}

static bool lands_on(int node, void *block, size_t bytes) {
    return block && percent_on(node, memset(block, 1, bytes), bytes) == 100;
}

static void blocks_stay_on_their_node(void) {
    numapool::pool pool(1);
    for (size_t size = 24; size < 8 * MIB; size *= 7) {
        CHECK(lands_on(0, numapool_malloc(size), size));
        CHECK(lands_on(1, numapool_calloc_on_node(1, size, 1), size));
        CHECK(lands_on(1, numapool_aligned_alloc_on_node(64 * KIB, size, 1), size));
        CHECK(lands_on(0, numapool_alloc_on_node(size, 0), size));
    }
    for (void *block : {numapool_alloc_on_node(1, 1), numapool_pool_alloc(pool.get(), 1)}) {
        for (size_t size : {size_t{100}, 20 * KIB, 3 * MIB, 20 * MIB, 50 * KIB, KIB}) {
            CHECK(lands_on(1, block = numapool_realloc(block, size), size));
        }
    }
    std::vector<char, numapool::allocator<char>> remote(numapool::allocator<char>{1}), local(MIB);
    remote = std::move(local);
    CHECK(percent_on(1, remote.data(), MIB) == 100);
}

static void guards_steer_the_thread(void) {
    int mallocs_node = getenv("IS_MALLOC") ? 1 : 0;
    {
        numapool::node_guard guard(1);
        CHECK(numapool_current_node() == 0 && lands_on(1, numapool_malloc(50), 50));
        CHECK(lands_on(mallocs_node, malloc(MIB), MIB));
        // glibc's small blocks may be on pages from before the pin.
        CHECK(mallocs_node == 0 || lands_on(1, new char[50], 50));
        std::thread([] { CHECK(lands_on(0, numapool_malloc(MIB), MIB)); }).join();
    }
    CHECK(lands_on(0, numapool_malloc(50), 50) && lands_on(0, malloc(MIB), MIB));
    {
        numapool::pin_guard guard(1);
        CHECK(numapool_current_node() == 1 && lands_on(1, numapool_malloc(50), 50));
    }
    CHECK(numapool_current_node() == 0 && lands_on(0, numapool_malloc(50), 50));
}

static void a_pool_spills_but_a_resize_does_not(void) {
    numapool::pool_config config{};
    config.limit_bytes = 16 * MIB;
    config.when_full = NUMAPOOL_WHEN_FULL_SPILL;
    numapool::pool pool(1, config);
    void *small = pool.allocate(100);
    CHECK(lands_on(1, pool.allocate(10 * MIB), 10 * MIB));
    FAILS_WITH(ENOMEM, numapool_realloc(small, 10 * MIB));
    CHECK(lands_on(0, pool.allocate(10 * MIB), 10 * MIB));
    CHECK(pool.watermarks().spills_out == 1 && pool.watermarks(0).spills_in == 1);
    CHECK(pool.watermarks(0).live_bytes == 10 * MIB);
}

static void a_full_node_is_an_exception(void) {
    numapool::pool pool(1);
    size_t blocks = 0;
    try {
        for (;; blocks++) CHECK(percent_on(1, pool.allocate(4 * MIB), 4 * MIB) == 100);
    } catch (const std::bad_alloc &refusal) {
        CHECK(blocks > 30 && strstr(refusal.what(), "the node is full"));
    }
}

static void buffers_span_the_nodes(void) {
    CHECK(numapool::memory_nodes() == std::vector<int>({0, 1}) && numapool_distance(0, 1) > 10);
    void *buffer = numapool_alloc_interleaved(8 * MIB, nullptr, 0);
    CHECK(buffer && percent_on(0, buffer, 8 * MIB) == 50 && percent_on(1, buffer, 8 * MIB) == 50);

    auto fill = [](void *, void *data, size_t size) { return memset(data, 9, size) ? 0 : 1; };
    numapool_replicas *table = numapool_replicas_named("table", 2 * MIB, fill, nullptr, nullptr, 0, 0);
    for (int node : {0, 1}) {
        numapool::pin_guard guard(node);
        const void *copy = numapool_replicas_local(table);
        CHECK(copy == numapool_replicas_on(table, node) && is_filled(copy, 9, 2 * MIB));
        CHECK(percent_on(node, copy, 2 * MIB) == 100);
    }
}

int main(int argc, char **argv) {
    CHECK(numapool_pin(0) == 0);
    CASE(blocks_stay_on_their_node)
    CASE(guards_steer_the_thread)
    CASE(a_pool_spills_but_a_resize_does_not)
    CASE(a_full_node_is_an_exception)
    CASE(buffers_span_the_nodes)
    return 2;
}
