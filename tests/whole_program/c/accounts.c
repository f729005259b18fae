/* Accounts through numapool.h. */
#include "check.h"

#include <numapool.h>
#include <pthread.h>
#include <sys/wait.h>

static void *blocks[4096];

static void *free_all(void *unused) {
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    memset(blocks, 0, sizeof blocks);
    return unused;
}

static void counts(void) {
    numapool_account *account = numapool_account_new("request \xff", 0);
    CHECK(account && numapool_account_enter(account) == NULL);
    size_t granted = 0;
    for (size_t i = 0; i < COUNT(blocks); i++) {
        size_t size = 1 + i * i % 5000 + (i % 500 ? 0 : 3 * MIB);
        if (i % 4 == 0) blocks[i] = malloc(size);
        if (i % 4 == 1) blocks[i] = calloc(1, size);
        if (i % 4 == 2) CHECK(posix_memalign(&blocks[i], 256, size) == 0);
        if (i % 4 == 3) blocks[i] = realloc(malloc(8), size);
        granted += malloc_usable_size(blocks[i]);
        CHECK(numapool_account_live_bytes(account) == granted);
    }
    CHECK(numapool_account_enter(NULL) == account);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, free_all, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(numapool_account_live_bytes(account) == 0);
    CHECK(numapool_account_peak_bytes(account) >= granted && numapool_account_peak_bytes(account) <= granted + 16);
    numapool_account_release(account);
}

static void refuses(void) {
    numapool_account *account = numapool_account_new("query", MIB);
    numapool_account_enter(account);
    FAILS_WITH(ENOMEM, malloc(2 * MIB));
    FAILS_WITH(ENOMEM, malloc(SIZE_MAX));
    size_t count = 0;
    while ((blocks[count] = malloc(KIB))) CHECK(++count < COUNT(blocks));
    CHECK(count == 1024);
    FAILS_WITH(ENOMEM, calloc(1, 1));
    struct numapool_refusal why;
    CHECK(numapool_last_refusal(&why, sizeof why) == 0 && strcmp(why.cause, "account") == 0);
    CHECK(why.limit_bytes == MIB && why.live_bytes == MIB);
    /* Our own calls still work, and the block's limit holds from outside too. */
    CHECK(numapool_pin(numapool_node_of(blocks[0])) == 0 && numapool_account_new("another", 0));
    numapool_account_enter(NULL);
    memset(blocks[0], 7, KIB);
    CHECK(!realloc(blocks[0], 2 * KIB) && is_filled(blocks[0], 7, KIB));
    CHECK(malloc(2 * MIB));
    free_all(NULL);
    numapool_account_enter(account);
    CHECK(malloc(MIB));
}

static void stale_handles_are_harmless(void) {
    numapool_account *kept = numapool_account_new(NULL, 0), *gone = numapool_account_new("gone", 0);
    numapool_account_enter(kept);
    numapool_account_release(kept);
    numapool_account_release(kept);
    blocks[0] = malloc(KIB);
    /* Only its block keeps it while the thread is outside. */
    numapool_account_enter(numapool_account_enter(NULL));
    blocks[1] = malloc(KIB);
    CHECK(numapool_account_enter(NULL) == kept && numapool_account_live_bytes(kept) == 2 * KIB);

    numapool_account_release(gone);
    numapool_account *next = numapool_account_new("next", 0);
    numapool_account_release(gone);
    numapool_account_release(NULL);
    numapool_account_enter(gone);
    CHECK(malloc(KIB) && numapool_account_enter(next) == NULL && malloc(64));
    CHECK(numapool_account_live_bytes(next) == 64 && numapool_account_live_bytes(gone) == 0);
}

static pthread_barrier_t turn;

static void *hold_a_tab_open(void *account) {
    numapool_account_enter(account);
    blocks[0] = malloc(KIB);
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    return NULL;
}

static void forks(void) {
    numapool_account *account = numapool_account_new("request", 0);
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    CHECK(pthread_create(&thread, NULL, hold_a_tab_open, account) == 0);
    pthread_barrier_wait(&turn);
    numapool_account_enter(account);
    blocks[1] = malloc(MIB);
    int status;
    if (fork() == 0) {
        CHECK(numapool_account_live_bytes(account) == MIB + KIB);
        free_all(NULL);
        CHECK(numapool_account_live_bytes(account) == 0 && malloc(8 * MIB));
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(numapool_account_live_bytes(account) == MIB + KIB && numapool_account_peak_bytes(account) == MIB + KIB);
}

static _Atomic int is_done;

static void *churn(void *account) {
    numapool_account_enter(account);
    while (!is_done) free(malloc(MIB));
    return NULL;
}

/* Only one of the threads' blocks fits at a time, and a small one always fits beside it. */
static void races(void) {
    numapool_account *account = numapool_account_new("request", 3 * MIB / 2);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) CHECK(pthread_create(&threads[i], NULL, churn, account) == 0);
    numapool_account_enter(account);
    for (int i = 0; i < 100000; i++) {
        int status;
        CHECK((blocks[0] = malloc(40000)));
        free(blocks[0]);
        if (i % 2500 != 0) continue;
        /* A child has the others' blocks, but not their bookings. */
        if (fork() == 0) _exit(numapool_account_live_bytes(account) == 0 && !malloc(MIB));
        CHECK(wait(&status) > 0 && status == 0);
    }
    is_done = 1;
    CHECK(numapool_account_peak_bytes(account) <= 3 * MIB / 2);
}

int main(int argc, char **argv) {
    CASE(counts)
    CASE(refuses)
    CASE(stale_handles_are_harmless)
    CASE(forks)
    CASE(races)
    return 2;
}
