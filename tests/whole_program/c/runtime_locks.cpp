// Allocates while the loader's and libgcc's locks are held, by this thread or by another. An unwinder
// that took one of them would hang here.
#include "check.h"
#include <link.h>
#include <sys/wait.h>

#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

extern "C" void __register_frame(void *), __deregister_frame(void *);

static void allocate() { free(malloc(100)); }

static void throw_and_catch() {
    try {
        throw std::runtime_error("a message that is too long to be stored in place");
    } catch (const std::exception &) {
    }
}

// The stack passes through a library that no sample has seen, so the loader's list is needed.
static void allocate_in_plugin(void *plugin) {
    ((void (*)(void (*)()))plugin)(allocate);
}

static void another_thread_holds_the_loaders_lock() {
    void *call = dlsym(dlopen("./first.so", RTLD_NOW), "plugin_a");
    CHECK(call);
    auto wait_for_thread = [](dl_phdr_info *, size_t, void *call) {
        std::thread(allocate_in_plugin, call).join();
        return 1;
    };
    dl_iterate_phdr(wait_for_thread, call);
}

// A child finds the lock held for good, by a thread that it does not have.
static void a_child_inherits_the_loaders_lock() {
    void *call = dlsym(dlopen("./second.so", RTLD_NOW), "plugin_b");
    CHECK(call);
    auto fork_on_thread = [](dl_phdr_info *, size_t, void *call) {
        std::thread([call] {
            int status;
            if (fork() == 0) allocate_in_plugin(call), _exit(0);
            CHECK(wait(&status) > 0 && status == 0);
        }).join();
        return 1;
    };
    dl_iterate_phdr(fork_on_thread, call);
}

// As a JIT does. libgcc sorts the table, with malloc and under its lock, at the next throw.
static void register_frames() {
    static char code[16];
    struct __attribute__((packed, aligned(8))) {
        uint32_t common_length = 12, common_id = 0;
        uint8_t common[8] = {1, 0, 1, 0x78, 16, 0, 0, 0};
        uint32_t length = 20, back_to_common = 20;
        char *start = code;
        uint64_t bytes = sizeof code;
        uint32_t end = 0;
    } table;
    __register_frame(&table);
    throw_and_catch();
    __deregister_frame(&table);
}

static void load_and_unload() {
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    CHECK(plugin);
    free(((char *(*)(const char *))dlsym(plugin, "plugin_copy"))("text"));
    CHECK(dlclose(plugin) == 0);
}

static void iterate() {
    dl_iterate_phdr([](dl_phdr_info *, size_t, void *) { return allocate(), 0; }, nullptr);
}

static void start_thread() { std::thread(allocate).join(); }

static void fork_and_allocate() {
    int status;
    if (fork() == 0) allocate(), _exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

int main() {
    another_thread_holds_the_loaders_lock();
    a_child_inherits_the_loaders_lock();
    std::vector<std::thread> threads;
    for (auto work : {throw_and_catch, register_frames, load_and_unload, iterate, start_thread, fork_and_allocate}) {
        threads.emplace_back([work] {
            for (int round = 0; round < 100; round++) work();
        });
    }
    for (auto &thread : threads) thread.join();
}
