/* Carries out one order from each line of its input, and then answers with a line. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    char order[16], *block = NULL;
    size_t number, size = 0;
    pid_t worker = 0;
    while (scanf("%15s %zu", order, &number) == 2) {
        if (strcmp(order, "malloc") == 0) {
            block = malloc(size = number << 20);
        } else if (strcmp(order, "mmap") == 0) {
            size = number << 20;
            block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        } else if (strcmp(order, "fill") == 0) {
            memset(block, (int)number, size);
        } else if (strcmp(order, "pin") == 0) {
            cpu_set_t cpus;
            CPU_ZERO(&cpus);
            CPU_SET(number, &cpus);
            if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) return 1;
        } else if (strcmp(order, "fork") == 0) {
            /* The worker asks for that many MiB, and answers in its parent's place. */
            if ((worker = fork()) != 0) continue;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (number > 0) block = malloc(number << 20);
            dprintf(1, "done\n");
            for (;;) pause();
        } else if (strcmp(order, "kill") == 0) {
            if (worker <= 0 || kill(worker, (int)number) != 0 || wait(NULL) != worker) return 1;
        } else {
            return 2;
        }
        dprintf(1, "done\n");
    }
    return 0;
}
