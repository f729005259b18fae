/* Blocks of glibc's own malloc, malloc_info, and the descriptors that a program finds. */
#include "check.h"
#include <dirent.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/wait.h>

static const size_t SIZES[] = {1, 100, 5000, 100 * KIB, 3 * MIB, 70 * MIB};

static void *(*plugin_allocate)(size_t);
static void (*plugin_free)(void *);

static void load_plugin(void) {
    void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW | RTLD_DEEPBIND);
    CHECK(plugin);
    plugin_allocate = dlsym(plugin, "library_allocate");
    plugin_free = dlsym(plugin, "library_free");
}

static void a_deeply_bound_plugins_blocks_go_back_to_glibc(void) {
    load_plugin();
    size_t resident = own_status("VmRSS:");
    for (int round = 0; round < 3; round++) {
        for (size_t at = 0; at < COUNT(SIZES); at++) {
            size_t size = SIZES[at];
            /* glibc may be given the addresses that this leaves. */
            free(malloc(4 * size));
            malloc_trim(0);
            void *block = plugin_allocate(size);
            CHECK(malloc_usable_size(block) >= size);
            CHECK((block = realloc(block, 2 * size)) && is_filled(block, 7, size));
            /* It is still glibc's, so the plugin may free it too. */
            errno = EDOM;
            (round == 1 ? plugin_free : free)(block);
            CHECK(errno == EDOM);
        }
    }
    CHECK(realloc(plugin_allocate(100), 0) == NULL);
    CHECK(own_status("VmRSS:") < resident + 40 * MIB);
}

static void an_opened_librarys_free_takes_the_programs_blocks(void) {
    void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
    CHECK(library);
    void *(*resize)(void *, size_t) = dlsym(library, "realloc");
    void (*give_back)(void *) = dlsym(library, "free");
    give_back(resize(NULL, 100));
    size_t in_use = mallinfo2().uordblks;
    void *block = resize(memset(malloc(50 * KIB), 7, 50 * KIB), 60 * KIB);
    CHECK(is_filled(block, 7, 50 * KIB) && mallinfo2().uordblks >= in_use + 60 * KIB);
    give_back(block);
    CHECK(mallinfo2().uordblks < in_use + KIB);
}

/* The test expects an abort. */
static void free_twice_beside_a_plugin(void) {
    load_plugin();
    free(plugin_allocate(100));
    void *volatile block = malloc(strtoul(getenv("SIZE"), NULL, 10)), *neighbour = malloc(100);
    free(block);
    free(block);
    free(neighbour);
}

static void call_each_allocator(void) {
    void *blocks[] = {malloc(9), calloc(3, 3), realloc(malloc(1), MIB), memalign(64, 9),
                      valloc(9), pvalloc(9), reallocarray(NULL, 3, 3)};
    for (size_t at = 0; at < COUNT(blocks); at++) {
        CHECK(blocks[at] && malloc_usable_size(blocks[at]) >= 9);
        free(blocks[at]);
    }
}

static void a_huge_blocks_page_settings_end_with_it(void) {
    int status;
    for (int round = 0; round < 3; round++) {
        char *block = memset(aligned_alloc(64 * KIB, 40 * MIB), 7, 40 * MIB);
        if (fork() == 0) _exit(!is_filled(block, 7, 40 * MIB));
        CHECK(wait(&status) > 0 && status == 0);
        CHECK(madvise(block, 20 * MIB, MADV_DONTFORK) == 0);
        CHECK(madvise(block + 20 * MIB, 20 * MIB, MADV_WIPEONFORK) == 0);
        CHECK(mprotect(block, 64 * KIB, PROT_NONE) == 0);
        free(block);
    }
}

static void print_malloc_info(void) {
    for (int count = 0; count < 200; count++) CHECK(malloc(50 * KIB));
    CHECK(malloc_info(1, stdout) == EINVAL && malloc_info(0, stdout) == 0);
}

static void list_descriptors(void) {
    free(malloc(MIB));
    DIR *directory = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(directory));) printf("%s ", entry->d_name);
    CHECK(closedir(directory) == 0 && puts("") >= 0 && fflush(stdout) == 0);
}

static void print_descriptors(void) {
    int status;
    list_descriptors();
    if (fork() == 0) list_descriptors(), _exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
#ifdef READS_LOADED_OBJECTS
    /* As garbage collectors do. It gives the program its own copy of the variable. */
    CHECK(_r_debug.r_map);
#endif
    CASE(a_deeply_bound_plugins_blocks_go_back_to_glibc)
    CASE(an_opened_librarys_free_takes_the_programs_blocks)
    CASE(free_twice_beside_a_plugin)
    CASE(call_each_allocator)
    CASE(a_huge_blocks_page_settings_end_with_it)
    CASE(print_malloc_info)
    CASE(print_descriptors)
    return 2;
}
