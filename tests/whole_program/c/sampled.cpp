// Sampling as a C or C++ program sees it. Blocks are kept, so that the dumps have them.
#include "check.h"
#include <numapool.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <initializer_list>
#include <new>

#define SITE(name, ...) extern "C" void name() { __VA_ARGS__; }

static void *block;
static int node() { return atoi(getenv("NODE")); }

SITE(by_malloc, block = malloc(4096))
SITE(by_calloc, block = calloc(64, 64))
SITE(by_realloc, block = realloc(malloc(16), 4096))
SITE(by_aligned_alloc, block = aligned_alloc(256, 4096))
SITE(by_posix_memalign, CHECK(posix_memalign(&block, 64, 4096) == 0))
SITE(by_new, block = new char[4096])
SITE(by_aligned_new, block = operator new(4096, std::align_val_t(128), std::nothrow))
SITE(by_node, block = numapool_alloc_on_node(4096, node()))
SITE(before_resizing, block = malloc(16 * MIB))
SITE(by_resizing, CHECK(realloc(block, 8 * MIB) == block))
SITE(freed, free(malloc(4096)), delete new int, free(malloc(16 * MIB)))

static void every_way_in() {
    for (auto site : {by_malloc, by_calloc, by_realloc, by_aligned_alloc, by_posix_memalign, by_new,
                      by_aligned_new, by_node, before_resizing, by_resizing, freed}) {
        site();
    }
}

#define HOLD(name, size) SITE(name, for (size_t held = 0; held < 256 * MIB; held += size) CHECK(malloc(size)))
HOLD(small_1, 32)
HOLD(small_2, 32)
HOLD(small_3, 32)
HOLD(large, 32 * MIB)

static void sites_of_256_mib() { small_1(), large(), small_2(), small_3(); }

SITE(too_early, block = malloc(4096))
SITE(while_on, block = malloc(4096))
SITE(freed_while_off, block = malloc(4096))
SITE(too_late, block = malloc(4096))
SITE(in_child, block = malloc(4096))
SITE(after_refusal, block = malloc(4096))

static void switches_and_dumps() {
    too_early();
    CHECK(numapool_profile_start(SIZE_MAX) == -1 && errno == EINVAL);
    CHECK(numapool_profile_at_exit("missing/dump") == -1 && errno == ENOENT);
    CHECK(numapool_profile_at_exit(".") == -1 && errno == EISDIR);
    CHECK(numapool_profile_start(1) == 0);
    CHECK(numapool_profile_on_refusal("refusal") == 0 && numapool_profile_at_exit("exit-%p") == 0);
    CHECK(chdir("/") == 0);
    while_on();
    FAILS_WITH(ENOMEM, malloc((size_t)1 << 60));
    after_refusal();
    FAILS_WITH(ENOMEM, malloc((size_t)1 << 60));

    int status;
    pid_t child = fork();
    if (child == 0) in_child(), exit(0);
    CHECK(wait(&status) == child && status == 0);

    freed_while_off();
    numapool_profile_stop();
    free(block);
    too_late();
    printf("%d %d", getpid(), child);
}

// Until its standard input ends. Only a privileged user may read its memory.
static void keeping_secrets() {
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    by_malloc();
    puts("ready");
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
    CASE(every_way_in)
    CASE(sites_of_256_mib)
    CASE(switches_and_dumps)
    CASE(keeping_secrets)
    return 2;
}
