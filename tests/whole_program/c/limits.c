/* A program that knows nothing of numapool, under a limit of 64 MiB. Those cases whose names begin
 * with "asks" look its calls up by name. */
#include "check.h"

#include <malloc.h>
#include <numapool.h>
#include <pthread.h>
#include <sys/wait.h>

static void **blocks;

/* Links blocks of `size` into a list until malloc refuses, and returns their bytes. */
static size_t fill(size_t size) {
    size_t given = 0;
    for (void **block; errno = 0, (block = malloc(size)); given += size) {
        CHECK(given < 1024 * MIB);
        *block = blocks;
        blocks = block;
    }
    CHECK(errno == ENOMEM);
    return given;
}

static void *free_all(void *unused) {
    for (void **next; blocks; blocks = next) {
        next = *blocks;
        free(blocks);
    }
    return unused;
}

static void null_comes_near_the_limit(void) {
    size_t sizes[] = {64, 4 * KIB, 256 * KIB, 3 * MIB, 20 * MIB};
    for (size_t n = 0; n < COUNT(sizes); n++) {
        size_t given = fill(sizes[n]);
        CHECK(given <= 64 * MIB && given + sizes[n] > 62 * MIB);
        char *kept = (char *)blocks;
        FAILS_WITH(ENOMEM, calloc(1, 21 * MIB));
        FAILS_WITH(ENOMEM, realloc(kept, 60 * MIB));
        free_all(NULL);
    }
}

/* For two nodes, each with that limit. Says where the pages are, as the kernel has it. */
static void a_full_node_spills_to_the_other(void) {
    size_t given = fill(256 * KIB), on_node[2] = {0};
    for (void **block = blocks; block; block = *block) {
        int node = node_of_page(block);
        CHECK(node < 2);
        on_node[node] += 256 * KIB;
    }
    CHECK(given > 126 * MIB && on_node[0] <= 64 * MIB && on_node[1] <= 64 * MIB);
}

static void *free_all_later(void *unused) {
    usleep(200000);
    return free_all(unused);
}

static void a_waiter_is_served_when_another_thread_frees(void) {
    for (size_t size = 64; size <= MIB; size *= 128) {
        for (size_t given = 0; given < 48 * MIB; given += size) {
            void **block = malloc(size);
            CHECK(block);
            *block = blocks;
            blocks = block;
        }
        pthread_t other;
        CHECK(pthread_create(&other, NULL, free_all_later, NULL) == 0);
        void *large = malloc(32 * MIB);
        CHECK(large && pthread_join(other, NULL) == 0);
        free(large);
    }
}

static void asks_why_and_raises_the_limit(void) {
    __typeof__(numapool_last_refusal) *last_refusal = dlsym(RTLD_DEFAULT, "numapool_last_refusal");
    __typeof__(numapool_set_limit) *set_limit = dlsym(RTLD_DEFAULT, "numapool_set_limit");
    struct numapool_refusal why;
    CHECK(last_refusal(&why, sizeof why) == -1 && errno == ENOENT);
    fill(MIB);
    CHECK(last_refusal(&why, sizeof why) == 0 && strcmp(why.cause, "limit") == 0);
    CHECK(why.requested_bytes == MIB && why.limit_bytes == 64 * MIB && why.live_bytes > 62 * MIB);
    CHECK(why.held_bytes <= 64 * MIB && strstr(why.message, "raise the limit"));
    CHECK(set_limit(why.node, 100) == -1 && set_limit(999, MIB) == -1 && errno == EINVAL);
    CHECK(set_limit(why.node, 96 * MIB) == 0 && fill(MIB) >= 31 * MIB);
    CHECK(set_limit(why.node, NUMAPOOL_NO_LIMIT) == 0 && malloc(128 * MIB));
}

static void asks_and_pins_on_a_full_heap(void) {
    __typeof__(numapool_pin) *pin = dlsym(RTLD_DEFAULT, "numapool_pin");
    __typeof__(numapool_node_of) *node_of = dlsym(RTLD_DEFAULT, "numapool_node_of");
    for (size_t size = MIB; size >= 16; size /= 2) fill(size);
    CHECK(pin(node_of(blocks)) == 0 && pin(999) == -1 && errno == EINVAL);
}

static void realloc_grows_into_a_freed_neighbour(void) {
    char *volatile first = malloc(24 * MIB), *volatile second = malloc(24 * MIB);
    free(second);
    CHECK(realloc(first, 56 * MIB));
}

static void child_can_fill(size_t bytes) {
    int status = 1;
    if (fork() == 0) _exit(fill(MIB) < bytes);
    CHECK(wait(&status) > 0 && status == 0);
}

static pthread_barrier_t step;

static void *trim_on_demand(void *unused) {
    for (;; pthread_barrier_wait(&step)) pthread_barrier_wait(&step), malloc_trim(0);
    return unused;
}

static void a_child_gets_what_was_being_given_back(void) {
    pthread_t other;
    pthread_barrier_init(&step, NULL, 2);
    CHECK(pthread_create(&other, NULL, trim_on_demand, NULL) == 0);
    for (int round = 0; round < 30; round++) {
        char *volatile block = malloc(48 * MIB);
        for (size_t at = 0; at < 48 * MIB; at += 4 * KIB) ((volatile char *)block)[at] = 1;
        free(block);
        pthread_barrier_wait(&step);
        usleep(10 * round);
        child_can_fill(56 * MIB);
        pthread_barrier_wait(&step);
    }
}

static void *cache_and_sleep(void *unused) {
    void *volatile pair[2];
    for (int n = 0; n < 6; n++) {
        pair[n % 2] = malloc(MIB);
        if (n % 2) free(pair[0]), free(pair[1]);
    }
    pthread_barrier_wait(&step);
    pause();
    return unused;
}

static void a_child_gets_what_other_threads_had_cached(void) {
    pthread_t other;
    pthread_barrier_init(&step, NULL, 2);
    for (int n = 0; n < 24; n++, pthread_barrier_wait(&step))
        CHECK(pthread_create(&other, NULL, cache_and_sleep, NULL) == 0);
    child_can_fill(56 * MIB);
}

static void is_refused_and_sleeps(void) {
    fill(MIB);
    CHECK(write(1, "full\n", 5) == 5);
    pause();
}

int main(int argc, char **argv) {
    CASE(null_comes_near_the_limit)
    CASE(a_waiter_is_served_when_another_thread_frees)
    CASE(a_full_node_spills_to_the_other)
    CASE(asks_why_and_raises_the_limit)
    CASE(asks_and_pins_on_a_full_heap)
    CASE(realloc_grows_into_a_freed_neighbour)
    CASE(a_child_gets_what_was_being_given_back)
    CASE(a_child_gets_what_other_threads_had_cached)
    CASE(is_refused_and_sleeps)
    return 2;
}
