/* numapool.h on one node, whichever library is linked. NODE is a usable node, and IS_MALLOC is set if
 * malloc should be numapool's. */
#include "check.h"
#include <numapool.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define SAYS(text) CHECK(strstr(numapool_last_error(), text))
#define REFUSES(error, call) \
    do {                     \
        errno = 0;           \
        CHECK((call) == -1); \
        CHECK(errno == (error)); \
    } while (0)

static int node;

static numapool_pool *pool_with(struct numapool_pool_config config) {
    numapool_pool *pool = numapool_pool_new(node, &config, sizeof config);
    CHECK(pool);
    return pool;
}
#define POOL(...) pool_with((struct numapool_pool_config){__VA_ARGS__})

static struct numapool_watermarks figures_of(numapool_pool *pool) {
    struct numapool_watermarks figures;
    CHECK((pool ? numapool_pool_get_watermarks(pool, node, &figures, sizeof figures)
                : numapool_get_watermarks(node, &figures, sizeof figures)) == 0);
    return figures;
}

static int last_cause_is(const char *cause) {
    struct numapool_refusal refusal;
    return numapool_last_refusal(&refusal, sizeof refusal) == 0 && strcmp(refusal.cause, cause) == 0;
}

static void malloc_is_ours_only_where_it_should_be(void) {
    CHECK(numapool_pin(node) == 0 && numapool_node_enter(node, NULL) == 0);
    uint64_t before = figures_of(NULL).live_bytes;
    void *volatile block = malloc(MIB);
    CHECK(figures_of(NULL).live_bytes - before == (getenv("IS_MALLOC") ? MIB : 0));
    free(block);
    if (getenv("IS_MALLOC")) {
        numapool_pool *pool = POOL(0);
        block = numapool_pool_alloc(pool, 100);
        CHECK(malloc_usable_size(block) == 112);
        free(block);
        CHECK(figures_of(pool).live_bytes == 0);
    }
}

static void the_machine_is_described(void) {
    int ids[1024] = {-7, -7}, count = numapool_nodes(NUMAPOOL_NODES_ONLINE, NULL, 0);
    CHECK(count > 0 && numapool_nodes(NUMAPOOL_NODES_ONLINE, ids, 0) == count && ids[0] == -7);
    CHECK(numapool_nodes(NUMAPOOL_NODES_MEMORY, ids, 1) > 0 && ids[0] >= 0 && ids[1] == -7);
    CHECK(numapool_nodes(NUMAPOOL_NODES_WORKERS, ids, COUNT(ids)) > 0);

    cpu_set_t before, pinned, after;
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0);
    count = numapool_node_cpus(node, ids, COUNT(ids));
    CPU_ZERO(&before);
    CPU_SET(ids[0], &before);
    CHECK(count > 0 && sched_setaffinity(0, sizeof before, &before) == 0);
    numapool_pin_guard *guard = numapool_pin_enter(node);
    CHECK(guard && numapool_current_node() == node && sched_getaffinity(0, sizeof pinned, &pinned) == 0);
    CHECK(CPU_COUNT(&pinned) == count && CPU_ISSET(ids[count - 1], &pinned));
    numapool_pin_leave(guard);
    CHECK(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));

    char name[32];
    snprintf(name, sizeof name, " CPU:%d ", ids[0]);
    CHECK(numapool_node_of_device(name) == node && numapool_distance(node, node) == 10);
    struct numapool_node_info info;
    CHECK(numapool_get_node_info(node, &info, sizeof info) == 0);
    CHECK(info.memory_bytes > 64 * MIB && info.nearest_memory == node && !info.is_device_memory);
}

static void *fail_elsewhere(void *unused) {
    CHECK(*numapool_last_error() == 0 && numapool_pin(-9) == -1);
    SAYS("negative");
    return unused;
}

