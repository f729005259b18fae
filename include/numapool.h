/* numapool's C interface, for C99 and C++11 or later. numapool.hpp builds on it for C++17.
 *
 * Two libraries have all of these calls. Link with one of them:
 *
 *   pkg-config     CMake                                 malloc and new
 *   numapool       numapool::numapool                    become numapool's heap
 *   numapool-api   numapool::api, numapool::api_static   stay the C library's
 *
 * If a program links both, libnumapool.so must come first. Each copy of the static library is an
 * allocator of its own, whose blocks and handles must not go to another.
 *
 * - Nodes and CPUs go by the kernel's numbers, which may have gaps.
 * - Every call is thread-safe. None is a cancellation point, or async-signal-safe.
 * - A call that fails returns NULL or -1, sets errno, and leaves a text for numapool_last_error.
 *   Other calls leave both alone. One that has nothing else to say returns 0.
 * - Any call gives EINVAL for a node that does not exist or cannot be used for it, for a NULL that it
 *   needs, and for an unknown constant. It may give ENOMEM if the process has no memory left at
 *   all. Only other errors are listed.
 * - Structs only ever grow at the end. Pass `sizeof *out` as `size`: no more is written, and fields
 *   that the library lacks read as zero.
 * - Callbacks run on any thread, perhaps on several at once. They must return: no longjmp, no
 *   exception, no cancellation.
 */
#ifndef NUMAPOOL_H
#define NUMAPOOL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Stands for the memory that numapool leaves to the kernel to place, and for an unknown node. */
#define NUMAPOOL_NO_NODE (-1)
#define NUMAPOOL_NO_LIMIT UINT64_MAX

/* ---- Errors ---- */

/* The cause and remedy of the calling thread's latest failed numapool_ call, or "". The text lasts
 * until the thread's next failure, or its end. */
const char *numapool_last_error(void);

/* The figures are the node's, at that moment. */
struct numapool_refusal {
    int64_t node;
    uint64_t requested_bytes;
    uint64_t limit_bytes; /* or NUMAPOOL_NO_LIMIT */
    uint64_t live_bytes;
    uint64_t held_bytes;
    char cause[32];    /* a name that never changes, such as "limit", "node_full" or "cgroup" */
    char message[440]; /* all of it in a sentence, with the remedy */
};

/* Says why the latest request of any thread got NULL and ENOMEM, from malloc, the heap or a pool.
 * It allocates nothing.
 *
 * ENOENT: nothing has been refused. EINVAL: `out` is NULL. */
int numapool_last_refusal(struct numapool_refusal *out, size_t size);

/* ---- The machine, as it was when first asked about ---- */

#define NUMAPOOL_NODES_ONLINE 0
#define NUMAPOOL_NODES_MEMORY 1  /* those whose memory this process may use */
#define NUMAPOOL_NODES_WORKERS 2 /* those with CPUs that this process may use */

/* Writes up to `capacity` nodes in rising order, and returns how many there are. `out` may be NULL. */
int numapool_nodes(int which, int *out, size_t capacity);

/* The same for those of the node's CPUs that this process may use. */
int numapool_node_cpus(int node, int *out, size_t capacity);

struct numapool_node_info {
    uint64_t memory_bytes;           /* 0 if it has none, or the size is unknown */
    uint64_t last_level_cache_bytes; /* likewise */
    int32_t nearest_memory;          /* itself, or the nearest node with usable memory */
    int32_t is_device_memory;        /* 1 for a GPU's own */
};

int numapool_get_node_info(int node, struct numapool_node_info *out, size_t size);

/* The firmware's relative cost of reaching `to`'s memory from `from`, where 10 is local.
 *
 * ENODATA: the machine does not say. */
int numapool_distance(int from, int to);

/* The node of the CPU that runs the calling thread. It may have no memory. */
int numapool_current_node(void);

/* The node near "gpu:0", "eth0", "nvme0n1", "0000:3b:00.0", "cpu:17" or "node:1".
 *
 * ENODEV: nothing has that name. ENODATA: the machine does not say where it is. */
int numapool_node_of_device(const char *name);

/* The node that the kernel has the page at `address` on. If the page is untouched or a sandbox
 * denies the question, the node of the pool that it belongs to, or else NUMAPOOL_NO_NODE. */
int numapool_node_of(const void *address);

/* ---- Threads ---- */

/* Confines the calling thread to those CPUs of `node` that the process may use. Its next
 * allocation comes from there.
 *
 * EPERM: the system refused. */
int numapool_pin(int node);

