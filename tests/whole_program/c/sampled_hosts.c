/* Programs whose shape is hard on the sampler. */
#include "check.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* Each does the same work, of about 30 samples, and leaves a dump. */
static void workers(void) {
    free(malloc(1));
    for (int worker = 0; worker < 12; worker++) {
        if (fork() == 0) {
            for (int i = 0; i < 1000; i++) CHECK(malloc(16 * KIB));
            exit(0);
        }
    }
    while (wait(NULL) > 0) {}
    _exit(0);
}

static char *top;

static void allocate_and_end(void) {
    for (int i = 0; i < 30000; i++) free(malloc(64));
    _exit(0);
}

static void *flip_page(void *unused) {
    for (;;) mprotect(top, 4096, PROT_READ), mprotect(top, 4096, PROT_NONE);
    return unused;
}

/* The switch is not in the unwinding tables, so a walk goes on above the new stack. */
static void beside_a_page_that_comes_and_goes(void) {
#ifdef __x86_64__
    top = (char *)mmap(NULL, 68 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 64 * KIB;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, flip_page, NULL) == 0);
    __asm__ volatile("mov %0, %%rsp; call *%1" : : "r"(top), "r"(allocate_and_end) : "memory");
#endif
}

int main(int argc, char **argv) {
    CASE(workers)
    CASE(beside_a_page_that_comes_and_goes)
    return 2;
}