static void mistakes_are_errors_with_a_text(void) {
    CHECK(*numapool_last_error() == 0);
    struct numapool_refusal refusal;
    REFUSES(ENOENT, numapool_last_refusal(&refusal, sizeof refusal));
    static const int bad_nodes[] = {INT32_MIN, -2, 1023, 1024, INT32_MAX};
    for (size_t at = 0; at < COUNT(bad_nodes); at++) {
        int bad = bad_nodes[at];
        struct numapool_watermarks figures;
        FAILS_WITH(EINVAL, numapool_pool_new(bad, NULL, 0));
        FAILS_WITH(EINVAL, numapool_calloc_on_node(1, 1, bad));
        FAILS_WITH(EINVAL, numapool_pin_enter(bad));
        FAILS_WITH(EINVAL, numapool_alloc_interleaved(MIB, &bad, 1));
        FAILS_WITH(EINVAL, numapool_replicas_of_file("/proc/self/exe", &bad, 1, 0));
        REFUSES(EINVAL, numapool_node_enter(bad, NULL));
        REFUSES(EINVAL, numapool_node_cpus(bad, NULL, 0));
        REFUSES(EINVAL, numapool_distance(node, bad));
        REFUSES(EINVAL, numapool_set_limit(bad, MIB));
        REFUSES(EINVAL, numapool_pool_set_limit(POOL(0), bad, MIB));
        REFUSES(EINVAL, numapool_pool_get_watermarks(POOL(0), bad, &figures, sizeof figures));
    }
    SAYS("node 2147483647 does not exist");

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0 && pthread_join(thread, NULL) == 0);
    errno = EDOM;
    numapool_free(numapool_pool_alloc(POOL(0), 5 * MIB));
    CHECK(errno == EDOM);
    SAYS("node 2147483647 does not exist");

    static char hostile[100000];
    memset(hostile, 0x1b, sizeof hostile - 1);
    hostile[1] = (char)0xff;
    REFUSES(ENODEV, numapool_node_of_device(hostile));
    CHECK(*numapool_last_error() && !strchr(numapool_last_error(), 0x1b));
    REFUSES(EINVAL, numapool_node_of_device(NULL));
    REFUSES(EINVAL, numapool_nodes(3, NULL, 0));
    REFUSES(EINVAL, numapool_get_node_info(node, NULL, 8));
    REFUSES(EINVAL, numapool_on_pressure(NULL, NULL));
    REFUSES(EINVAL, numapool_pool_node(NULL));
    FAILS_WITH(EINVAL, numapool_pool_alloc(NULL, 1));
    FAILS_WITH(EINVAL, numapool_replicas_local(NULL));
    FAILS_WITH(EINVAL, numapool_alloc_interleaved(MIB, NULL, 2));
    numapool_pool_release(NULL), numapool_pin_leave(NULL), numapool_replicas_release(NULL), numapool_free(NULL);
    CHECK(numapool_pool_trim(NULL) == 0 && numapool_usable_size(NULL) == 0);
}

static void a_pools_settings_are_checked(void) {
    static const struct {
        struct numapool_pool_config config;
        const char *complaint;
    } mistakes[] = {
        {{.policy = 4}, "`policy`"},
        {{.policy = -1}, "`policy`"},
        {{.when_full = 3}, "`when_full`"},
        {{.wait_ms = 5}, "NUMAPOOL_WHEN_FULL_WAIT"},
        {{.flags = 8}, "`flags`"},
        {{.limit_bytes = 64}, "give at least"},
        {{.low_watermark_bytes = 2 * MIB, .high_watermark_bytes = MIB}, "low watermark"},
    };
    for (size_t at = 0; at < COUNT(mistakes); at++) {
        FAILS_WITH(EINVAL, numapool_pool_new(node, &mistakes[at].config, sizeof mistakes[at].config));
        SAYS(mistakes[at].complaint);
    }
    /* A caller built against a later header. */
    struct {
        struct numapool_pool_config known;
        uint64_t later;
    } config = {{.policy = NUMAPOOL_POLICY_PREFERRED}, 1};
    FAILS_WITH(EINVAL, numapool_pool_new(node, &config.known, sizeof config));
    FAILS_WITH(EINVAL, numapool_pool_new(node, &config.known, sizeof &config));
    config.later = 0;
    numapool_pool *lazy = numapool_pool_new(node, &config.known, sizeof config);
    CHECK(numapool_pool_node(lazy) == node);

    numapool_pool *eager = POOL(.limit_bytes = NUMAPOOL_NO_LIMIT, .release_idle_ms = NUMAPOOL_FOREVER);
    if (numapool_pool_policy(eager) == NUMAPOOL_POLICY_FIRST_TOUCH) return; /* mbind is denied */
    CHECK(numapool_pool_policy(eager) == NUMAPOOL_POLICY_STRICT);
    CHECK(numapool_pool_policy(lazy) == NUMAPOOL_POLICY_PREFERRED);
    CHECK(numapool_pool_policy(POOL(.policy = NUMAPOOL_POLICY_BIND)) == NUMAPOOL_POLICY_BIND);
    size_t before = own_status("VmRSS:");
    CHECK(numapool_pool_alloc(lazy, 64 * MIB) && own_status("VmRSS:") < before + 16 * MIB);
    CHECK(numapool_pool_alloc(eager, 64 * MIB) && own_status("VmRSS:") >= before + 60 * MIB);
    FAILS_WITH(ENOMEM, numapool_pool_alloc(POOL(.keep_free_bytes = (uint64_t)1 << 50), MIB));
}

