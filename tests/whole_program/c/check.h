/* Shared by the C and C++ test programs. Each takes the name of one case as its argument. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
            _exit(1);                                                                       \
        }                                                                                   \
    } while (0)

#define FAILS_WITH(error, call) \
    do {                        \
        errno = 0;              \
        CHECK((call) == NULL);  \
        CHECK(errno == (error)); \
    } while (0)

#define CASE(name)                                  \
    if (argc > 1 && strcmp(argv[1], #name) == 0) {  \
        name();                                     \
        return 0;                                   \
    }

static inline int is_in_numapool(const void *code) {
    Dl_info object;
    return dladdr(code, &object) && strstr(object.dli_fname, "libnumapool.so");
}

static inline int is_exported(const char *symbol) {
    return is_in_numapool(dlsym(RTLD_DEFAULT, symbol));
}

static inline int is_filled(const void *block, int byte, size_t size) {
    const unsigned char *bytes = (const unsigned char *)block;
    return size == 0 || (bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* The node that the kernel has a written page on. It calls a page absent while compaction moves it, so
 * that answer stands only once it has lasted five seconds. */
static inline int node_of_page(const void *page) {
    for (int tries = 0;; tries++) {
        int node = -1;
        CHECK(syscall(SYS_move_pages, 0, 1, &page, NULL, &node, 0) == 0);
        if (node >= 0) return node;
        CHECK(tries < 5000 && usleep(1000) == 0);
    }
}

/* A figure of /proc/self/status, such as "VmRSS:", in bytes. */
static inline size_t own_status(const char *field) {
    char text[8192] = "";
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    CHECK(strstr(text, field));
    return strtoull(strstr(text, field) + strlen(field), NULL, 10) * KIB;
}