/* The same, until this thread passes the result to numapool_pin_leave, which ignores NULL. */
typedef struct numapool_pin_guard numapool_pin_guard;
numapool_pin_guard *numapool_pin_enter(int node);
void numapool_pin_leave(numapool_pin_guard *guard);

/* Sends the calling thread's heap blocks to `node`, or with NUMAPOOL_NO_NODE to its own again. The
 * thread stays where it is. That covers numapool_malloc and its like, and malloc and new where they are
 * numapool's. A full node does as NUMAPOOL_WHEN_FULL says. `before`, unless it is NULL, gets the node
 * to enter again later. It has no effect where /sys is hidden. */
int numapool_node_enter(int node, int *before);

/* ---- The heap, which the NUMAPOOL_ variables configure ----
 *
 * Blocks are aligned to 16 bytes or more, and a size of 0 gives a block too. An alignment must be a power
 * of two. ENOMEM: there is no room. */

/* From the node that the thread runs on, or has entered. */
void *numapool_malloc(size_t size);
void *numapool_calloc(size_t count, size_t size);
void *numapool_aligned_alloc(size_t alignment, size_t size);

/* From `node` wherever the thread runs. At its limit, or under NUMAPOOL_POLICY=strict when it is
 * full, these wait or give NULL, and never spill. */
void *numapool_alloc_on_node(size_t size, int node);
void *numapool_calloc_on_node(size_t count, size_t size, int node);
void *numapool_aligned_alloc_on_node(size_t alignment, size_t size, int node);

/* These three take a block of the heap or of any pool, on any thread. Where malloc is numapool's, free
 * and malloc_usable_size do too.
 *
 * Unlike realloc, which may move a block to the caller's node and out of its pool, numapool_realloc
 * keeps it in both, and never spills it, unless it was unplaced. Otherwise they agree: a failure keeps
 * the block, a size of 0 frees it, and a block that moves is aligned only to 16 bytes. */
void *numapool_realloc(void *block, size_t size);
void numapool_free(void *block);
size_t numapool_usable_size(const void *block);

struct numapool_watermarks {
    uint64_t live_bytes;      /* what callers hold */
    uint64_t peak_bytes;      /* the highest live_bytes, to within 256 KiB for each thread */
    uint64_t held_bytes;      /* what the pool has committed, in use or not */
    uint64_t held_peak_bytes; /* the highest held_bytes */
    uint64_t allocations;
    uint64_t frees;
    uint64_t remote_frees; /* those by a thread on another node */
    uint64_t refusals;
    uint64_t waits;
    uint64_t spills_out; /* requests for this node that another served */
    uint64_t spills_in;
};

/* Reads the heap's figures for `node`, or with NUMAPOOL_NO_NODE those of unplaced memory. */
int numapool_get_watermarks(int node, struct numapool_watermarks *out, size_t size);

/* Lowers all of the heap's peaks to their present values. */
void numapool_reset_peaks(void);

/* Changes the most that the heap may hold for `node`, which NUMAPOOL_LIMIT sets at the start. Below
 * what it holds now, memory goes back as it is freed. With 0 it may hold nothing.
 *
 * EINVAL: `bytes` is above 0 and under 8 KiB, or under a page if that is more. */
int numapool_set_limit(int node, uint64_t bytes);

/* Gives the heap's free memory back to the kernel, and returns how many bytes. */
size_t numapool_trim(void);

struct numapool_pressure {
    int32_t node;
    /* 1: live bytes reached the high watermark, or a request is about to wait, spill or fail.
     * 0: they fell back to the low one. */
    int32_t is_high;
    uint64_t live_bytes;
    uint64_t excess_bytes; /* how much to free */
};

/* It runs inside the allocation or free that caused it, so it must only try the program's locks, and
 * must not print to a stream that its caller may be using. It may free any block. */
typedef void numapool_pressure_fn(void *context, const struct numapool_pressure *pressure);

/* Adds a callback for the heap, for the life of the process. It may allocate: once there is one, other
 * requests stop a sixteenth short of the limit, or 16 MiB if that is less. */
int numapool_on_pressure(numapool_pressure_fn *callback, void *context);

/* ---- Pools: each on a node, with its own policy, limit and figures ---- */

typedef struct numapool_pool numapool_pool;

#define NUMAPOOL_POLICY_STRICT 0      /* committed and verified first; a full node is a refusal */
#define NUMAPOOL_POLICY_PREFERRED 1   /* lazy; on a full node the kernel silently uses another */
#define NUMAPOOL_POLICY_BIND 2        /* lazy; on a full node the kernel may kill a process */
#define NUMAPOOL_POLICY_FIRST_TOUCH 3 /* touched from the node's CPUs, and not verified */

