/* The awkward moments of a process's life. */
#include "check.h"
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

extern char *plugin_greeting;

static void churn(unsigned seed, int rounds) {
    char *blocks[16] = {0};
    size_t sizes[16] = {0};
    for (int round = 0; round < rounds; round++) {
        int slot = rand_r(&seed) % 16;
        CHECK(is_filled(blocks[slot], slot, sizes[slot]));
        free(blocks[slot]);
        size_t size = 1 + rand_r(&seed) % (round % 16 ? 2 * KIB : 1500 * KIB);
        CHECK((blocks[slot] = malloc(size)));
        memset(blocks[slot], slot, sizes[slot] = size < 256 ? size : 256);
    }
    for (int slot = 0; slot < 16; slot++) free(blocks[slot]);
}

static void in_threads(int count, void *(*work)(void *), void *argument) {
    pthread_t threads[8];
    for (int i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, work, argument) == 0);
    for (int i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static char *earliest, *early;
static void before_any_constructor(void) { earliest = strcpy(malloc(10), "earliest"); }
__attribute__((used, section(".preinit_array"))) static void (*preinit)(void) = before_any_constructor;
__attribute__((constructor)) static void before_main(void) { early = strdup("early"); }
__attribute__((destructor)) static void after_main(void) { churn(1, 100); }

static void allocation_before_and_after_main(void) {
    CHECK(!strcmp(earliest, "earliest") && !strcmp(early, "early"));
    CHECK(!strcmp(plugin_greeting, "loaded"));
    free(realloc(earliest, MIB));
    free(early);
}

static pthread_key_t key;
static atomic_int destructor_runs;

/* Arms itself again, so that it also runs after the allocator's own destructor. */
static void last_words(void *rounds) {
    churn(2, 200);
    destructor_runs++;
    if ((uintptr_t)rounds > 1) pthread_setspecific(key, (char *)rounds - 1);
}

static void *arm_destructor(void *allocates_first) {
    if (allocates_first) churn(3, 50);
    pthread_setspecific(key, (void *)4);
    return NULL;
}

static void allocation_after_thread_destructors(void) {
    CHECK(pthread_key_create(&key, last_words) == 0);
    in_threads(4, arm_destructor, NULL);
    size_t live = mallinfo2().uordblks;
    for (int round = 0; round < 50; round++) in_threads(4, arm_destructor, round % 2 ? &key : NULL);
    CHECK(destructor_runs == 51 * 4 * 4 && mallinfo2().uordblks == live);
}

static void *use_plugin(void *path) {
    for (int round = 0; round < 50; round++) {
        void *plugin = dlopen(path, RTLD_NOW);
        CHECK(plugin);
        char *copy = ((char *(*)(const char *))dlsym(plugin, "plugin_copy"))("text");
        CHECK(dlclose(plugin) == 0 && strcmp(copy, "text") == 0);
        free(copy);
        CHECK(dlopen("/no/such/library.so", RTLD_NOW) == NULL && dlerror());
    }
    return NULL;
}

static void dlopen_from_several_threads(void) { in_threads(4, use_plugin, getenv("PLUGIN")); }

static atomic_int is_over;

static void *churn_once(void *seed) {
    churn((uintptr_t)seed, 40);
    return NULL;
}

/* Threads come and go as well, and memory is given back, so that every lock gets taken. */
static void *churn_until_over(void *seed) {
    while (!is_over) {
        churn((uintptr_t)seed, 500);
        in_threads(1, churn_once, seed);
        malloc_trim(0);
    }
    return NULL;
}

static void a_thousand_forks_while_threads_allocate(void) {
    pthread_t threads[2];
    for (uintptr_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, churn_until_over, (void *)i) == 0);
    for (int round = 0; round < 1000; round++) {
        char *inherited = strdup("parent");
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            CHECK(strcmp(inherited, "parent") == 0);
            free(inherited);
            churn(round, 40);
            if (round % 10 == 0) in_threads(1, churn_once, NULL), malloc_trim(0);
            _exit(0);
        }
        int status;
        CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
        free(inherited);
    }
    is_over = 1;
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
}

static void *_Atomic handed_on;

static void *live_briefly(void *unused) {
    for (size_t size = 8; size <= 64 * KIB; size *= 2) free(memset(malloc(size), 1, size));
    free(atomic_exchange(&handed_on, malloc(500)));
    /* libc frees this one's buffer after the destructors have run. */
    CHECK(strerror(-1));
    return unused;
}

static void ten_thousand_threads_leave_nothing_behind(void) {
    /* One huge page, in any mapping, is as large as the growth that this looks for. */
    CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    glob_t nodes;
    CHECK(glob("/sys/devices/system/node/node[0-9]*", GLOB_NOCHECK, NULL, &nodes) == 0);
    for (int round = 0; round < 250; round++) in_threads(4, live_briefly, NULL);
    malloc_trim(0);
    size_t resident = own_status("VmRSS:"), live = mallinfo2().uordblks;
    for (int round = 0; round < 2500; round++) in_threads(4, live_briefly, NULL);
    /* What each node's pool keeps for reuse goes by the page. */
    CHECK(own_status("VmRSS:") < resident + nodes.gl_pathc * 512 * (size_t)getpagesize());
    malloc_trim(0);
    /* A leak of 200 bytes a thread would pass the bound. */
    CHECK(own_status("VmRSS:") < resident + 2 * MIB);
    CHECK(mallinfo2().uordblks <= live + 8 * KIB);
}

static void running_out_of_address_space(void) {
    /* Another node's pool may have address space left, for more small blocks than the list holds. */
    cpu_set_t here = {0};
    CPU_SET(sched_getcpu(), &here);
    CHECK(sched_setaffinity(0, sizeof here, &here) == 0);
    struct rlimit limit;
    getrlimit(RLIMIT_AS, &limit);
    limit.rlim_cur = own_status("VmSize:") + 64 * MIB;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    for (int round = 0; round < 2; round++) {
        /* Large blocks first and mostly untouched, so that little real memory is taken. */
        static void *blocks[200000];
        size_t count = 0, total = 0;
        for (size_t size = 32 * MIB; size >= 16; size /= 2) {
            errno = 0;
            while ((blocks[count] = malloc(size))) {
                total += size;
                CHECK(++count < COUNT(blocks));
            }
            CHECK(errno == ENOMEM);
        }
        CHECK(total >= 32 * MIB);
        FAILS_WITH(ENOMEM, calloc(1, MIB));
        FAILS_WITH(ENOMEM, aligned_alloc(MIB, MIB));
        FAILS_WITH(ENOMEM, realloc(blocks[count - 1], 64 * MIB));
        while (count) free(blocks[--count]);
    }
    churn(4, 1000);
}

int main(int argc, char **argv) {
    CHECK(is_exported("malloc"));
    CASE(allocation_before_and_after_main)
    CASE(allocation_after_thread_destructors)
    CASE(dlopen_from_several_threads)
    CASE(a_thousand_forks_while_threads_allocate)
    CASE(ten_thousand_threads_leave_nothing_behind)
    CASE(running_out_of_address_space)
    return 2;
}
