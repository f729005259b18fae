/* A library that allocates as it is loaded and unloaded, with thread-local storage that the loader
 * has to allocate. */
#include "check.h"
#include <pthread.h>

static __thread char scratch[100000];
char *plugin_greeting;

static void allocate(void) { free(memset(malloc(100000), 1, 100000)); }

__attribute__((constructor)) static void on_load(void) {
    /* Registered before the allocator's own handlers when this is loaded with the program. */
    if (getenv("PLUGIN_FORK_HANDLERS")) CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    plugin_greeting = strdup("loaded");
}

__attribute__((destructor)) static void on_unload(void) { free(plugin_greeting); }

char *plugin_copy(const char *text) { return strdup(strcpy(scratch, text)); }