/* 0 is the thread's node, 1 a named node, and 2 the pool. */
static void *aligned_from(int way, numapool_pool *pool, size_t alignment, size_t size) {
    return way == 0   ? numapool_aligned_alloc(alignment, size)
           : way == 1 ? numapool_aligned_alloc_on_node(alignment, size, node)
                      : numapool_pool_aligned_alloc(pool, alignment, size);
}

static void *zeros_from(int way, numapool_pool *pool, size_t count, size_t size) {
    return way == 0   ? numapool_calloc(count, size)
           : way == 1 ? numapool_calloc_on_node(count, size, node)
                      : numapool_pool_calloc(pool, count, size);
}

static void blocks_are_aligned_and_zeroed(void) {
    numapool_pool *pool = POOL(0);
    for (int way = 0; way < 3; way++) {
        for (size_t size = 0; size < 6 * MIB; size = 3 * size + 1) {
            for (size_t alignment = 1; alignment <= 4 * MIB; alignment *= 8) {
                char *block = aligned_from(way, pool, alignment, size);
                CHECK(block && (uintptr_t)block % alignment == 0 && (uintptr_t)block % 16 == 0);
                CHECK(numapool_usable_size(block) >= size);
                numapool_free(memset(block, 0xaa, numapool_usable_size(block)));
            }
            for (int round = 0; round < 3; round++) {
                char *block = zeros_from(way, pool, size, 2);
                CHECK(block && is_filled(block, 0, 2 * size));
                numapool_free(memset(block, 0xbb, 2 * size));
            }
        }
        FAILS_WITH(EINVAL, aligned_from(way, pool, 0, 1));
        FAILS_WITH(EINVAL, aligned_from(way, pool, 48, 1));
        FAILS_WITH(ENOMEM, aligned_from(way, pool, (size_t)1 << 63, 1));
        FAILS_WITH(ENOMEM, aligned_from(way, pool, (size_t)1 << 63, SIZE_MAX));
        FAILS_WITH(ENOMEM, aligned_from(way, pool, 4096, SIZE_MAX - 100));
        FAILS_WITH(ENOMEM, zeros_from(way, pool, SIZE_MAX / 2 + 2, 2));
        SAYS("can never fit");
    }
    CHECK(figures_of(pool).live_bytes == 0 && figures_of(pool).frees == figures_of(pool).allocations);
}

