/* Times libnuma's allocation calls beside the numapool calls that replace them, and prints a Markdown
 * table. A step frees the oldest block, gets another and writes to each of its pages. */
#define _GNU_SOURCE
#include <numa.h>
#include <numapool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define ROUNDS 5

enum call { ON_NODE, LOCAL, INTERLEAVED, GROWN };

static const struct row {
    const char *label;
    enum call call;
    size_t size, live;
} rows[] = {
    {"`numa_alloc_onnode`, 64 B", ON_NODE, 64, 10000},
    {"4 KiB", ON_NODE, 4 * KIB, 1000},
    {"64 KiB", ON_NODE, 64 * KIB, 256},
    {"1 MiB", ON_NODE, MIB, 32},
    {"64 MiB", ON_NODE, 64 * MIB, 2},
    {"`numa_alloc_local`, 4 KiB", LOCAL, 4 * KIB, 1000},
    {"`numa_realloc`, doubling from 4 KiB to 16 MiB", GROWN, 16 * MIB, 2},
    {"`numa_alloc_interleaved`, 64 KiB", INTERLEAVED, 64 * KIB, 256},
    {"64 MiB", INTERLEAVED, 64 * MIB, 2},
};

static int node, is_ours;

static void *written(void *block, size_t from, size_t to) {
    if (!block) perror("libnuma: a block was refused"), exit(1);
    for (size_t at = from; at < to; at += 4 * KIB) ((volatile char *)block)[at] = 1;
    return block;
}

/* libnuma's blocks are zeros, so ours are too. */
static void *on_node(size_t size) {
    return is_ours ? numapool_calloc_on_node(1, size, node) : numa_alloc_onnode(size, node);
}

static void *obtain(enum call call, size_t size) {
    switch (call) {
    case ON_NODE: return written(on_node(size), 0, size);
    case LOCAL: return written(is_ours ? numapool_calloc(1, size) : numa_alloc_local(size), 0, size);
    case INTERLEAVED:
        return written(is_ours ? numapool_alloc_interleaved(size, NULL, 0) : numa_alloc_interleaved(size), 0, size);
    default: break;
    }
    void *block = written(on_node(4 * KIB), 0, 4 * KIB);
    for (size_t had = 4 * KIB; had < size; had *= 2) {
        block = written(is_ours ? numapool_realloc(block, 2 * had) : numa_realloc(block, had, 2 * had), had, 2 * had);
    }
    return block;
}

static void give_back(const struct row *row, void *block) {
    if (!is_ours) numa_free(block, row->size);
    else if (row->call == INTERLEAVED) numapool_free_interleaved(block);
    else numapool_free(block);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double seconds_per_step(const struct row *row) {
    if (numapool_pin(node) != 0) fprintf(stderr, "libnuma: %s\n", numapool_last_error()), exit(1);
    void *blocks[row->live];
    for (size_t at = 0; at < row->live; at++) blocks[at] = obtain(row->call, row->size);
    double start = seconds();
    size_t steps = 0;
    for (; seconds() < start + 0.3; steps += row->live) {
        for (size_t at = 0; at < row->live; at++) {
            give_back(row, blocks[at]);
            blocks[at] = obtain(row->call, row->size);
        }
    }
    return (seconds() - start) / steps;
}

/* In a process of its own, so that its peak is its own too. */
static void take_turn(const struct row *row, double *micros, double *peak_mib) {
    int channel[2], status;
    struct rusage usage;
    if (fflush(stdout) || pipe(channel)) exit(1);
    if (fork() == 0) {
        *micros = 1e6 * seconds_per_step(row);
        _exit(write(channel[1], micros, sizeof *micros) < 0);
    }
    if (wait4(-1, &status, 0, &usage) < 0 || status || read(channel[0], micros, sizeof *micros) <= 0) exit(1);
    *peak_mib = usage.ru_maxrss / 1024.0;
    close(channel[0]), close(channel[1]);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *figures) {
    qsort(figures, ROUNDS, sizeof *figures, compare);
    return figures[ROUNDS / 2];
}

int main(void) {
    if (numa_available() < 0) return fputs("libnuma: this kernel or sandbox has no NUMA calls\n", stderr), 1;
    node = numapool_current_node();
    puts("| Call | Live blocks | libnuma, µs | numapool, µs | Ratio | Peak MiB, libnuma | numapool |");
    puts("|---|---|---|---|---|---|---|");
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        double micros[2][ROUNDS], peaks[2][ROUNDS];
        for (int turn = 0; turn < 2 * ROUNDS; turn++) {
            is_ours = (turn + turn / 2) % 2;
            take_turn(row, &micros[is_ours][turn / 2], &peaks[is_ours][turn / 2]);
        }
        double theirs = median(micros[0]), ours = median(micros[1]);
        printf("| %s | %zu | %.*f | %.*f | %.2g | %.0f | %.0f |\n", row->label, row->live, theirs < 100, theirs,
               ours < 1 ? 3 : ours < 100, ours, ours / theirs, median(peaks[0]), median(peaks[1]));
    }
    return 0;
}
