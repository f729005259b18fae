/* Forks while other code holds a lock that fork needs too, and is inside malloc. */
#include "check.h"
#include <malloc.h>
#include <nss.h>
#include <pthread.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { FORKS = 100 };

void allocate_under_the_lock(void);

static void allocate(void) { free(malloc(3 * MIB)); }

static void *repeat(void *step) {
    for (;;) {
        ((void (*)(void))step)();
        usleep(20);
    }
    return NULL;
}

static void keep_running(void (*step)(void)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, repeat, (void *)step) == 0);
}

static void await(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void *open_a_stream(void *unused) {
    CHECK(fclose(fopen("/dev/null", "r")) == 0);
    return unused;
}

/* A second thread opens the stream, which it could not if the list were left locked. */
static void use_the_heap_and_streams(void) {
    pthread_t thread;
    allocate();
    CHECK(pthread_create(&thread, NULL, open_a_stream, NULL) == 0 && !pthread_join(thread, NULL));
}

static void fork_once(void) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        use_the_heap_and_streams();
        _exit(0);
    }
    await(child);
}

static void fork_often(void) {
    for (int round = 0; round < FORKS; round++) fork_once();
    use_the_heap_and_streams();
}

static void a_prepare_handler_waits_for_a_thread_in_malloc(void) {
    keep_running(allocate_under_the_lock);
    keep_running(allocate_under_the_lock);
    fork_often();
}

static void handlers_wait_for_new_threads_that_allocate(void) { fork_often(); }

/* fflush(NULL) calls it with the list of streams locked. */
static ssize_t write_slowly(void *cookie, const char *bytes, size_t size) {
    usleep(200);
    allocate();
    return size;
}

static FILE *slow_stream;

static void flush_all_streams(void) { CHECK(fputc('x', slow_stream) == 'x' && fflush(NULL) == 0); }

static void a_thread_allocates_with_the_streams_locked(void) {
    CHECK(slow_stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly}));
    keep_running(flush_all_streams);
    fork_often();
}

static __thread int is_next_malloc_slow;

/* glibc's list of handlers grows by a malloc under its lock. This makes that moment long. */
void *malloc(size_t size) {
    void *__libc_malloc(size_t);
    if (is_next_malloc_slow) {
        is_next_malloc_slow = 0;
        usleep(60000);
        allocate();
    }
    return __libc_malloc(size);
}

static void *register_handlers(void *unused) {
    usleep(10000);
    is_next_malloc_slow = 1;
    for (int count = 0; count < 100; count++) CHECK(pthread_atfork(NULL, NULL, NULL) == 0);
    return unused;
}

static void *fork_on_a_thread(void *unused) {
    fork_once();
    return unused;
}

/* Holds the fork up at the list of streams, until the other thread is inside that malloc. */
static ssize_t start_both(void *threads, const char *bytes, size_t size) {
    CHECK(pthread_create(threads, NULL, fork_on_a_thread, NULL) == 0);
    CHECK(pthread_create((pthread_t *)threads + 1, NULL, register_handlers, NULL) == 0);
    usleep(30000);
    return size;
}

static void a_thread_registers_handlers_meanwhile(void) {
    pthread_t threads[2];
    CHECK(slow_stream = fopencookie(threads, "w", (cookie_io_functions_t){.write = start_both}));
    /* With one thread, glibc would not lock the list. */
    use_the_heap_and_streams();
    flush_all_streams();
    CHECK(pthread_join(threads[0], NULL) == 0 && pthread_join(threads[1], NULL) == 0);
}

static void look_up_a_user(void) {
    char text[4096];
    struct passwd entry, *found;
    getpwuid_r(0, &entry, text, sizeof text, &found);
}

static void a_thread_looks_up_users_meanwhile(void) {
    CHECK(__nss_configure_lookup("passwd", "files") == 0);
    keep_running(look_up_a_user);
    fork_often();
}

static void several_threads_fork_at_once(void) {
    keep_running(fork_once);
    keep_running(allocate);
    fork_often();
}

static void every_other_way_to_start_a_process_works(void) {
    pid_t child, (*fork_without_handlers)(void) = dlsym(RTLD_DEFAULT, "_Fork");
    allocate();
    if (fork_without_handlers) {
        if ((child = fork_without_handlers()) == 0) allocate(), _exit(0);
        await(child);
    }
    keep_running(allocate);
    for (int round = 0; round < 10; round++) {
        int ends[2];
        char *arguments[] = {"true", NULL}, answer = 0;
        CHECK(posix_spawnp(&child, "true", NULL, NULL, arguments, environ) == 0);
        await(child);
        if ((child = vfork()) == 0) execvp("true", arguments), _exit(1);
        await(child);
        CHECK(pipe(ends) == 0);
        if ((child = fork()) == 0) {
            CHECK(daemon(1, 1) == 0);
            alarm(60);
            use_the_heap_and_streams();
            _exit(write(ends[1], "y", 1) != 1);
        }
        await(child);
        CHECK(close(ends[1]) == 0 && read(ends[0], &answer, 1) == 1 && close(ends[0]) == 0);
    }
}

static volatile sig_atomic_t forks_in_handler;

static void arm_timer(void) {
    CHECK(setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 500}, NULL) == 0);
}

/* As a crash handler does that starts a debugger. */
static void fork_in_handler(int signal) {
    int before = errno;
    pid_t child = fork();
    if (child == 0) _exit(0);
    await(child);
    if (++forks_in_handler < FORKS) arm_timer();
    errno = before;
}

static void a_signal_handler_forks_inside_malloc(void) {
    signal(SIGPROF, fork_in_handler);
    arm_timer();
    while (forks_in_handler < FORKS) {
        allocate();
        if (forks_in_handler % 2) malloc_trim(0);
    }
    fork_once();
}

static void *stamp_blocks(void *stamp) {
    for (int n = 0; n < 2000000; n++) {
        void *volatile *block = malloc(32);
        *block = stamp;
        if (n % 100000 == 0) malloc_trim(0);
        CHECK(*block == stamp);
        free((void *)block);
    }
    return NULL;
}

/* In such a child, libc still has the parent's thread id. */
static void the_child_of_a_raw_clone_is_the_first_to_allocate(void) {
    pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        pthread_t other;
        alarm(60);
        CHECK(pthread_create(&other, NULL, stamp_blocks, &other) == 0);
        stamp_blocks(&child);
        _exit(pthread_join(other, NULL));
    }
    await(child);
}

int main(int argc, char **argv) {
    alarm(120);
    CASE(a_prepare_handler_waits_for_a_thread_in_malloc)
    CASE(handlers_wait_for_new_threads_that_allocate)
    CASE(a_thread_allocates_with_the_streams_locked)
    CASE(a_thread_registers_handlers_meanwhile)
    CASE(a_thread_looks_up_users_meanwhile)
    CASE(several_threads_fork_at_once)
    CASE(every_other_way_to_start_a_process_works)
    CASE(a_signal_handler_forks_inside_malloc)
    CASE(the_child_of_a_raw_clone_is_the_first_to_allocate)
    return 2;
}
