/* Holds known amounts for another process to look at, and does what daemons do to descriptors. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, DESCRIPTORS = 1010 };

static void hold_until_input_ends(void) {
    printf("%d\n", getpid());
    fflush(stdout);
    while (getchar() != EOF) {}
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    void *kept = malloc(4 * MIB);
    free(malloc(8 * MIB));

    if (strcmp(mode, "fork") == 0) {
        if (fork() == 0) {
            free(kept);
            kept = malloc(14 * MIB);
            hold_until_input_ends();
            exit(0);
        }
        int status;
        wait(&status);
        free(malloc(MIB));
        return status != 0;
    }
    if (strcmp(mode, "reuse") == 0) {
        /* Whatever numbers the allocator had now stand for the program's own file. */
        int own = open(arguments[2], O_WRONLY | O_CREAT, 0600);
        for (int number = own + 1; number < DESCRIPTORS; number++) {
            if (fcntl(number, F_GETFD) >= 0) dup2(own, number);
        }
        free(malloc(10 * MIB));
    }
    if (strcmp(mode, "share") == 0) {
        /* Whatever numbers the allocator gave up are now the program's, for the same file. */
        int own = open(arguments[2], O_RDONLY), status;
        char is_own[DESCRIPTORS] = {0};
        for (int number = own + 1; number < DESCRIPTORS; number++) {
            is_own[number] = fcntl(number, F_GETFD) < 0 && dup2(own, number) == number;
        }
        if (fork() == 0) {
            for (int number = 0; number < DESCRIPTORS; number++) {
                if (is_own[number] && fcntl(number, F_GETFD) < 0) _exit(1);
            }
            _exit(0);
        }
        wait(&status);
        hold_until_input_ends();
        return own < 0 || status != 0;
    }
    hold_until_input_ends();
    return 0;
}