static void a_resized_block_stays_in_its_pool(void) {
    numapool_pool *pools[] = {NULL, POOL(.limit_bytes = 64 * MIB)};
    for (size_t at = 0; at < COUNT(pools); at++) {
        char *block = pools[at] ? numapool_pool_alloc(pools[at], 1) : numapool_alloc_on_node(1, node);
        size_t filled = 0;
        uint64_t others = figures_of(pools[at]).live_bytes - numapool_usable_size(block);
        static const size_t sizes[] = {10, 17, 3000, 40 * KIB, 900 * KIB, 5 * MIB, 20 * MIB, 2 * MIB, 100, 1};
        for (size_t step = 0; step < COUNT(sizes); step++) {
            CHECK((block = numapool_realloc(block, sizes[step])));
            CHECK(is_filled(block, 7, filled < sizes[step] ? filled : sizes[step]));
            memset(block, 7, filled = numapool_usable_size(block));
            CHECK(figures_of(pools[at]).live_bytes == others + filled);
            FAILS_WITH(ENOMEM, numapool_realloc(block, pools[at] ? 65 * MIB : SIZE_MAX));
        }
        CHECK(numapool_realloc(block, 0) == NULL && figures_of(pools[at]).live_bytes == others);
    }
    numapool_free(memset(numapool_realloc(NULL, 50), 1, 50));
}

static void a_limit_refuses_and_says_why(void) {
    numapool_pool *pool = POOL(.limit_bytes = 16 * MIB);
    void *first = numapool_pool_alloc(pool, 12 * MIB);
    FAILS_WITH(ENOMEM, numapool_pool_alloc(pool, 6 * MIB));
    SAYS("cannot allocate 6 MiB on node");
    struct numapool_refusal refusal;
    CHECK(numapool_last_refusal(&refusal, sizeof refusal) == 0 && strcmp(refusal.cause, "limit") == 0);
    CHECK(refusal.node == node && refusal.limit_bytes == 16 * MIB && refusal.live_bytes == 12 * MIB);
    CHECK(strcmp(refusal.message, numapool_last_error()) == 0 && figures_of(pool).refusals == 1);

    CHECK(numapool_pool_set_limit(pool, node, NUMAPOOL_NO_LIMIT) == 0);
    numapool_free(numapool_pool_alloc(pool, 6 * MIB));
    numapool_free(first);
    CHECK(numapool_pool_trim(pool) >= 12 * MIB && figures_of(pool).peak_bytes >= 18 * MIB);
    numapool_pool_reset_peaks(pool);
    CHECK(figures_of(pool).peak_bytes == 0 && figures_of(pool).held_bytes == 0);

    CHECK(numapool_set_limit(node, 16 * MIB) == 0);
    first = numapool_alloc_on_node(12 * MIB, node);
    FAILS_WITH(ENOMEM, numapool_alloc_on_node(7 * MIB, node));
    SAYS("cannot allocate 7 MiB on node");
    numapool_free(first);
    CHECK(numapool_trim() >= 12 * MIB && figures_of(NULL).peak_bytes >= 12 * MIB);
    numapool_reset_peaks();
    CHECK(figures_of(NULL).peak_bytes < MIB);
}

static void no_call_aborts_with_no_memory_left(void) {
    numapool_pool *pool = POOL(.policy = NUMAPOOL_POLICY_PREFERRED);
    struct rlimit limit = {own_status("VmSize:") + 64 * MIB, RLIM_INFINITY};
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    for (size_t size = 64 * KIB; size > 0; size -= size > 4096 ? 4096 : 8) {
        while (malloc(size)) {}
    }
    while (mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {}
    FAILS_WITH(ENOMEM, numapool_pool_alloc(pool, 40 * MIB));
    SAYS("ulimit -v");
    CHECK(last_cause_is("address_space"));
    /* It keeps a little of the library's reserve, of which the rest must go on being reused. */
    numapool_pin_guard *guard = numapool_pin_enter(node);
    for (int round = 0; round < 10000; round++) REFUSES(EINVAL, numapool_pool_set_limit(pool, node, 1));
    numapool_pin_leave(guard);
    for (int round = 0; round < 3000; round++) {
        CHECK(!numapool_pool_new(node, NULL, 0) && !numapool_alloc_interleaved(MIB, NULL, 0));
        CHECK(!numapool_alloc_on_node(1, 999) && numapool_node_of_device("nothing") == -1);
        CHECK(!numapool_replicas_of_file("/proc/self/exe", NULL, 0, 0));
        numapool_pin_leave(numapool_pin_enter(node));
        numapool_account_release(numapool_account_new("\xff", 0));
    }
    limit.rlim_cur = RLIM_INFINITY;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0 && numapool_pool_alloc(POOL(0), MIB));
}

