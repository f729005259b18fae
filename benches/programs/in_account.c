/* Preloaded after libnumapool.so, puts every thread of an unchanged program inside one account. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <numapool.h>
#include <pthread.h>
#include <stdlib.h>

static numapool_account *account;

__attribute__((constructor)) static void enter_at_start(void) {
    account = numapool_account_new("program", 0);
    if (!account) abort();
    numapool_account_enter(account);
}

struct start {
    void *(*function)(void *);
    void *argument;
};

static void *enter_and_start(void *boxed) {
    struct start start = *(struct start *)boxed;
    numapool_account_enter(account);
    free(boxed);
    return start.function(start.argument);
}

__attribute__((visibility("default"))) int
pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    struct start *start = malloc(sizeof *start);
    if (!start) return EAGAIN;
    *start = (struct start){function, argument};
    return create(thread, attributes, enter_and_start, start);
}
