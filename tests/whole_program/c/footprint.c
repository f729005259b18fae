/* Programs that glibc runs in little memory. Each prints its figure in MiB. */
#include "check.h"

#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define PAGE (4 * KIB)

static char *written(char *block, size_t from, size_t to) {
    CHECK(block);
    for (size_t at = from; at < to; at += PAGE) block[at] = 1;
    return block;
}

static char *take(size_t size) { return written(malloc(size), 0, size); }

static void report(const char *field) { printf("%zu\n", own_status(field) / MIB); }

static void calloc_is_barely_written(void) {
    for (int round = 0; round < 10; round++) {
        char *block = calloc(1, 512 * MIB);
        CHECK(block && block[77 * MIB] == 0);
        block[77 * MIB] = 1;
        free(block);
    }
    report("VmHWM:");
}

static void calloc_is_only_read(void) {
    for (int round = 0; round < 3; round++) {
        char *block = calloc(1, 256 * MIB);
        for (size_t at = 0; at < 256 * MIB; at += PAGE) CHECK(block[at] == 0);
        free(block);
    }
    report("VmHWM:");
}

static void scratch_buffers_keep_growing(void) {
    for (size_t round = 0; round < 16; round++) {
        char *scratch = take(64 * MIB + round * 2 * MIB);
        take(3 * MIB / 2);
        free(scratch);
    }
    report("VmHWM:");
}

static void realloc_doubles_between_other_blocks(void) {
    char *buffer = take(MIB);
    for (size_t size = MIB; size < 512 * MIB; size *= 2) {
        take(3 * MIB / 2);
        buffer = written(realloc(buffer, 2 * size), size, 2 * size);
    }
    for (size_t at = 0; at < 512 * MIB; at += PAGE) CHECK(buffer[at] == 1);
    report("VmHWM:");
}

static void realloc_moves_what_is_barely_written(void) {
    char *buffer = written(malloc(256 * MIB), 100 * MIB, 101 * MIB);
    /* Larger than any gap that the buffer could grow into. */
    CHECK(malloc(512 * MIB) && (buffer = realloc(buffer, 700 * MIB)) && buffer[100 * MIB] == 1);
    report("VmHWM:");
}

/* Prints what the moves have carried. */
static void two_buffers_creep_in_turn(void) {
    char *buffers[2] = {take(MIB), take(MIB)};
    size_t moved = 0;
    for (size_t size = MIB; size < 128 * MIB; size += MIB) {
        for (size_t n = 0; n < COUNT(buffers); n++) {
            uintptr_t before = (uintptr_t)buffers[n];
            buffers[n] = written(realloc(buffers[n], size + MIB), size, size + MIB);
            moved += (uintptr_t)buffers[n] == before ? 0 : size;
            take(2 * KIB);
        }
    }
    for (size_t at = 0; at < 128 * MIB; at += PAGE) CHECK(buffers[0][at] == 1 && buffers[1][at] == 1);
    printf("%zu\n", moved / MIB);
}

static void one_page_of_each_block_is_written(void) {
    for (int n = 0; n < 2000; n++) written(malloc(256 * KIB), 0, 1);
    report("VmHWM:");
}

static void a_sparse_table_follows_dense_blocks(void) {
    for (int n = 0; n < 8; n++) take(2 * MIB);
    char *table = malloc(1024 * MIB);
    for (size_t at = 0; at < 1024 * MIB; at += MIB) written(table, at, at + 1);
    report("VmHWM:");
}

static void a_zeroed_table_follows_a_dense_block(void) {
    take(128 * MIB);
    char *table = calloc(256, MIB);
    for (size_t at = 0; at < 256 * MIB; at += MIB) written(table, at, at + 1);
    report("VmHWM:");
}

static char *mapped(size_t size) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void a_vast_block_makes_way_for_a_mapping(void) {
    free(take(200 * MIB));
    written(mapped(200 * MIB), 0, 200 * MIB);
    report("VmHWM:");
}

static void a_vast_block_makes_way_for_a_sparse_one(void) {
    free(take(200 * MIB));
    written(calloc(200, MIB), 0, 1);
    take(200 * MIB);
    report("VmHWM:");
}

static void scratch_buffers_keep_growing_without_trimming(void) {
    CHECK(mallopt(M_TRIM_THRESHOLD, -1));
    scratch_buffers_keep_growing();
}

static void address_space_is_limited_later(void) {
    free(take(1));
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){512 * MIB, 512 * MIB}) == 0);
    void *block = malloc(300 * MIB);
    CHECK(block);
    free(block);
    CHECK(munmap(mapped(300 * MIB), 300 * MIB) == 0);
    report("VmSize:");
}

/* Prints what is not granted, so that less is better here too. */
static void address_space_is_limited(void) {
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){1024 * MIB, 1024 * MIB}) == 0);
    execl("/proc/self/exe", "footprint", "take_all_address_space", NULL);
}

static void take_all_address_space(void) {
    size_t granted = 0;
    void *spare = malloc(MIB);
    while (malloc(10 * MIB)) granted += 10;
    free(spare);
    printf("%zu\n", 1024 - granted);
}

static void the_limit_on_address_space_is_vast(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
    if (limit.rlim_max == RLIM_INFINITY) limit.rlim_cur = (rlim_t)1 << 62;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    for (int n = 0; n < 4; n++) CHECK(malloc(1024 * MIB));
    report("VmHWM:");
}