static void *be_refused(void *size) {
    char expected[64];
    snprintf(expected, sizeof expected, "cannot allocate %zu GiB on node", (size_t)size);
    for (int round = 0; round < 3000; round++) {
        FAILS_WITH(ENOMEM, numapool_malloc((size_t)size << 30));
        SAYS(expected);
    }
    return NULL;
}

static void each_thread_reads_of_its_own_refusal(void) {
    int nodes[1024];
    for (int at = numapool_nodes(NUMAPOOL_NODES_MEMORY, nodes, COUNT(nodes)); at--;) {
        CHECK(numapool_set_limit(nodes[at], 16 * MIB) == 0);
    }
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, be_refused, (void *)1) == 0);
    be_refused((void *)2);
    CHECK(pthread_join(thread, NULL) == 0);
}

static void *call_with_a_cancellation_pending(void *has_returned) {
    CHECK(pthread_cancel(pthread_self()) == 0);
    numapool_alloc_on_node(1, 999);
    numapool_pool_release(POOL(0));
    numapool_free_interleaved(numapool_alloc_interleaved(MIB, NULL, 0));
    numapool_replicas_release(numapool_replicas_of_file("/proc/self/exe", NULL, 0, 0));
    *(int *)has_returned = 1;
    pthread_testcancel();
    return NULL;
}

static void no_call_is_a_cancellation_point(void) {
    pthread_t thread;
    int has_returned = 0;
    void *outcome;
    CHECK(pthread_create(&thread, NULL, call_with_a_cancellation_pending, &has_returned) == 0);
    CHECK(pthread_join(thread, &outcome) == 0 && outcome == PTHREAD_CANCELED && has_returned);
}

static void *free_once_a_request_waits(void *arguments) {
    void **pair = arguments;
    while (figures_of(pair[0]).waits < 1) usleep(1000);
    numapool_free(pair[1]);
    return NULL;
}

static void a_request_waits_for_a_free(void) {
    numapool_pool *brief = POOL(.limit_bytes = 8 * MIB, .when_full = NUMAPOOL_WHEN_FULL_WAIT, .wait_ms = 20);
    CHECK(numapool_pool_alloc(brief, 6 * MIB));
    FAILS_WITH(ENOMEM, numapool_pool_alloc(brief, 6 * MIB));
    SAYS("waited");

    numapool_pool *pool = POOL(.limit_bytes = 8 * MIB, .when_full = NUMAPOOL_WHEN_FULL_WAIT,
                               .wait_ms = NUMAPOOL_FOREVER);
    void *small = numapool_pool_alloc(pool, 100), *pair[] = {pool, numapool_pool_alloc(pool, 6 * MIB)};
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, free_once_a_request_waits, pair) == 0);
    CHECK(numapool_realloc(small, 6 * MIB) && pthread_join(thread, NULL) == 0);
    CHECK(figures_of(pool).waits == 1 && figures_of(pool).refusals == 0);
}

struct visitor {
    numapool_pool *pool;
    char *start;
    size_t bytes;
    int refusal, releases;
};

static int on_alloc(void *context, void *start, int its_node, size_t bytes) {
    struct visitor *visitor = context;
    CHECK(its_node == node && !visitor->releases);
    FAILS_WITH(ENOMEM, numapool_pool_alloc(visitor->pool, 1));
    numapool_free(numapool_malloc(1));
    if (!visitor->refusal) visitor->start = start, visitor->bytes += bytes;
    return visitor->refusal;
}

static void on_free(void *context, void *start, int its_node, size_t bytes) {
    struct visitor *visitor = context;
    CHECK(start && its_node == node && !visitor->releases);
    visitor->bytes -= bytes;
}

static void on_release(void *context) { ((struct visitor *)context)->releases++; }

