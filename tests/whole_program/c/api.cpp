// numapool.hpp on one node. NODE is a usable node, and IS_MALLOC is set if new should be numapool's.
#include "check.h"
#include <numapool.hpp>

#include <fstream>
#include <list>
#include <map>
#include <sched.h>
#include <unordered_map>

static int node;

template <class Exception, class Work> static Exception thrown_by(Work work) {
    try {
        work();
    } catch (const Exception &exception) {
        return exception;
    }
    CHECK(!"nothing was thrown");
}

static numapool::pool_config limited(size_t bytes) {
    numapool::pool_config config{};
    config.limit_bytes = bytes;
    return config;
}

template <class T> using vector = std::vector<T, numapool::allocator<T>>;

struct alignas(4096) page {
    char bytes[4096];
};

static void pmr_containers_live_in_their_resource() {
    numapool::pool pool(node, limited(8 * MIB)), other(node);
    {
        std::pmr::unordered_map<int, std::pmr::string> names(&pool);
        for (int key = 0; key < 1000; key++) names[key].assign(100, 'x');
        CHECK(pool.watermarks().live_bytes > 100000 && pool.node() == node);
        std::pmr::vector<page> pages(3, &pool), moved(&other);
        CHECK(reinterpret_cast<uintptr_t>(pages.data()) % alignof(page) == 0);
        moved = std::move(pages);
        CHECK(other.watermarks().live_bytes >= 3 * sizeof(page));

        auto refusal = thrown_by<numapool::bad_alloc>([&] { std::pmr::vector<char>(9 * MIB, &pool); });
        CHECK(strstr(refusal.what(), "limit 8 MiB"));
        pool.set_limit(NUMAPOOL_NO_LIMIT);
        CHECK(std::pmr::vector<char>(9 * MIB, &pool).size() == 9 * MIB);
    }
    CHECK(pool.watermarks().live_bytes == 0 && pool.trim() >= 9 * MIB);

    numapool::heap anywhere, here(node), nowhere(-1);
    std::pmr::vector<char> first(MIB, &anywhere), second(MIB, &here);
    numapool::watermarks heap;
    CHECK(numapool_get_watermarks(node, &heap, sizeof heap) == 0 && heap.live_bytes >= MIB);
    CHECK(thrown_by<std::system_error>([&] { (void)nowhere.allocate(1); }).code() == std::errc::invalid_argument);
}

static void standard_containers_keep_their_pool() {
    numapool::pool pool(node), other(node);
    vector<int> kept(pool), source(1000, 7, other);
    kept = std::move(source);
    CHECK(kept.get_allocator() == numapool::allocator<char>(pool) && pool.watermarks().live_bytes == 4096);
    vector<int> on_node(numapool::allocator<int>{node});
    on_node.swap(kept);
    CHECK(on_node[999] == 7 && kept.get_allocator() != on_node.get_allocator());

    std::map<int, int, std::less<>, numapool::allocator<std::pair<const int, int>>> map(pool);
    std::list<page, numapool::allocator<page>> pages(2);
    auto shared = std::allocate_shared<long>(numapool::allocator<long>(pool), map[1] = 5);
    CHECK(*shared == 5 && pool.watermarks().allocations == 3);
    CHECK(reinterpret_cast<uintptr_t>(&pages.back()) % alignof(page) == 0);
    thrown_by<std::bad_array_new_length>([] { (void)numapool::allocator<page>().allocate(SIZE_MAX / 2); });
}

static void a_container_may_outlive_its_pool() {
    auto pool = std::make_unique<numapool::pool>(node);
    auto registered = std::make_shared<size_t>(0);
    pool->add_visitor([registered](auto &region) { *registered += region.bytes; },
                      [registered](auto &region) { *registered -= region.bytes; });
    {
        vector<char> survivor(MIB, 1, *pool);
        pool.reset();
        thrown_by<std::bad_alloc>([&] { survivor.resize(20 * MIB); });
        CHECK(is_filled(survivor.data(), 1, MIB) && *registered >= MIB && registered.use_count() == 3);
    }
    CHECK(*registered == 0 && registered.use_count() == 1);
}