static pthread_barrier_t together;

static void *use_many_sizes(void *largest) {
    for (size_t size = 16; size < (size_t)largest; size += size / 4) free(take(size));
    pthread_barrier_wait(&together);
    return NULL;
}

static void run_thousands_of_threads(size_t largest) {
    static pthread_t threads[5000];
    pthread_attr_t small_stack;
    CHECK(!pthread_attr_init(&small_stack) && !pthread_attr_setstacksize(&small_stack, 128 * KIB));
    CHECK(pthread_barrier_init(&together, NULL, COUNT(threads)) == 0);
    for (size_t n = 0; n < COUNT(threads); n++)
        CHECK(pthread_create(&threads[n], &small_stack, use_many_sizes, (void *)largest) == 0);
    for (size_t n = 0; n < COUNT(threads); n++) CHECK(pthread_join(threads[n], NULL) == 0);
}

static void thousands_of_threads_allocate_a_little(void) {
    run_thousands_of_threads(256);
    report("VmHWM:");
}

static void thousands_of_threads_end(void) {
    run_thousands_of_threads(4 * KIB);
    malloc_trim(0);
    report("VmRSS:");
}

static pthread_key_t key;
static void *handed_over[100];

static void free_in_the_last_round(void *round) {
    if ((uintptr_t)round < PTHREAD_DESTRUCTOR_ITERATIONS) {
        CHECK(pthread_setspecific(key, (char *)round + 1) == 0);
        return;
    }
    for (size_t n = 0; n < COUNT(handed_over); n++) free(handed_over[n]);
}

static void *arm(void *unused) {
    CHECK(pthread_setspecific(key, (void *)1) == 0);
    return unused;
}

static void threads_free_in_their_last_destructor_round(void) {
    free(take(1));
    CHECK(pthread_key_create(&key, free_in_the_last_round) == 0);
    for (int round = 0; round < 3000; round++) {
        pthread_t thread;
        for (size_t n = 0; n < COUNT(handed_over); n++) handed_over[n] = take(16 + 40 * n);
        CHECK(pthread_create(&thread, NULL, arm, NULL) == 0 && pthread_join(thread, NULL) == 0);
    }
    report("VmHWM:");
}

/* Of the mappings that ask for huge pages: their MiB, less the resident ones if `holes_only`. */
static void report_advised(int holes_only) {
    size_t size = 0, resident = 0, sum = 0;
    FILE *maps = fopen("/proc/self/smaps", "r");
    for (char line[512]; fgets(line, sizeof line, maps);) {
        sscanf(line, "Size: %zu", &size);
        sscanf(line, "Rss: %zu", &resident);
        if (strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " hg")) sum += size - holes_only * resident;
    }
    printf("%zu\n", sum / KIB);
}

/* Prints the holes that khugepaged is still asked to fill, which it would take minutes to do. */
static void a_trim_leaves_holes(void) {
    static char *blocks[50000];
    for (size_t n = 0; n < COUNT(blocks); n++) blocks[n] = take(4000);
    for (size_t n = 0; n < COUNT(blocks); n++)
        if (n % 400) free(blocks[n]);
    malloc_trim(0);
    report_advised(1);
}

/* Prints page faults: 24 or more if the heap went back, and a few for the allocator's records. */
static void a_heap_that_is_to_be_kept(void) {
    struct rusage before, after;
    CHECK(mallopt(M_TRIM_THRESHOLD, -1) && mallopt(M_MMAP_MAX, 0));
    free(take(64 * MIB));
    for (int tick = 0; tick < 200; tick++) usleep(10000), free(take(64 * KIB));
    getrusage(RUSAGE_SELF, &before);
    take(48 * MIB);
    getrusage(RUSAGE_SELF, &after);
    printf("%ld\n", after.ru_minflt - before.ru_minflt);
}

static void dense_blocks_fill_the_heap(void) {
    for (int n = 0; n < 512; n++) take(256 * KIB);
    report_advised(0);
}

int main(int argc, char **argv) {
    CASE(calloc_is_barely_written)
    CASE(calloc_is_only_read)
    CASE(scratch_buffers_keep_growing)
    CASE(realloc_doubles_between_other_blocks)
    CASE(realloc_moves_what_is_barely_written)
    CASE(two_buffers_creep_in_turn)
    CASE(one_page_of_each_block_is_written)
    CASE(a_sparse_table_follows_dense_blocks)
    CASE(a_zeroed_table_follows_a_dense_block)
    CASE(a_vast_block_makes_way_for_a_mapping)
    CASE(a_vast_block_makes_way_for_a_sparse_one)
    CASE(scratch_buffers_keep_growing_without_trimming)
    CASE(address_space_is_limited_later)
    CASE(address_space_is_limited)
    CASE(take_all_address_space)
    CASE(the_limit_on_address_space_is_vast)
    CASE(thousands_of_threads_allocate_a_little)
    CASE(thousands_of_threads_end)
    CASE(threads_free_in_their_last_destructor_round)
    CASE(a_trim_leaves_holes)
    CASE(a_heap_that_is_to_be_kept)
    CASE(dense_blocks_fill_the_heap)
    return 2;
}
