/* Allocates from every kind of stack, in functions whose names say which. Built without frame
 * pointers. The blocks are kept, so that the dump at exit has them. */
#include "check.h"
#include <alloca.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

/* Neither inlined nor cloned. Each function ends in USE, so that no call becomes a jump. */
#define FRAME __attribute__((noipa))
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")
#define LEAF(name) FRAME void name(void) { USE(malloc(100)); }

LEAF(in_odd_frames)
LEAF(in_handler)
LEAF(in_small_thread)
LEAF(in_coroutine)
LEAF(in_jit_code)
LEAF(in_corrupt_frame)

FRAME void realigned(size_t size) {
    _Alignas(256) char aligned[256];
    char *more = alloca(size);
    USE(aligned);
    in_odd_frames();
    USE(more);
}

FRAME void growing(size_t size) {
    char *more = alloca(size);
    realigned(size);
    USE(more);
}

FRAME int vast(const void *left, const void *right) {
    char room[100000];
    growing(5000);
    USE(room);
    return left < right;
}

FRAME void handler(int signal) {
    in_handler();
    USE(signal);
}

FRAME void interrupted(void) {
    stack_t own = {.ss_sp = malloc(64 * KIB), .ss_size = 64 * KIB};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    CHECK(sigaltstack(&own, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
    USE(raise(SIGUSR1));
}

FRAME void *small_thread(void *unused) {
    in_small_thread();
    CHECK(!malloc((size_t)1 << 60));
    return unused;
}

/* The stack ends at a closed page on either side. */
FRAME void run_coroutine(void (*body)(void)) {
    static ucontext_t home, coroutine;
    char *pages = mmap(NULL, 192 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(pages + 64 * KIB, 64 * KIB, PROT_READ | PROT_WRITE) == 0);
    CHECK(getcontext(&coroutine) == 0);
    coroutine.uc_stack = (stack_t){.ss_sp = pages + 64 * KIB, .ss_size = 64 * KIB};
    coroutine.uc_link = &home;
    makecontext(&coroutine, body, 0);
    CHECK(swapcontext(&home, &coroutine) == 0 && munmap(pages, 192 * KIB) == 0);
}

FRAME void coroutine(void) {
    in_coroutine();
    USE(0);
}

FRAME void run_jit_code(void) {
    /* Calls its argument. */
#ifdef __x86_64__
    const uint8_t code[] = {0x55, 0x48, 0x89, 0xfd, 0xff, 0xd7, 0x5d, 0xc3};
#else
    const uint32_t code[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
    char *page = mmap(NULL, sizeof code, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memcpy(page, code, sizeof code), sizeof code, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(page, page + sizeof code);
    for (int round = 0; round < 2; round++) ((void (*)(void (*)(void)))page)(in_jit_code);
}

/* Allocates while its saved frame pointer and return address are these. */
FRAME void corrupt(uintptr_t frame, uintptr_t return_address) {
    volatile uintptr_t *saved = __builtin_frame_address(0), real[] = {saved[0], saved[1]};
    saved[0] = frame;
    saved[1] = return_address ? return_address : real[1];
    in_corrupt_frame();
    saved[0] = real[0];
    saved[1] = real[1];
}

FRAME void corrupt_in_many_ways(void) {
    /* This makes the function's rule depend on the frame pointer. */
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    uintptr_t rubbish[] = {1, here - 64, here + 3, here + 32 * KIB, (uintptr_t)malloc(8), -8ul, 1ul << 47};
    for (size_t at = 0; at < COUNT(rubbish); at++) {
        corrupt(rubbish[at], 0);
        corrupt(here, rubbish[at]);
    }
    /* Real code, whose rules do not fit this stack. */
    for (uintptr_t offset = 0; offset < 3000; offset += 7) {
        corrupt(here + offset * 8, (uintptr_t)in_odd_frames + offset);
        corrupt(here + offset * 8, (uintptr_t)qsort + offset);
    }
}

FRAME void every_kind_of_stack(void) {
    pthread_t thread;
    pthread_attr_t small;
    /* A process's first refusal reads the nodes' distances, which takes more stack than a dump. */
    CHECK(!malloc((size_t)1 << 60));
    int (*on_refusal)(const char *) = dlsym(RTLD_DEFAULT, "numapool_profile_on_refusal");
    CHECK(on_refusal("refusal") == 0);
    CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN));
    CHECK(!pthread_create(&thread, &small, small_thread, NULL) && !pthread_join(thread, NULL));
    char two[2] = "";
    qsort(two, 2, 1, vast);
    interrupted();
    run_coroutine(coroutine);
    run_jit_code();
    run_coroutine(corrupt_in_many_ways);
    USE(0);
}

/* The two plugins' calls are at the same addresses, in frames of different sizes. */
FRAME void plugins_in_turn(void) {
    void *first_place = NULL;
    for (int round = 0; round < 4; round++) {
        void *plugin = dlopen(round % 2 ? "./second.so" : "./first.so", RTLD_NOW);
        CHECK(plugin);
        void (*call)(void (*)(void)) = dlsym(plugin, round % 2 ? "plugin_b" : "plugin_a");
        if (!first_place) first_place = call;
        CHECK(call == first_place);
        call(NULL);
        CHECK(dlclose(plugin) == 0);
    }
}

FRAME void plugins_in_a_sandbox(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(filter), filter}) == 0);
    plugins_in_turn();
    USE(0);
}

static _Atomic int is_inside, is_over;

/* Never returns, since the plugin that called it is unloaded meanwhile. */
FRAME void allocate_until_over(void) {
    for (is_inside = 1; !is_over;) free(malloc(100));
    is_inside = 0;
    for (;;) pause();
}

FRAME void *enter_plugin(void *call) {
    ((void (*)(void (*)(void)))call)(allocate_until_over);
    return NULL;
}

FRAME void plugins_unloaded_under_a_thread(void) {
    pthread_t thread;
    void *plugin = dlopen("./first.so", RTLD_NOW);
    CHECK(plugin && !pthread_create(&thread, NULL, enter_plugin, dlsym(plugin, "plugin_a")));
    while (!is_inside) sched_yield();
    for (int round = 0; round < 1000; round++) {
        CHECK(dlclose(plugin) == 0);
        CHECK((plugin = dlopen(round % 2 ? "./first.so" : "./second.so", RTLD_NOW)));
    }
    for (is_over = 1; is_inside;) sched_yield();
}

int main(int argc, char **argv) {
    CASE(every_kind_of_stack)
    CASE(plugins_in_turn)
    CASE(plugins_in_a_sandbox)
    CASE(plugins_unloaded_under_a_thread)
    return 2;
}
