/* Holds 4 MiB on a second thread, whose id it prints. With an argument, the main thread ends. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_t main_thread;

static void *hold(void *waits_for_main) {
    if (waits_for_main) pthread_join(main_thread, NULL);
    memset(malloc(4 << 20), 1, 4 << 20);
    printf("%d\n", gettid());
    fflush(stdout);
    while (getchar() != EOF) {}
    exit(0);
}

int main(int count, char **arguments) {
    pthread_t thread;
    main_thread = pthread_self();
    pthread_create(&thread, NULL, hold, arguments[1]);
    if (count > 1) pthread_exit(NULL);
    return pthread_join(thread, NULL);
}
