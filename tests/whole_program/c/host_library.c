/* A library as hosts have them: one with a lock that it holds across fork, and a plugin that is
 * loaded with RTLD_DEEPBIND, whose malloc is therefore glibc's. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *allocate(void *unused) {
    free(malloc(3 << 20));
    return unused;
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }

/* As a library does that restarts its workers after a fork. */
static void await_a_new_thread(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, allocate, NULL) || pthread_join(thread, NULL)) abort();
}

/* It runs before the preload's constructor, and before the process's first malloc. */
__attribute__((constructor)) static void register_handlers(void) {
    if (getenv("LIBRARY_LOCKS")) pthread_atfork(take_lock, give_lock, give_lock);
    if (getenv("LIBRARY_AWAITS")) {
        pthread_atfork(await_a_new_thread, await_a_new_thread, await_a_new_thread);
    }
}

void allocate_under_the_lock(void) {
    take_lock();
    allocate(NULL);
    give_lock();
}

void *library_allocate(size_t size) { return memset(malloc(size), 7, size); }
void library_free(void *block) { free(block); }