static void exceptions_in_callbacks_do_not_cross_the_library() {
    numapool::pool pool(node, limited(8 * MIB));
    int visits = 0, alarms = 0;
    pool.add_visitor(
        [&](auto &) {
            if (++visits == 1) throw std::system_error(EPERM, std::system_category());
            if (visits == 2) throw 2;
        },
        [](auto &) { throw 3; });
    pool.on_pressure([&](const numapool::pressure &pressure) { throw alarms += pressure.is_high; });
    auto refusal = [&](size_t bytes) { return thrown_by<numapool::bad_alloc>([&] { (void)pool.allocate(bytes); }); };
    CHECK(strstr(refusal(MIB).what(), "not permitted") && strstr(refusal(MIB).what(), "canceled"));
    void *block = pool.allocate(6 * MIB);
    CHECK(strstr(refusal(6 * MIB).what(), "limit") && alarms > 0);
    pool.deallocate(block, 6 * MIB);

    auto token = std::make_shared<int>();
    auto late = thrown_by<std::system_error>([&] { pool.add_visitor([token](auto &) {}, nullptr); });
    CHECK(late.code() == std::errc::device_or_resource_busy && token.use_count() == 1);
}

static int entered_node() {
    int entered;
    CHECK(numapool_node_enter(NUMAPOOL_NO_NODE, &entered) == 0 && numapool_node_enter(entered, nullptr) == 0);
    return entered;
}

static int cpu_count() {
    cpu_set_t cpus;
    CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
    return CPU_COUNT(&cpus);
}

static void guards_nest_and_unwind() {
    std::vector<int> cpus = numapool::cpus_of(node);
    CHECK(!numapool::memory_nodes().empty() && !numapool::worker_nodes().empty());
    CHECK(numapool::node_of_device("cpu:" + std::to_string(cpus.back())) == node);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpus[0], &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);

    auto error = thrown_by<std::system_error>([&] {
        numapool::pin_guard pinned(node);
        numapool::node_guard outer(node);
        {
            numapool::node_guard inner(NUMAPOOL_NO_NODE);
            CHECK(entered_node() == NUMAPOOL_NO_NODE);
        }
        CHECK(entered_node() == node && cpu_count() == static_cast<int>(cpus.size()));
        numapool::pin_guard impossible(999);
    });
    CHECK(strstr(error.what(), "node 999 does not exist") && entered_node() == NUMAPOOL_NO_NODE && cpu_count() == 1);
}

static void an_account_stops_its_request() {
    numapool::account tenant("tenant", 4 * MIB), query(tenant, "query");
    thrown_by<std::bad_alloc>([&] {
        numapool::account_guard inside(query);
        std::vector<char> plain(MIB);
        CHECK(tenant.usage().live_bytes == (getenv("IS_MALLOC") ? MIB : 0));
        // Small blocks, so that there is no room left even for the exception.
        std::list<int, numapool::allocator<int>> rows;
        for (size_t row = 0; row < MIB; row++) rows.push_back(0);
    });
    CHECK(query.usage().live_bytes == 0 && query.usage().peak_bytes > 3 * MIB);
    CHECK(vector<char>(5 * MIB).size() && tenant.usage(node).live_bytes == 0);
}

static void replicas_hold_a_file() {
    std::ofstream("weights") << "abc";
    numapool::replicas first("weights", {node}), second = std::move(first);
    CHECK(second.size() == 3 && memcmp(second.local(), "abc", 3) == 0);
    auto missing = thrown_by<std::system_error>([] { numapool::replicas("missing"); });
    CHECK(missing.code() == std::errc::no_such_file_or_directory);
}

int main(int argc, char **argv) {
    node = atoi(getenv("NODE"));
    CASE(pmr_containers_live_in_their_resource)
    CASE(standard_containers_keep_their_pool)
    CASE(a_container_may_outlive_its_pool)
    CASE(exceptions_in_callbacks_do_not_cross_the_library)
    CASE(guards_nest_and_unwind)
    CASE(an_account_stops_its_request)
    CASE(replicas_hold_a_file)
    return 2;
}
