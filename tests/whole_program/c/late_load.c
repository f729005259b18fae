/* A C program that meets numapool, or C++, only through dlopen. */
#include "check.h"
#include <pthread.h>

static void *library;

static void *allocate_and_unload(void *node) {
    void *(*allocate)(size_t, int) = dlsym(library, "numapool_alloc_on_node");
    void (*give_back)(void *) = dlsym(library, "numapool_free");
    int (*pin)(int) = dlsym(library, "numapool_pin");
    CHECK(pin(-5) == -1 && pin(5000) == -1 && errno == EINVAL);
    for (size_t size = 1; size < 8 * MIB; size *= 3) {
        void *block = allocate(size, atoi(node));
        CHECK(block);
        give_back(memset(block, 1, size));
    }
    /* This thread's destructor, which is in the library, has yet to run. */
    CHECK(dlclose(library) == 0);
    return NULL;
}

static void the_library_can_be_opened_and_closed(void) {
    CHECK((library = dlopen(getenv("LIBRARY"), RTLD_NOW)) && !is_exported("malloc"));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, allocate_and_unload, getenv("NODE")) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
}

static void new_throws_in_a_plugin_with_its_own_runtime(void) {
    CHECK(is_exported("_Znwm") && !dlsym(RTLD_DEFAULT, "__cxa_throw"));
    void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    ((void (*)(void))dlsym(plugin, "failure_runs_the_handler_and_throws"))();
}

static void a_plugin_loads(void) { CHECK(dlopen(getenv("PLUGIN"), RTLD_NOW)); }

int main(int argc, char **argv) {
    CASE(a_plugin_loads)
    CASE(the_library_can_be_opened_and_closed)
    CASE(new_throws_in_a_plugin_with_its_own_runtime)
    return 2;
}
