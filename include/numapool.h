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

/* As malloc, but from `node`'s pool wherever the thread runs. Under NUMAPOOL_POLICY=strict a full
 * node gives NULL and never another node's memory. realloc may move the block to the caller's node.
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

#ifdef __cplusplus
}
#endif

#endif
