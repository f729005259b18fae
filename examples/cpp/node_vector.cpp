// Grows a std::pmr::vector on one node until its pool's limit stops it, while a visitor sees each region.
//
//     cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/node_vector [NODE]
#include <numapool.hpp>

#include <atomic>
#include <iostream>
#include <string>

#include <unistd.h>

constexpr std::size_t MiB = 1 << 20;
constexpr std::size_t limit = 64 * MiB;

static bool fill(int node) {
    // Declared before the pool, which calls the visitor as it closes.
    std::atomic<std::size_t> registered{0};

    numapool::pool_config config{};
    config.limit_bytes = limit;
    numapool::pool pool(node, config);
    // A real one would register the region with a GPU or a NIC.
    pool.add_visitor([&](const numapool::region &region) { registered += region.bytes; },
                     [&](const numapool::region &region) { registered -= region.bytes; });

    std::pmr::vector<double> samples(&pool);
    try {
        while (samples.size() * sizeof(double) <= limit) samples.push_back(1.0);
        std::cout << "the limit did not hold\n";
        return false;
    } catch (const std::bad_alloc &refusal) {
        std::cout << "bad_alloc: " << refusal.what() << '\n';
    }

    std::size_t pages = 0, in_place = 0;
    for (std::size_t at = 0; at < samples.size(); at += sysconf(_SC_PAGESIZE) / sizeof(double), ++pages) {
        in_place += numapool_node_of(&samples[at]) == node;
    }
    const std::size_t held = pool.watermarks().held_bytes;
    std::cout << "vector: " << samples.size() * sizeof(double) / MiB << " MiB, " << in_place << " of " << pages
              << " pages on node " << node << '\n'
              << "visitor: " << registered / MiB << " of the pool's " << held / MiB << " MiB\n";
    return pages > 0 && in_place == pages && registered == held && held <= limit;
}

int main(int argc, char **argv) try {
    // A number, or a device such as gpu:0 or eth0.
    const std::string where = argc > 1 ? argv[1] : std::to_string(numapool::memory_nodes().back());
    const bool is_number = where.find_first_not_of("0123456789") == std::string::npos;
    return fill(numapool::node_of_device(is_number ? "node:" + where : where)) ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << "node_vector: " << error.what() << '\n';
    return 1;
}
