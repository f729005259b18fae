/* A library that allocates as it is loaded and unloaded, with thread-local storage that the loader
 * has to allocate. */
#include "check.h"
#include <pthread.h>

static __thread char scratch[100000];
/* Two loaded copies of this library share the exported one, so each frees only its own. */
char *plugin_greeting;
static char *own_greeting;

static void allocate(void) { free(memset(malloc(100000), 1, 100000)); }

__attribute__((constructor)) static void on_load(void) {
    /* Registered before the allocator's own handlers when this is loaded with the program. */
    if (getenv("PLUGIN_FORK_HANDLERS")) CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    own_greeting = strdup("loaded");
    if (!plugin_greeting) plugin_greeting = own_greeting;
}

__attribute__((destructor)) static void on_unload(void) { free(own_greeting); }

char *plugin_copy(const char *text) { return strdup(strcpy(scratch, text)); }
