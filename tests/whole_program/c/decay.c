/* Idle memory going back: in slices, in a program that seldom calls, and from the background. */
#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

/* Calls no malloc, so that asking changes nothing. */
static unsigned long long field_of(const char *path, const char *field, int base) {
    char text[8192] = "";
    int file = open(path, O_RDONLY);
    CHECK(file >= 0 && read(file, text, sizeof text - 1) > 0 && close(file) == 0 && strstr(text, field));
    return strtoull(strstr(text, field) + strlen(field), NULL, base);
}

static size_t resident(void) { return field_of("/proc/self/status", "VmRSS:", 10) * KIB; }
static int threads(void) { return field_of("/proc/self/status", "Threads:", 10); }

/* Freed in a scattered order, so that the blocks left in a thread's cache pin many slabs. */
static void fill_and_free(size_t size) {
    static char *blocks[1 << 18];
    size_t count = 128 * MIB / size;
    CHECK(count <= COUNT(blocks));
    for (size_t n = 0; n < count; n++) blocks[n] = memset(malloc(size), 1, size);
    CHECK(resident() > 128 * MIB);
    for (size_t n = 0; n < count; n++) free(blocks[n * 4099 % count]);
}

static void sleep_until_it_is_back(void) {
    for (int tick = 0; resident() > 16 * MIB; tick++) CHECK(tick < 6000 && usleep(10000) == 0);
}

static void a_hundred_calls_a_second_are_enough(void) {
    /* A busy thread looks at the clock least often. */
    for (int n = 0; n < 100000; n++) free(malloc(64));
    fill_and_free(64 * KIB);
    for (int calls = 0; resident() > 16 * MIB; calls += 2) {
        CHECK(calls < 400 && usleep(20000) == 0);
        free(malloc(64));
    }
    CHECK(threads() == 1);
}

static void no_call_gives_back_much(void) {
    fill_and_free(64 * KIB);
    for (size_t before = resident(); before > 16 * MIB;) {
        free(malloc(64));
        size_t after = resident();
        CHECK(after + 64 * MIB > before);
        before = after;
    }
}

static void memory_goes_back_while_the_program_sleeps(void) {
    for (size_t size = 512; size <= 2 * MIB; size *= 64) {
        fill_and_free(size);
        sleep_until_it_is_back();
        CHECK(threads() == 2);
    }
}

static void it_takes_no_signal_and_sleeps_until_there_is_work(void) {
    char path[300] = "";
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));)
        if (atoi(task->d_name) > 0 && atoi(task->d_name) != getpid())
            sprintf(path, "/proc/self/task/%s/status", task->d_name);
    for (int round = 0; round < 2; round++) {
        fill_and_free(4 * KIB);
        sleep_until_it_is_back();
        /* Two seconds are eight of its periods. */
        for (unsigned long long before = 0, after, tries = 0;; before = after, tries++) {
            if ((after = field_of(path, "voluntary_ctxt_switches:", 10)) == before) break;
            CHECK(tries < 20 && sleep(2) == 0);
        }
    }
    unsigned long long wanted = 1 << (SIGTERM - 1) | 1 << (SIGINT - 1) | 1 << (SIGCHLD - 1);
    CHECK((field_of(path, "SigBlk:", 16) & wanted) == wanted);
}

static void a_forked_child_starts_its_own(void) {
    fill_and_free(64 * KIB);
    int status;
    if (fork() == 0) {
        CHECK(threads() == 1);
        fill_and_free(64 * KIB);
        sleep_until_it_is_back();
        pthread_exit(NULL);
    }
    CHECK(wait(&status) > 0 && status == 0);
    sleep_until_it_is_back();
}

static int holding[2], done[2];

static int hold(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)object, (void)size, (void)unused;
    char byte = 0;
    CHECK(write(holding[1], &byte, 1) == 1 && read(done[0], &byte, 1) == 1);
    return 1;
}

static void *hold_the_loaders_lock(void *unused) {
    dl_iterate_phdr(hold, NULL);
    return unused;
}

static void a_child_needs_no_lock_of_the_loader(void) {
    pthread_t holder;
    char byte;
    int status;
    CHECK(pipe(holding) == 0 && pipe(done) == 0);
    CHECK(pthread_create(&holder, NULL, hold_the_loaders_lock, NULL) == 0 && read(holding[0], &byte, 1) == 1);
    if (fork() == 0) {
        alarm(60);
        fill_and_free(64 * KIB);
        _exit(threads() != 2);
    }
    CHECK(wait(&status) > 0 && status == 0);
    CHECK(write(done[1], &byte, 1) == 1 && pthread_join(holder, NULL) == 0);
}

static void *outlive(void *main_thread) {
    CHECK(pthread_join((pthread_t)main_thread, NULL) == 0);
    for (int tick = 0; tick < 100; tick++) free(malloc(MIB)), usleep(1000);
    return NULL;
}

static void the_process_ends_with_the_programs_last_thread(void) {
    pthread_t worker;
    CHECK(threads() == 2 && pthread_create(&worker, NULL, outlive, (void *)pthread_self()) == 0);
    pthread_exit(NULL);
}

int main(int argc, char **argv) {
    CASE(a_hundred_calls_a_second_are_enough)
    CASE(no_call_gives_back_much)
    CASE(memory_goes_back_while_the_program_sleeps)
    CASE(it_takes_no_signal_and_sleeps_until_there_is_work)
    CASE(a_forked_child_starts_its_own)
    CASE(a_child_needs_no_lock_of_the_loader)
    CASE(the_process_ends_with_the_programs_last_thread)
    return 2;
}
