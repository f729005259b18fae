/* Takes the heap through growth, threads, fork, decay and a trim. `confined` does so under a
 * seccomp filter that kills on any call that neither this program nor glibc's malloc needs. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

enum { THREADS = 3, BLOCKS = 2000 };

static void *blocks[THREADS][BLOCKS];

static void *replace_blocks(void *row) {
    void **own = row;
    for (size_t at = 0; at < BLOCKS; at++) {
        size_t size = at % 100 ? 16 + at * 7 % 3000 : 300 * KIB;
        free(own[at]);
        CHECK(own[at] = at % 3 ? malloc(size) : calloc(1, size));
        CHECK(own[at] = realloc(memset(own[at], 1, 16), 2 * size));
    }
    return NULL;
}

static void work(void) {
    /* The second round frees the blocks of threads that have ended. */
    for (int round = 0; round < 2; round++) {
        pthread_t threads[THREADS];
        for (int at = 0; at < THREADS; at++) {
            CHECK(pthread_create(&threads[at], NULL, replace_blocks, blocks[at]) == 0);
        }
        for (int at = 0; at < THREADS; at++) CHECK(pthread_join(threads[at], NULL) == 0);
    }
    char *growing = NULL;
    for (size_t size = MIB; size <= 128 * MIB; size *= 2) {
        CHECK(growing = realloc(growing, size));
        growing[size - 1] = 1;
    }
    free(growing);
    CHECK(malloc((size_t)1 << 60) == NULL);

    int status;
    pid_t child = fork();
    if (child == 0) _exit(replace_blocks(blocks[0]) != NULL);
    CHECK(waitpid(child, &status, 0) == child && status == 0);

    for (int tick = 0; tick < 25; tick++) {
        free(malloc(MIB));
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    malloc_trim(0);
    CHECK(mallinfo2().arena > 0);
}

/* Prints where the library's code is, so that its system calls can be told by their address. */
static void traced(void) {
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, " r-xp ") && strstr(line, "libnumapool.so")) puts(strtok(line, " "));
    }
    CHECK(puts("") >= 0 && fflush(stdout) == 0);
    work();
}

#define ALLOW(name) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void confined(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        /* glibc's malloc. */
        ALLOW(brk), ALLOW(mmap), ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise),
        ALLOW(futex), ALLOW(getrandom),
        /* Threads, fork, sleep and exit. */
        ALLOW(clone), ALLOW(clone3), ALLOW(rseq), ALLOW(set_robust_list), ALLOW(rt_sigaction),
        ALLOW(rt_sigprocmask), ALLOW(wait4), ALLOW(clock_nanosleep), ALLOW(write), ALLOW(exit),
        ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {COUNT(rules), rules};
    /* Or glibc would read a file before it trims a thread's arena. */
    mallopt(M_ARENA_MAX, 1);
    CHECK(clearenv() == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    work();
}

int main(int argc, char **argv) {
    CHECK(is_exported("malloc") == (getenv("IS_CONTROL") == NULL));
    CASE(work)
    CASE(traced)
    CASE(confined)
    return 2;
}
