/* The rules of glibc's malloc family. */
#include "check.h"
#include <sys/mman.h>

static const size_t SIZES[] = {0, 1, 16, 17, 100, 1000, 4096, 32768, 32769, 300000, MIB + 1, 17 * MIB};

static void every_size_is_aligned_and_usable(void) {
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        char *first = malloc(SIZES[i]), *second = malloc(SIZES[i]);
        CHECK(first && second && first != second && (uintptr_t)first % 16 == 0);
        size_t usable = malloc_usable_size(first);
        CHECK(usable >= SIZES[i]);
        memset(second, 2, malloc_usable_size(second));
        memset(first, 1, usable);
        CHECK(is_filled(second, 2, malloc_usable_size(second)));
        free(first);
        free(second);
    }
    CHECK(malloc_usable_size(NULL) == 0);
}

static void calloc_clears_reused_memory(void) {
    for (size_t round = 0; round < 3 * COUNT(SIZES); round++) {
        size_t size = SIZES[round / 3];
        char *block = calloc(size, 1);
        CHECK(block && is_filled(block, 0, size));
        memset(block, 0xff, malloc_usable_size(block));
        free(block);
    }
}

static void realloc_keeps_the_contents(void) {
    for (size_t from = 0; from < COUNT(SIZES); from++)
        for (size_t to = 1; to < COUNT(SIZES); to++) {
            char *block = realloc(NULL, SIZES[from]);
            size_t usable = malloc_usable_size(block);
            int byte = 1 + from * COUNT(SIZES) + to;
            memset(block, byte, usable);
            block = reallocarray(block, SIZES[to], 1);
            CHECK(block && malloc_usable_size(block) >= SIZES[to]);
            CHECK(is_filled(block, byte, usable < SIZES[to] ? usable : SIZES[to]));
            free(block);
        }
    size_t before = mallinfo2().uordblks;
    CHECK(realloc(malloc(100), 0) == NULL && mallinfo2().uordblks == before);
}

static void alignments_are_kept(void) {
    for (size_t align = sizeof(void *); align <= 64 * MIB; align *= 2)
        for (size_t i = 0; i < COUNT(SIZES); i += 2) {
            void *blocks[3] = {aligned_alloc(align, SIZES[i]), memalign(align, SIZES[i])};
            CHECK(posix_memalign(&blocks[2], align, SIZES[i]) == 0);
            for (int n = 0; n < 3; n++) {
                CHECK(blocks[n] && (uintptr_t)blocks[n] % align == 0);
                CHECK(malloc_usable_size(blocks[n]) >= SIZES[i]);
                free(blocks[n]);
            }
        }
    size_t page = getpagesize();
    CHECK((uintptr_t)memalign(3000, 10) % 4096 == 0 && memalign(0, 10) && aligned_alloc(1, 10));
    CHECK((uintptr_t)valloc(1) % page == 0 && malloc_usable_size(pvalloc(page + 1)) >= 2 * page);
}

static void bad_requests_fail_cleanly(void) {
    const size_t huge[] = {SIZE_MAX, SIZE_MAX - 4096, (size_t)PTRDIFF_MAX + 1, (size_t)1 << 50};
    void *out = &out;
    for (size_t i = 0; i < COUNT(huge); i++) {
        FAILS_WITH(ENOMEM, malloc(huge[i]));
        FAILS_WITH(ENOMEM, calloc(1, huge[i]));
        FAILS_WITH(ENOMEM, aligned_alloc(64, huge[i]));
        FAILS_WITH(ENOMEM, memalign(MIB, huge[i]));
        FAILS_WITH(ENOMEM, valloc(huge[i]));
        FAILS_WITH(ENOMEM, pvalloc(huge[i]));
        CHECK(posix_memalign(&out, 64, huge[i]) == ENOMEM);
        for (size_t size = 100; size < 100 * MIB; size *= 50) {
            char *block = memset(malloc(size), 7, size);
            FAILS_WITH(ENOMEM, realloc(block, huge[i]));
            FAILS_WITH(ENOMEM, reallocarray(block, SIZE_MAX / 2 + 2, 2));
            CHECK(is_filled(block, 7, size));
            free(block);
        }
    }
    FAILS_WITH(ENOMEM, calloc(SIZE_MAX / 2 + 2, 2));
    FAILS_WITH(ENOMEM, aligned_alloc((size_t)1 << 63, 1));
    FAILS_WITH(EINVAL, aligned_alloc(24, 48));
    FAILS_WITH(EINVAL, aligned_alloc(0, 48));
    FAILS_WITH(EINVAL, memalign(SIZE_MAX, 1));
    CHECK(posix_memalign(&out, 0, 1) == EINVAL && posix_memalign(&out, 4, 1) == EINVAL);
    CHECK(posix_memalign(&out, 24, 1) == EINVAL && out == &out);
}

/* Locked pages make the calls that give memory back fail, and those must not show either. */
static void success_leaves_errno_alone(void) {
    for (size_t round = 0; round < 4 * COUNT(SIZES); round++) {
        size_t size = SIZES[round % COUNT(SIZES)] + 1;
        void *locked = malloc(size), *aligned;
        mlock(locked, size < 64 * KIB ? size : 64 * KIB);
        errno = EDOM;
        free(locked);
        free(realloc(calloc(size, 1), 2 * size));
        CHECK(posix_memalign(&aligned, 4 * MIB, size) == 0);
        free(aligned);
        free(NULL);
        malloc_trim(0);
        CHECK(errno == EDOM);
    }
}

static void trim_gives_memory_back(void) {
    static char *blocks[16384];
    size_t live = mallinfo2().uordblks;
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(malloc(2 * KIB), 1, 2 * KIB);
    CHECK(mallinfo2().uordblks == live + 32 * MIB && mallinfo2().arena >= 32 * MIB);
    size_t resident = own_status("VmRSS:");
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    CHECK(malloc_trim(0) == 1);
    CHECK(malloc_trim(0) == 0);
    CHECK(own_status("VmRSS:") + 28 * MIB < resident);
    CHECK(mallopt(M_ARENA_MAX, 1) == 1);
}

static void aliases_share_the_heap(void) {
    void *(*libc_malloc)(size_t) = dlsym(RTLD_DEFAULT, "__libc_malloc");
    const char *frees[] = {"cfree", "__libc_free", "free_sized", "free_aligned_sized"};
    for (size_t i = 0; i < COUNT(frees); i++) {
        void (*give_back)(void *, size_t, size_t) = dlsym(RTLD_DEFAULT, frees[i]);
        size_t live = mallinfo2().uordblks;
        void *block = libc_malloc(64);
        CHECK(mallinfo2().uordblks == live + 64);
        give_back(block, 64, 64);
        CHECK(mallinfo2().uordblks == live);
    }
}

int main(int argc, char **argv) {
    CHECK(errno == 0 && is_exported("malloc"));
    CASE(every_size_is_aligned_and_usable)
    CASE(calloc_clears_reused_memory)
    CASE(realloc_keeps_the_contents)
    CASE(alignments_are_kept)
    CASE(bad_requests_fail_cleanly)
    CASE(success_leaves_errno_alone)
    CASE(trim_gives_memory_back)
    CASE(aliases_share_the_heap)
    return 2;
}