#define NUMAPOOL_WHEN_FULL_FAIL 0
#define NUMAPOOL_WHEN_FULL_WAIT 1  /* in line, until other threads free enough */
#define NUMAPOOL_WHEN_FULL_SPILL 2 /* to the nearest node with room, under the same settings */

#define NUMAPOOL_POOL_REQUIRE_BINDING 1 /* where mbind is denied, fail instead of using first touch */
#define NUMAPOOL_POOL_NO_HUGE_PAGES 2
#define NUMAPOOL_POOL_BACKGROUND 4 /* start a thread that gives idle memory back */

#define NUMAPOOL_FOREVER UINT64_MAX

/* Zero all of it first. Zero is each field's default. */
struct numapool_pool_config {
    int32_t policy;
    int32_t when_full;
    uint64_t wait_ms;              /* with NUMAPOOL_WHEN_FULL_WAIT; 1,000 by default */
    uint64_t limit_bytes;          /* the most that it may hold on a node; none by default */
    uint64_t keep_free_bytes;      /* what a strict pool leaves on the node for others */
    uint64_t low_watermark_bytes;  /* for pressure callbacks; 75% of what it could hold by default */
    uint64_t high_watermark_bytes; /* 90% by default */
    uint64_t release_idle_ms;      /* how long free memory is kept; 1,000 by default */
    uint64_t flags;
};

/* `config` may be NULL, and `size` is `sizeof *config`. A pool keeps about 45 KiB for the life of the
 * process, so make few: accounts are for each request.
 *
 * EPERM: binding is required and denied. */
numapool_pool *numapool_pool_new(int node, const struct numapool_pool_config *config, size_t size);

/* Closes the pool. Its blocks stay valid, and its memory goes back as they are freed. Later allocations
 * give ENOMEM, and other calls fail or do nothing. NULL is ignored. */
void numapool_pool_release(numapool_pool *pool);

/* As the heap's calls. The blocks go to numapool_realloc and numapool_free. */
void *numapool_pool_alloc(numapool_pool *pool, size_t size);
void *numapool_pool_calloc(numapool_pool *pool, size_t count, size_t size);
void *numapool_pool_aligned_alloc(numapool_pool *pool, size_t alignment, size_t size);

int numapool_pool_node(const numapool_pool *pool);

/* The policy in force: first touch where mbind is denied, whatever was asked for. */
int numapool_pool_policy(const numapool_pool *pool);

/* As the heap's calls. `node` is the pool's own, or one that it may spill to. */
int numapool_pool_get_watermarks(const numapool_pool *pool, int node, struct numapool_watermarks *out, size_t size);
void numapool_pool_reset_peaks(numapool_pool *pool);
int numapool_pool_set_limit(numapool_pool *pool, int node, uint64_t bytes);
size_t numapool_pool_trim(numapool_pool *pool);

/* Called once when `context` is no longer needed: if the call that took it fails, or else after the
 * pool's release, and for a visitor after its last region. It may be NULL. */
typedef void numapool_release_fn(void *context);

/* Returns 0, or an errno to refuse the region, and with it the request. */
typedef int numapool_on_alloc_fn(void *context, void *start, int node, size_t bytes);
typedef void numapool_on_free_fn(void *context, void *start, int node, size_t bytes);

/* Adds hooks that see each region of the pool's memory, to register it with a device, say. Either may
 * be NULL. `on_alloc` hooks run in order once a region is placed, and `on_free` hooks in reverse just
 * before it is released. In between it is never moved or purged. They cannot allocate from this pool.
 *
 * EBUSY: the pool has been used, so they would miss regions. */
int numapool_pool_add_visitor(numapool_pool *pool, numapool_on_alloc_fn *on_alloc, numapool_on_free_fn *on_free,
                              void *context, numapool_release_fn *release);

/* Adds a pressure callback. It cannot allocate from this pool. */
int numapool_pool_on_pressure(numapool_pool *pool, numapool_pressure_fn *callback, void *context,
                              numapool_release_fn *release);

/* ---- Accounts ---- */

/* Counts, and may limit, the memory of one request. It is not a real pointer. One whose account has
 * gone acts as NULL. */
typedef struct numapool_account numapool_account;

/* `name` is UTF-8, and is cut to 96 bytes. Past `limit` live bytes, the heap, pools and interleaved
 * buffers give NULL and ENOMEM to threads inside the account; 0 is no limit.
 *
 * ENOMEM: there are 1,048,575 accounts, or there is no memory for another. */
numapool_account *numapool_account_new(const char *name, size_t limit);

/* The same, but all that it is charged counts against `parent` too, unless that is NULL.
 *
 * EINVAL: `parent` has gone, or has 31 ancestors. */