static void visitors_see_every_region_and_outlive_the_pool(void) {
    numapool_pool *pool = POOL(0);
    struct visitor first = {.pool = pool}, second = first, late = first;
    CHECK(numapool_pool_add_visitor(pool, on_alloc, on_free, &first, on_release) == 0);
    CHECK(numapool_pool_add_visitor(pool, NULL, NULL, NULL, NULL) == 0);
    CHECK(numapool_pool_add_visitor(pool, on_alloc, on_free, &second, on_release) == 0);
    char *block = numapool_pool_alloc(pool, 3 * MIB);
    CHECK(block >= first.start && block + 3 * MIB <= first.start + first.bytes);
    REFUSES(EBUSY, numapool_pool_add_visitor(pool, on_alloc, on_free, &late, on_release));
    CHECK(late.releases == 1);

    second.refusal = EXDEV;
    FAILS_WITH(ENOMEM, numapool_pool_alloc(pool, 50 * MIB));
    SAYS("a visitor refused the new region: Cross-device link");
    CHECK(last_cause_is("visitor") && first.bytes == second.bytes && first.bytes == figures_of(pool).held_bytes);

    numapool_pool_release(pool);
    numapool_pool_release(pool);
    FAILS_WITH(ENOMEM, numapool_pool_alloc(pool, 1));
    SAYS("closed");
    REFUSES(EINVAL, numapool_pool_set_limit(pool, node, MIB));
    CHECK(is_filled(memset(block, 1, 3 * MIB), 1, 3 * MIB) && first.bytes >= 3 * MIB && !first.releases);
    numapool_free(block);
    CHECK(first.bytes == 0 && second.bytes == 0 && first.releases == 1 && second.releases == 1);
}

struct cache {
    void *blocks[64];
    size_t count;
    int highs, lows, releases;
};

static void evict(void *context, const struct numapool_pressure *pressure) {
    struct cache *cache = context;
    CHECK(pressure->node == node);
    *(pressure->is_high ? &cache->highs : &cache->lows) += 1;
    for (uint64_t freed = 0; pressure->is_high && freed < pressure->excess_bytes && cache->count; freed += 2 * MIB) {
        numapool_free(cache->blocks[--cache->count]);
    }
}

static void forget_cache(void *context) { ((struct cache *)context)->releases++; }

static void pressure_callbacks_make_room(void) {
    static struct cache caches[2];
    numapool_pool *pool = POOL(.limit_bytes = 32 * MIB, .low_watermark_bytes = 8 * MIB,
                               .high_watermark_bytes = 16 * MIB);
    CHECK(numapool_pool_on_pressure(pool, evict, &caches[0], forget_cache) == 0);
    CHECK(numapool_set_limit(node, 32 * MIB) == 0 && numapool_on_pressure(evict, &caches[1]) == 0);
    for (int way = 0; way < 2; way++) {
        for (int round = 0; round < 100; round++) {
            void *block = way ? numapool_alloc_on_node(2 * MIB, node) : numapool_pool_alloc(pool, 2 * MIB);
            CHECK(block);
            caches[way].blocks[caches[way].count++] = block;
        }
        while (caches[way].count) numapool_free(caches[way].blocks[--caches[way].count]);
        CHECK(caches[way].highs > 0 && caches[way].lows > 0);
    }
    CHECK(figures_of(pool).peak_bytes <= 18 * MIB && caches[0].releases == 0);
    numapool_pool_release(pool);
    CHECK(caches[0].releases == 1);
}

static void accounts_nest_and_cover_pools(void) {
    numapool_pool *pool = POOL(0);
    numapool_account *tenant = numapool_account_new("tenant", 8 * MIB);
    numapool_account *query = numapool_account_new_child(tenant, "query \xff", 0);
    CHECK(numapool_account_enter(query) == NULL);
    void *blocks[] = {numapool_pool_alloc(pool, 2 * MIB), numapool_alloc_on_node(64, node), numapool_malloc(MIB)};
    FAILS_WITH(ENOMEM, numapool_pool_alloc(pool, 6 * MIB));
    SAYS("an account's limit");
    FAILS_WITH(ENOMEM, numapool_malloc(7 * MIB));
    SAYS("cannot allocate 7 MiB");
    CHECK(last_cause_is("account") && numapool_account_enter(NULL) == query);
    FAILS_WITH(ENOMEM, numapool_realloc(blocks[0], 9 * MIB));

    struct numapool_usage all, here;
    CHECK(numapool_account_get_usage(tenant, NUMAPOOL_NO_NODE, &all, sizeof all) == 0);
    CHECK(numapool_account_get_usage(query, node, &here, sizeof here) == 0 && here.live_bytes >= 2 * MIB + 64);
    CHECK(all.live_bytes == 3 * MIB + 64 && all.allocations == 3 && all.total_bytes == all.live_bytes);
    for (size_t at = 0; at < COUNT(blocks); at++) numapool_free(blocks[at]);
    CHECK(numapool_account_live_bytes(tenant) == 0 && numapool_account_peak_bytes(tenant) >= 3 * MIB);

    numapool_account_release(query);
    FAILS_WITH(EINVAL, numapool_account_new_child(query, "orphan", 0));
    int depth = 1;
    while ((tenant = numapool_account_new_child(tenant, NULL, 0))) depth++;
    CHECK(depth == 32 && errno == EINVAL);
}

