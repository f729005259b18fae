/* A preload that wraps the malloc family, and reaches the real functions by their other names. */
#define FORWARD(name)               \
    long __libc_##name(long, long); \
    long name(long a, long b) { return __libc_##name(a, b); }

FORWARD(malloc)
FORWARD(calloc)
FORWARD(realloc)
FORWARD(memalign)
FORWARD(valloc)
FORWARD(pvalloc)
FORWARD(free)
