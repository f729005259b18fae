/* numapool: what libnumapool.so adds to malloc. For C99 and C++11 or later.
 *
 * Link with `pkg-config --cflags --libs numapool`, which also makes numapool the program's malloc.
 * Nodes go by the kernel's numbers. Every call is thread-safe, and sets errno only when it fails.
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

/* As malloc, but from `node`'s pool wherever the thread runs. At its limit, or under
 * NUMAPOOL_POLICY=strict when it is full, this waits or gives NULL, and never spills.
 * realloc may move the block to the caller's node.
 *
 * EINVAL: the node does not exist, has no memory or is not allowed. ENOMEM: there is no room. */
void *numapool_alloc_on_node(size_t size, int node);

/* The same as free. Needed only after dlopen, when free is still libc's. */
void numapool_free(void *block);

/* The node that the kernel has the page at `address` on. If the page is untouched or a sandbox
 * denies the question, the node of the pool that it belongs to, or else NUMAPOOL_NO_NODE. */
int numapool_node_of(const void *address);

/* Confines the calling thread to those CPUs of `node` that the process may use. Its next
 * allocation comes from there. Returns 0, or -1 with errno set.
 *
 * EINVAL: the node does not exist or has no such CPU. EPERM: the system refused. */
int numapool_pin(int node);

/* Later versions only add fields at the end. */
struct numapool_watermarks {
    uint64_t live_bytes;      /* what callers hold */
    uint64_t peak_bytes;      /* the highest live_bytes, to within 256 KiB for each thread */
    uint64_t held_bytes;      /* what the pool has committed, in use or not */
    uint64_t held_peak_bytes; /* the highest held_bytes */
};

/* Reads the figures of `node`, or with NUMAPOOL_NO_NODE those of unplaced memory. Pass
 * `sizeof *out` as `size`: no more is written, and fields that the library lacks read as zero.
 * Returns 0, or -1 with errno set.
 *
 * EINVAL: the node does not exist, or `out` is NULL. */
int numapool_get_watermarks(int node, struct numapool_watermarks *out, size_t size);

#define NUMAPOOL_NO_LIMIT UINT64_MAX

/* Changes the most that the heap may hold for `node`, which NUMAPOOL_LIMIT sets at the start. Below
 * what it holds now, memory goes back as it is freed. Returns 0, or -1 with errno set.
 *
 * EINVAL: the node has no memory or is not allowed, or `bytes` is above 0 and under 8 KiB. */
int numapool_set_limit(int node, uint64_t bytes);

/* Later versions only add fields at the end. The figures are the node's, at that moment. */
struct numapool_refusal {
    int64_t node;
    uint64_t requested_bytes;
    uint64_t limit_bytes; /* or NUMAPOOL_NO_LIMIT */
    uint64_t live_bytes;
    uint64_t held_bytes;
    char cause[32];    /* a name that never changes, such as "limit", "node_full" or "cgroup" */
    char message[440]; /* all of it in a sentence, with the remedy */
};

/* Says why the latest request of any thread got NULL and ENOMEM. It allocates nothing. `size` is as
 * for numapool_get_watermarks. Returns 0, or -1 with errno set.
 *
 * ENOENT: nothing has been refused. EINVAL: `out` is NULL. */
int numapool_last_refusal(struct numapool_refusal *out, size_t size);

/* Counts, and may limit, the memory of one request. It is not a real pointer. One whose account has
 * gone acts as NULL. */
typedef struct numapool_account numapool_account;

/* `name` is UTF-8, and is cut to 96 bytes. Past `limit` live bytes, malloc gives NULL and ENOMEM to
 * threads inside the account; 0 is no limit. Returns NULL with errno set if it fails.
 *
 * ENOMEM: there are 1,048,575 accounts, or there is no memory for another. */
numapool_account *numapool_account_new(const char *name, size_t limit);

/* Charges the calling thread's allocations to `account` from now on, or with NULL to none. Returns the
 * one before, to be entered again later. A free is credited to the account that was charged, whichever
 * thread frees, and realloc stays with the block's account, and under its limit. */
numapool_account *numapool_account_enter(numapool_account *account);

/* As malloc_usable_size counts them. Exact while no thread allocates or frees for the account. */
size_t numapool_account_live_bytes(const numapool_account *account);

/* The highest live bytes, to within 64 KiB for each thread inside the account. */
size_t numapool_account_peak_bytes(const numapool_account *account);

/* The account lasts until its last block is freed and no thread is inside it. NULL is ignored. */
void numapool_account_release(numapool_account *account);

/* Starts to take heap samples for `numapool profile`, on average one for each `interval` bytes
 * allocated, or with 0 for each 512 KiB. A later call changes the interval. Blocks from before the
 * first call are not in the profile. Returns 0, or -1 with errno set.
 *
 * EINVAL: `interval` is above 1 TiB. ENOMEM: there is no address space for the samples. */
int numapool_profile_start(size_t interval);

/* Takes no more samples. Those already taken stay until their blocks are freed. */
void numapool_profile_stop(void);

/* Has a profile written when a request is next refused, or when the process calls exit. In `path`,
 * %p stands for the process id; NULL withdraws the wish. A file with contents is never replaced: the
 * process id is added to the name. Sampling starts if it has never been on. Returns 0, or -1 with
 * errno set.
 *
 * ENOENT, ENOTDIR, EACCES: the directory cannot be found. EISDIR: `path` is a directory.
 * ENAMETOOLONG: it has over 960 bytes, with the current directory if it is relative. */
int numapool_profile_on_refusal(const char *path);
int numapool_profile_at_exit(const char *path);

#ifdef __cplusplus
}
#endif

#endif