__attribute__((noinline)) void *load_table(numapool_pool *pool) {
    return memset(numapool_pool_alloc(pool, 32 * MIB), 1, 1);
}

static void a_profile_is_written_when_asked(void) {
    REFUSES(ENODATA, numapool_profile_write("heap.dump"));
    REFUSES(EINVAL, numapool_profile_start(SIZE_MAX));
    CHECK(numapool_profile_start(1) == 0 && load_table(POOL(0)));
    REFUSES(ENOENT, numapool_profile_write("missing/heap.dump"));
    SAYS("its directory does not exist");
    REFUSES(EINVAL, numapool_profile_write(NULL));
    CHECK(numapool_profile_write("heap.dump") == 0 && access("heap.dump", R_OK) == 0);
}

static int fill_with(void *byte, void *data, size_t size) {
    CHECK(is_filled(data, 0, size));
    memset(data, *(int *)byte, size);
    return *(int *)byte == 0 ? EPROTO : 0;
}

static void replicas_are_filled_once(void) {
    char name[64];
    snprintf(name, sizeof name, "C test %d", getpid());
    int bytes[] = {0, 1, 2}, status, ready[2];
    FAILS_WITH(EPROTO, numapool_replicas_named(name, MIB, fill_with, &bytes[0], &node, 1, 0));
    FAILS_WITH(EINVAL, numapool_replicas_named(name, MIB, NULL, NULL, NULL, 0, 0));
    FAILS_WITH(EINVAL, numapool_replicas_named("\xff", MIB, fill_with, &bytes[1], NULL, 0, 0));
    FAILS_WITH(EINVAL, numapool_replicas_named(name, MIB, fill_with, &bytes[1], NULL, 0, 2));
    FAILS_WITH(ENOMEM, numapool_replicas_named(name, SIZE_MAX, fill_with, &bytes[1], NULL, 0, 0));

    /* The child has nothing of the copy but its name. */
    CHECK(pipe(ready) == 0);
    pid_t child = fork();
    CHECK(child > 0 || read(ready[0], &status, 1) == 1);
    numapool_replicas *table = numapool_replicas_named(name, MIB, fill_with, &bytes[child ? 1 : 2], &node, 1, 0);
    CHECK(table && numapool_replicas_size(table) == MIB && is_filled(numapool_replicas_local(table), 1, MIB));
    if (child == 0) _exit(0);
    CHECK(write(ready[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(numapool_replicas_on(table, node) == numapool_replicas_local(table));
    FAILS_WITH(ENOENT, numapool_replicas_on(table, 1000));
    numapool_replicas_release(table);

    FILE *file = fopen("weights \xe9", "w");
    CHECK(file && fputs("12345", file) >= 0 && fclose(file) == 0);
    table = numapool_replicas_of_file("weights \xe9", NULL, 0, NUMAPOOL_REPLICAS_OR_NEAREST);
    CHECK(numapool_replicas_size(table) == 5 && memcmp(numapool_replicas_local(table), "12345", 5) == 0);
    FAILS_WITH(ENOENT, numapool_replicas_of_file("missing", NULL, 0, 0));
    FAILS_WITH(EINVAL, numapool_replicas_of_file(".", NULL, 0, 0));
}

static void an_interleaved_buffer_is_zeros_and_is_freed_once(void) {
    char *buffer = numapool_alloc_interleaved(9 * MIB + 1, NULL, 0);
    CHECK(buffer && (uintptr_t)buffer % getpagesize() == 0 && is_filled(buffer, 0, 9 * MIB + 1));
    memset(buffer, 1, 9 * MIB + 1);
    REFUSES(EINVAL, numapool_free_interleaved(buffer + 4096));
    CHECK(numapool_free_interleaved(buffer) == 0 && numapool_free_interleaved(NULL) == 0);
    REFUSES(EINVAL, numapool_free_interleaved(buffer));
    FAILS_WITH(ENOMEM, numapool_alloc_interleaved(SIZE_MAX, &node, 1));
}

static _Atomic(numapool_pool *) current_pool;
static _Atomic(unsigned char *) slots[64];

/* Each block starts with its own size, and goes on with that size's low byte. */
static void *trade_blocks(void *seed) {
    unsigned state = (unsigned)(uintptr_t)seed;
    for (int round = 0; round < 20000; round++) {
        size_t had, size = sizeof size + rand_r(&state) % (round % 64 ? 600 : 100000);
        unsigned char *block = atomic_exchange(&slots[rand_r(&state) % COUNT(slots)], NULL);
        if (block) {
            memcpy(&had, block, sizeof had);
            CHECK(is_filled(block + sizeof had, had % 256, had - sizeof had));
        }
        unsigned char *next = block       ? numapool_realloc(block, size)
                              : round % 3 ? numapool_pool_alloc(current_pool, size)
                                          : numapool_alloc_on_node(size, node);
        if (!next) {
            SAYS("closed");
            numapool_free(block);
            continue;
        }
        memcpy(memset(next, size % 256, size), &size, sizeof size);
        numapool_free(atomic_exchange(&slots[rand_r(&state) % COUNT(slots)], next));
        if (round % 2000 == 0) numapool_pool_release(atomic_exchange(&current_pool, POOL(0)));
    }
    return NULL;
}

static void threads_trade_blocks_while_pools_close_and_the_process_forks(void) {
    current_pool = POOL(0);
    pthread_t threads[4];
    for (size_t at = 0; at < COUNT(threads); at++) {
        CHECK(pthread_create(&threads[at], NULL, trade_blocks, (void *)at) == 0);
    }
    for (int status, round = 0; round < 10; round++) {
        pid_t child = fork();
        if (child == 0) {
            numapool_pool_release(current_pool);
            _exit(!(numapool_pool_alloc(POOL(0), MIB) && numapool_malloc(1)));
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    for (size_t at = 0; at < COUNT(threads); at++) CHECK(pthread_join(threads[at], NULL) == 0);
}

static void failing_threads_leave_nothing_behind(void) {
    size_t before = 0;
    for (int round = 0; round < 500; round++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0 && pthread_join(thread, NULL) == 0);
        if (round == 10) before = own_status("VmSize:");
    }
    CHECK(own_status("VmSize:") < before + MIB);
}

int main(int argc, char **argv) {
    node = atoi(getenv("NODE"));
    CASE(malloc_is_ours_only_where_it_should_be)
    CASE(the_machine_is_described)
    CASE(mistakes_are_errors_with_a_text)
    CASE(a_pools_settings_are_checked)
    CASE(blocks_are_aligned_and_zeroed)
    CASE(a_resized_block_stays_in_its_pool)
    CASE(a_limit_refuses_and_says_why)
    CASE(no_call_aborts_with_no_memory_left)
    CASE(each_thread_reads_of_its_own_refusal)
    CASE(no_call_is_a_cancellation_point)
    CASE(a_request_waits_for_a_free)
    CASE(visitors_see_every_region_and_outlive_the_pool)
    CASE(pressure_callbacks_make_room)
    CASE(accounts_nest_and_cover_pools)
    CASE(a_profile_is_written_when_asked)
    CASE(replicas_are_filled_once)
    CASE(an_interleaved_buffer_is_zeros_and_is_freed_once)
    CASE(threads_trade_blocks_while_pools_close_and_the_process_forks)
    CASE(failing_threads_leave_nothing_behind)
    return 2;
}
