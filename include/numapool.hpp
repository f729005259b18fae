// numapool for C++17 or later. It is all inline, over numapool.h, which gives each call's rules and
// the libraries to link with.
//
// A refused allocation throws numapool::bad_alloc, and any other failure std::system_error. Without
// exceptions, use numapool.h.
#ifndef NUMAPOOL_HPP
#define NUMAPOOL_HPP

#include <numapool.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <functional>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

// GCC 8 lacks it, and gets everything but the memory resources.
#if __has_include(<memory_resource>)
#include <memory_resource>
#endif

namespace numapool {

using pool_config = ::numapool_pool_config;
using pressure = ::numapool_pressure;
using usage = ::numapool_usage;
using watermarks = ::numapool_watermarks;

// what() names the cause, the node's figures and the remedy.
class bad_alloc : public std::bad_alloc {
public:
    explicit bad_alloc(const char *message) noexcept { std::snprintf(message_, sizeof message_, "%s", message); }
    const char *what() const noexcept override { return message_; }

private:
    // Not a string, since memory has just run out.
    char message_[440];
};

namespace detail {

[[noreturn]] inline void fail() {
    // Throwing allocates, which may change errno.
    const int code = errno;
    if (code == ENOMEM) throw bad_alloc(numapool_last_error());
    throw std::system_error(code, std::generic_category(), numapool_last_error());
}

inline int checked(int result) {
    if (result < 0) fail();
    return result;
}

template <class T> T *checked(T *result) {
    if (!result) fail();
    return result;
}

inline std::vector<int> list(int (*call)(int, int *, std::size_t), int argument) {
    std::vector<int> ids(static_cast<std::size_t>(checked(call(argument, nullptr, 0))));
    checked(call(argument, ids.data(), ids.size()));
    return ids;
}

// Where blocks come from: a pool, one node of the heap, or else the thread's.
struct source {
    numapool_pool *pool = nullptr;
    std::optional<int> node;

    void *allocate(std::size_t bytes, std::size_t alignment) const {
        if (pool) return checked(numapool_pool_aligned_alloc(pool, alignment, bytes));
        if (node) return checked(numapool_aligned_alloc_on_node(alignment, bytes, *node));
        return checked(numapool_aligned_alloc(alignment, bytes));
    }
    bool operator==(const source &other) const noexcept { return pool == other.pool && node == other.node; }
};

#if __has_include(<memory_resource>)
class resource : public std::pmr::memory_resource {
    void *do_allocate(std::size_t bytes, std::size_t alignment) override { return source_.allocate(bytes, alignment); }
    void do_deallocate(void *block, std::size_t, std::size_t) override { numapool_free(block); }
    // Any could free another's blocks, but then a container would take them over from another node.
    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }
#else
class resource {
#endif

protected:
    explicit resource(source from) noexcept : source_(from) {}
    source source_;
};

template <class T> void destroy(void *object) noexcept { delete static_cast<T *>(object); }

struct immovable {
    immovable() = default;
    immovable(const immovable &) = delete;
    immovable &operator=(const immovable &) = delete;
};

inline void report_pressure(void *callback, const pressure *event) noexcept {
    try {
        (*static_cast<std::function<void(const pressure &)> *>(callback))(*event);
    } catch (...) {
        // The request that it interrupted is not at fault.
    }
}

} // namespace detail

inline std::vector<int> memory_nodes() { return detail::list(numapool_nodes, NUMAPOOL_NODES_MEMORY); }
inline std::vector<int> worker_nodes() { return detail::list(numapool_nodes, NUMAPOOL_NODES_WORKERS); }
inline std::vector<int> cpus_of(int node) { return detail::list(numapool_node_cpus, node); }
inline int node_of_device(const std::string &name) { return detail::checked(numapool_node_of_device(name.c_str())); }

// The heap as a memory resource: on one node, or by default on that of each thread that allocates.
class heap : public detail::resource {
public:
    heap() : resource(detail::source{}) {}
    explicit heap(int node) : resource({nullptr, node}) {}
};

// What a visitor sees.
struct region {
    void *start;
    int node;
    std::size_t bytes;
};

// A pool as a memory resource. Like any other, it must outlive its std::pmr containers.
class pool : public detail::resource, detail::immovable {
public:
    explicit pool(int node, const pool_config &config = {})
        : resource({detail::checked(numapool_pool_new(node, &config, sizeof config)), std::nullopt}) {}
    ~pool() { numapool_pool_release(get()); }

    // For the calls of numapool.h.
    numapool_pool *get() const noexcept { return source_.pool; }
    int node() const noexcept { return numapool_pool_node(get()); }

    numapool::watermarks watermarks() const { return watermarks(node()); }
    numapool::watermarks watermarks(int on_node) const {
        numapool::watermarks figures;
        detail::checked(numapool_pool_get_watermarks(get(), on_node, &figures, sizeof figures));
        return figures;
    }

    void set_limit(std::uint64_t bytes) { detail::checked(numapool_pool_set_limit(get(), node(), bytes)); }
    std::size_t trim() noexcept { return numapool_pool_trim(get()); }

