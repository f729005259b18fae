/* A preload that wraps each function in NAMES, given as WRAP(name) WRAP(name) ..., and allocates in
 * every wrapper. It includes no header, so that one signature can stand for all. */
void *dlsym(void *scope, const char *name);
void *malloc(unsigned long size);
void free(void *block);

typedef long Function(long, long, long, long, long, long);

static __thread __attribute__((tls_model("initial-exec"))) int is_allocating;

/* Too large for any thread cache, so it takes the heap's locks. */
static void allocate(void) {
    /* The allocator has called a wrapped function, and would go on doing so for ever. */
    if (is_allocating++) __builtin_trap();
    free(malloc(3 << 20));
    is_allocating--;
}

#define WRAP(name)                                              \
    long name(long a, long b, long c, long d, long e, long f) { \
        static Function *next;                                  \
        if (!next) next = (Function *)dlsym((void *)-1, #name); \
        allocate();                                             \
        return next(a, b, c, d, e, f);                          \
    }

NAMES
