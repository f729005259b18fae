/* Holds known amounts of memory in known functions. Prints a line at each stop, and reads one. */
#include "check.h"
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>

#define SITE __attribute__((noinline)) static

static void stop(void) {
    char byte;
    CHECK(write(1, "\n", 1) == 1 && read(0, &byte, 1) >= 0);
}

static void *filled(void *block, size_t size) {
    CHECK(block);
    return memset(block, 'x', size);
}

SITE void sort_in_scratch(void) { free(filled(malloc(12 * MIB), 12 * MIB)); }

__attribute__((always_inline)) static inline void add_leaf(void) { filled(malloc(MIB), MIB); }

SITE void build_index(int leaves) {
    while (leaves--) add_leaf();
}

SITE void copy_name(void) {
    static char name[2 * MIB];
    CHECK(strdup(filled(name, sizeof name - 1)));
}

SITE void odd_name(void) __asm__("\"<script>a;b&c 12\"");
SITE void odd_name(void) { filled(malloc(MIB), MIB); }

/* Its symbol outlives `strip` under -rdynamic, and lies just before a function whose does not. */
void exported_neighbour(void) { filled(malloc(MIB), MIB); }

SITE void fill_cache(void) { filled(malloc(3 * MIB), 3 * MIB); }

static void stages(void) {
    sort_in_scratch();
    build_index(4);
    copy_name();
    odd_name();
    exported_neighbour();
    stop();
    fill_cache();
    stop();
}

SITE void leak(void) {
    while (malloc(MIB)) {}
}

static void aborts_when_refused(void) {
    leak();
    abort();
}

/* In the two-node guest, CPUs 0 and 1 are node 0's, and 2 and 3 are node 1's. */
static void run_on(unsigned long cpus) { CHECK(syscall(SYS_sched_setaffinity, 0, 8, &cpus) == 0); }

SITE void local_table(void) { filled(malloc(8 * MIB), 8 * MIB); }

SITE void chosen_table(void) {
    void *(*on_node)(size_t, int) = dlsym(RTLD_DEFAULT, "numapool_alloc_on_node");
    filled(on_node(4 * MIB, 1), 4 * MIB);
}

SITE void strayed_table(void) {
    unsigned long node_1 = 2;
    void *block = filled(malloc(8 * MIB), 8 * MIB);
    CHECK(syscall(SYS_mbind, block, 6 * MIB, MPOL_BIND, &node_1, 64, MPOL_MF_MOVE) == 0);
}

static void two_nodes(void) {
    void *(*create)(const char *, size_t) = dlsym(RTLD_DEFAULT, "numapool_account_new");
    void *(*enter)(void *) = dlsym(RTLD_DEFAULT, "numapool_account_enter");
    enter(create("tenant-7", 0));
    local_table();
    enter(NULL);
    chosen_table();
    strayed_table();
    stop();
}

/* Too large to be placed for a thread that may roam, so it lands where it is first written. */
SITE char *shared_array(void) { return malloc(32 * MIB); }

static void first_touch(void) {
    char *array = shared_array();
    run_on(0x3);
    filled(array, 24 * MIB);
    run_on(0xc);
    filled(array + 24 * MIB, 8 * MIB);
    stop();
}

int main(int argc, char **argv) {
    CASE(stages)
    CASE(aborts_when_refused)
    CASE(two_nodes)
    CASE(first_touch)
    return 2;
}