    // An exception from `on_alloc` refuses the region, and one from `on_free` is dropped. Both live until
    // the pool and its last block have gone, and so must all that they refer to.
    void add_visitor(std::function<void(const region &)> on_alloc, std::function<void(const region &)> on_free) {
        auto *hooks = new visitor{std::move(on_alloc), std::move(on_free)};
        detail::checked(numapool_pool_add_visitor(get(), visit_new, visit_old, hooks, detail::destroy<visitor>));
    }

    // An exception from it is dropped.
    void on_pressure(std::function<void(const pressure &)> callback) {
        using function = decltype(callback);
        auto *kept = new function(std::move(callback));
        detail::checked(numapool_pool_on_pressure(get(), detail::report_pressure, kept, detail::destroy<function>));
    }

private:
    struct visitor {
        std::function<void(const region &)> on_alloc, on_free;
    };

    static int call(const std::function<void(const region &)> &hook, const region &seen) noexcept {
        try {
            if (hook) hook(seen);
            return 0;
        } catch (const std::system_error &error) {
            const std::error_condition reason = error.code().default_error_condition();
            return reason && reason.category() == std::generic_category() ? reason.value() : ECANCELED;
        } catch (...) {
            return ECANCELED;
        }
    }
    static int visit_new(void *hooks, void *start, int on_node, std::size_t bytes) noexcept {
        return call(static_cast<visitor *>(hooks)->on_alloc, {start, on_node, bytes});
    }
    static void visit_old(void *hooks, void *start, int on_node, std::size_t bytes) noexcept {
        call(static_cast<visitor *>(hooks)->on_free, {start, on_node, bytes});
    }
};

// A standard allocator. A container keeps its node or pool through assignment, and takes it along in a
// swap. It may outlive the pool, but can then no longer grow.
template <class T> class allocator {
public:
    using value_type = T;
    using propagate_on_container_swap = std::true_type;
    using is_always_equal = std::false_type;

    // The heap, on the node of each thread that allocates.
    allocator() = default;
    explicit allocator(int on_node) noexcept : source_{nullptr, on_node} {}
    allocator(pool &from) noexcept : source_{from.get(), std::nullopt} {}
    template <class U> allocator(const allocator<U> &other) noexcept : source_(other.source_) {}

    [[nodiscard]] T *allocate(std::size_t count) {
        if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) throw std::bad_array_new_length();
        return static_cast<T *>(source_.allocate(count * sizeof(T), alignof(T)));
    }
    void deallocate(T *block, std::size_t) noexcept { numapool_free(block); }

    template <class U> bool operator==(const allocator<U> &other) const noexcept { return source_ == other.source_; }
    template <class U> bool operator!=(const allocator<U> &other) const noexcept { return !(*this == other); }

private:
    template <class> friend class allocator;
    detail::source source_;
};

// The guards act on the calling thread and nest. None may be held across a coroutine's suspension.

// Confines the thread to a node's CPUs.
class [[nodiscard]] pin_guard : detail::immovable {
public:
    explicit pin_guard(int node) : guard_(detail::checked(numapool_pin_enter(node))) {}
    ~pin_guard() { numapool_pin_leave(guard_); }

private:
    numapool_pin_guard *guard_;
};

// Sends the thread's heap blocks to a node, and with numapool::numapool those of malloc and new too.
class [[nodiscard]] node_guard : detail::immovable {
public:
    explicit node_guard(int node) { detail::checked(numapool_node_enter(node, &before_)); }
    ~node_guard() { numapool_node_enter(before_, nullptr); }

private:
    int before_ = NUMAPOOL_NO_NODE;
};

// Counts, and may limit, the memory of one request. A limit of 0 is none.
class account {
public:
    explicit account(const std::string &name, std::size_t limit = 0)
        : account_(detail::checked(numapool_account_new(name.c_str(), limit))) {}
    account(const account &parent, const std::string &name, std::size_t limit = 0)
        : account_(detail::checked(numapool_account_new_child(parent.get(), name.c_str(), limit))) {}

    numapool_account *get() const noexcept { return account_.get(); }

    // On one node, or by default on all.
    numapool::usage usage(int node = NUMAPOOL_NO_NODE) const {
        numapool::usage figures;
        detail::checked(numapool_account_get_usage(get(), node, &figures, sizeof figures));
        return figures;
    }

private:
    struct release {
        void operator()(numapool_account *token) const noexcept { numapool_account_release(token); }
    };
    std::unique_ptr<numapool_account, release> account_;
};

// Charges the thread's allocations to an account.
class [[nodiscard]] account_guard : detail::immovable {
public:
    explicit account_guard(const account &inside) noexcept : before_(numapool_account_enter(inside.get())) {}
    ~account_guard() { numapool_account_enter(before_); }

private:
    numapool_account *before_;
};

// A file's contents, with one read-only copy on each node for all of this user's processes.
class replicas {
public:
    explicit replicas(const std::string &path, const std::vector<int> &nodes = {}, unsigned flags = 0)
        : replicas_(detail::checked(numapool_replicas_of_file(path.c_str(), nodes.data(), nodes.size(), flags))) {}

    numapool_replicas *get() const noexcept { return replicas_.get(); }
    const void *local() const noexcept { return numapool_replicas_local(get()); }
    std::size_t size() const noexcept { return numapool_replicas_size(get()); }

private:
    struct release {
        void operator()(numapool_replicas *copies) const noexcept { numapool_replicas_release(copies); }
    };
    std::unique_ptr<numapool_replicas, release> replicas_;
};

} // namespace numapool

#endif