numapool_account *numapool_account_new_child(numapool_account *parent, const char *name, size_t limit);

/* Charges the calling thread's allocations to `account` from now on, or with NULL to none. Returns the
 * one before, to be entered again later. A free is credited to the account that was charged, whichever
 * thread frees, and realloc stays with the block's account, and under its limit. */
numapool_account *numapool_account_enter(numapool_account *account);

/* As numapool_usable_size counts them. Exact while no thread allocates or frees for the account. */
size_t numapool_account_live_bytes(const numapool_account *account);

/* The highest live bytes, to within 64 KiB for each thread inside the account. */
size_t numapool_account_peak_bytes(const numapool_account *account);

struct numapool_usage {
    uint64_t live_bytes;
    uint64_t peak_bytes;
    uint64_t total_bytes; /* all that was ever allocated */
    uint64_t allocations;
};

/* Reads what the account and those below it have on `node`, or with NUMAPOOL_NO_NODE on all nodes. */
int numapool_account_get_usage(const numapool_account *account, int node, struct numapool_usage *out, size_t size);

/* The account lasts until its last block is freed and no thread is inside it. NULL is ignored. */
void numapool_account_release(numapool_account *account);

/* ---- Heap profiles, which cover pools too ---- */

/* Starts to take heap samples for `numapool profile`, on average one for each `interval` bytes
 * allocated, or with 0 for each 512 KiB. A later call changes the interval. Blocks from before the
 * first call are not in the profile.
 *
 * EINVAL: `interval` is above 1 TiB. ENOMEM: there is no address space for the samples. */
int numapool_profile_start(size_t interval);

/* Takes no more samples. Those already taken stay until their blocks are freed. */
void numapool_profile_stop(void);

/* Writes the samples now, for `numapool profile FILE`. The path and its errors are as below.
 *
 * ENODATA: sampling has never been on. */
int numapool_profile_write(const char *path);

/* Has a profile written when a request is next refused, or when the process calls exit. In `path`,
 * %p stands for the process id; NULL withdraws the wish. A file with contents is never replaced: the
 * process id is added to the name. Sampling starts if it has never been on.
 *
 * ENOENT, ENOTDIR, EACCES: the directory cannot be found. EISDIR: `path` is a directory.
 * ENAMETOOLONG: it has over 960 bytes, with the current directory if it is relative. */
int numapool_profile_on_refusal(const char *path);
int numapool_profile_at_exit(const char *path);

/* ---- Buffers on several nodes ----
 *
 * They are placed strictly, never wait or spill, and count neither in the heap nor in a pool. `nodes`
 * lists `count` nodes; none means the default. ENOMEM: a node has no room. */

/* Zeros, aligned to a page, in stripes over the nodes: by default all whose memory this process may
 * use, other than a GPU's. */
void *numapool_alloc_interleaved(size_t size, const int *nodes, size_t count);

/* The only way to free one. NULL is ignored. */
int numapool_free_interleaved(void *buffer);

/* Read-only data with one copy on each node, shared with every other process of this user that asks for
 * the same. The default nodes are those nearest to the CPUs that this process may use. */
typedef struct numapool_replicas numapool_replicas;

/* A node without room uses the nearest copy, instead of failing the call. */
#define NUMAPOOL_REPLICAS_OR_NEAREST 1

/* A regular file's contents. Any path to it finds the same copies, and a changed file gets new ones.
 *
 * ENOENT, ENOTDIR, EACCES: it cannot be found. EINVAL: it cannot be read whole. */
numapool_replicas *numapool_replicas_of_file(const char *path, const int *nodes, size_t count, unsigned flags);

/* Is given zeros. Returns 0, or an errno, with which the call then fails. */
typedef int numapool_fill_fn(void *context, void *data, size_t size);

/* `name` is 1 to 160 bytes of UTF-8. `fill` runs, on this thread, only if no process has a copy of that
 * name and size, so put a version into the name if the contents can differ. */
numapool_replicas *numapool_replicas_named(const char *name, size_t size, numapool_fill_fn *fill, void *context,
                                           const int *nodes, size_t count, unsigned flags);

/* The copy nearest to the calling thread. It is cheap enough to ask for each piece of work. */
const void *numapool_replicas_local(const numapool_replicas *replicas);

/* ENOENT: that node has no copy. */
const void *numapool_replicas_on(const numapool_replicas *replicas, int node);

size_t numapool_replicas_size(const numapool_replicas *replicas);

/* Neither it nor its copies may be used afterwards. NULL is ignored. */
void numapool_replicas_release(numapool_replicas *replicas);

#ifdef __cplusplus
}
#endif

#endif
