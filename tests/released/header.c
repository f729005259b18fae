/* What released programs were compiled against. It compiles only while numapool.h agrees. */
#include <numapool.h>

#define HAS_TYPE(name, ...) _Static_assert(_Generic(name, __VA_ARGS__: 1, default: 0), #name)
#define IS_AT(name, field, type, offset)                                                           \
    HAS_TYPE(((struct numapool_##name *)0)->field, type);                                          \
    _Static_assert(offsetof(struct numapool_##name, field) == offset, #field)
#define IS(name, value) _Static_assert(NUMAPOOL_##name == value, #name)

IS(NO_NODE, -1);
IS(NO_LIMIT, UINT64_MAX);
IS(NODES_ONLINE, 0);
IS(NODES_MEMORY, 1);
IS(NODES_WORKERS, 2);
IS(POLICY_STRICT, 0);
IS(POLICY_PREFERRED, 1);
IS(POLICY_BIND, 2);
IS(POLICY_FIRST_TOUCH, 3);
IS(WHEN_FULL_FAIL, 0);
IS(WHEN_FULL_WAIT, 1);
IS(WHEN_FULL_SPILL, 2);
IS(POOL_REQUIRE_BINDING, 1);
IS(POOL_NO_HUGE_PAGES, 2);
IS(POOL_BACKGROUND, 4);
IS(FOREVER, UINT64_MAX);
IS(REPLICAS_OR_NEAREST, 1);

IS_AT(refusal, node, int64_t, 0);
IS_AT(refusal, requested_bytes, uint64_t, 8);
IS_AT(refusal, limit_bytes, uint64_t, 16);
IS_AT(refusal, live_bytes, uint64_t, 24);
IS_AT(refusal, held_bytes, uint64_t, 32);
IS_AT(refusal, cause, char *, 40);
IS_AT(refusal, message, char *, 72);

IS_AT(node_info, memory_bytes, uint64_t, 0);
IS_AT(node_info, last_level_cache_bytes, uint64_t, 8);
IS_AT(node_info, nearest_memory, int32_t, 16);
IS_AT(node_info, is_device_memory, int32_t, 20);

IS_AT(watermarks, live_bytes, uint64_t, 0);
IS_AT(watermarks, peak_bytes, uint64_t, 8);
IS_AT(watermarks, held_bytes, uint64_t, 16);
IS_AT(watermarks, held_peak_bytes, uint64_t, 24);
IS_AT(watermarks, allocations, uint64_t, 32);
IS_AT(watermarks, frees, uint64_t, 40);
IS_AT(watermarks, remote_frees, uint64_t, 48);
IS_AT(watermarks, refusals, uint64_t, 56);
IS_AT(watermarks, waits, uint64_t, 64);
IS_AT(watermarks, spills_out, uint64_t, 72);
IS_AT(watermarks, spills_in, uint64_t, 80);

IS_AT(pressure, node, int32_t, 0);
IS_AT(pressure, is_high, int32_t, 4);
IS_AT(pressure, live_bytes, uint64_t, 8);
IS_AT(pressure, excess_bytes, uint64_t, 16);

IS_AT(pool_config, policy, int32_t, 0);
IS_AT(pool_config, when_full, int32_t, 4);
IS_AT(pool_config, wait_ms, uint64_t, 8);
IS_AT(pool_config, limit_bytes, uint64_t, 16);
IS_AT(pool_config, keep_free_bytes, uint64_t, 24);
IS_AT(pool_config, low_watermark_bytes, uint64_t, 32);
IS_AT(pool_config, high_watermark_bytes, uint64_t, 40);
IS_AT(pool_config, release_idle_ms, uint64_t, 48);
IS_AT(pool_config, flags, uint64_t, 56);

IS_AT(usage, live_bytes, uint64_t, 0);
IS_AT(usage, peak_bytes, uint64_t, 8);
IS_AT(usage, total_bytes, uint64_t, 16);
IS_AT(usage, allocations, uint64_t, 24);

HAS_TYPE((numapool_pressure_fn *)0, void (*)(void *, const struct numapool_pressure *));
HAS_TYPE((numapool_release_fn *)0, void (*)(void *));
HAS_TYPE((numapool_on_alloc_fn *)0, int (*)(void *, void *, int, size_t));
HAS_TYPE((numapool_on_free_fn *)0, void (*)(void *, void *, int, size_t));
HAS_TYPE((numapool_fill_fn *)0, int (*)(void *, void *, size_t));
HAS_TYPE(numapool_last_error, const char *(*)(void));
HAS_TYPE(numapool_last_refusal, int (*)(struct numapool_refusal *, size_t));
HAS_TYPE(numapool_nodes, int (*)(int, int *, size_t));
HAS_TYPE(numapool_node_cpus, int (*)(int, int *, size_t));
HAS_TYPE(numapool_get_node_info, int (*)(int, struct numapool_node_info *, size_t));
HAS_TYPE(numapool_distance, int (*)(int, int));
HAS_TYPE(numapool_current_node, int (*)(void));
HAS_TYPE(numapool_node_of_device, int (*)(const char *));
HAS_TYPE(numapool_node_of, int (*)(const void *));
HAS_TYPE(numapool_pin, int (*)(int));
HAS_TYPE(numapool_pin_enter, numapool_pin_guard *(*)(int));
HAS_TYPE(numapool_pin_leave, void (*)(numapool_pin_guard *));
HAS_TYPE(numapool_node_enter, int (*)(int, int *));
HAS_TYPE(numapool_malloc, void *(*)(size_t));
HAS_TYPE(numapool_calloc, void *(*)(size_t, size_t));
HAS_TYPE(numapool_aligned_alloc, void *(*)(size_t, size_t));
HAS_TYPE(numapool_alloc_on_node, void *(*)(size_t, int));
HAS_TYPE(numapool_calloc_on_node, void *(*)(size_t, size_t, int));
HAS_TYPE(numapool_aligned_alloc_on_node, void *(*)(size_t, size_t, int));
HAS_TYPE(numapool_realloc, void *(*)(void *, size_t));
HAS_TYPE(numapool_free, void (*)(void *));
HAS_TYPE(numapool_usable_size, size_t (*)(const void *));
HAS_TYPE(numapool_get_watermarks, int (*)(int, struct numapool_watermarks *, size_t));
HAS_TYPE(numapool_reset_peaks, void (*)(void));
HAS_TYPE(numapool_set_limit, int (*)(int, uint64_t));
HAS_TYPE(numapool_trim, size_t (*)(void));
HAS_TYPE(numapool_on_pressure, int (*)(numapool_pressure_fn *, void *));
HAS_TYPE(numapool_pool_new, numapool_pool *(*)(int, const struct numapool_pool_config *, size_t));
HAS_TYPE(numapool_pool_release, void (*)(numapool_pool *));
HAS_TYPE(numapool_pool_alloc, void *(*)(numapool_pool *, size_t));
HAS_TYPE(numapool_pool_calloc, void *(*)(numapool_pool *, size_t, size_t));
HAS_TYPE(numapool_pool_aligned_alloc, void *(*)(numapool_pool *, size_t, size_t));
HAS_TYPE(numapool_pool_node, int (*)(const numapool_pool *));
HAS_TYPE(numapool_pool_policy, int (*)(const numapool_pool *));
HAS_TYPE(numapool_pool_get_watermarks, int (*)(const numapool_pool *, int, struct numapool_watermarks *, size_t));
HAS_TYPE(numapool_pool_reset_peaks, void (*)(numapool_pool *));
HAS_TYPE(numapool_pool_set_limit, int (*)(numapool_pool *, int, uint64_t));
HAS_TYPE(numapool_pool_trim, size_t (*)(numapool_pool *));
HAS_TYPE(numapool_pool_add_visitor, int (*)(numapool_pool *, numapool_on_alloc_fn *, numapool_on_free_fn *, void *, numapool_release_fn *));
HAS_TYPE(numapool_pool_on_pressure, int (*)(numapool_pool *, numapool_pressure_fn *, void *, numapool_release_fn *));
HAS_TYPE(numapool_account_new, numapool_account *(*)(const char *, size_t));
HAS_TYPE(numapool_account_new_child, numapool_account *(*)(numapool_account *, const char *, size_t));
HAS_TYPE(numapool_account_enter, numapool_account *(*)(numapool_account *));
HAS_TYPE(numapool_account_live_bytes, size_t (*)(const numapool_account *));
HAS_TYPE(numapool_account_peak_bytes, size_t (*)(const numapool_account *));
HAS_TYPE(numapool_account_get_usage, int (*)(const numapool_account *, int, struct numapool_usage *, size_t));
HAS_TYPE(numapool_account_release, void (*)(numapool_account *));
HAS_TYPE(numapool_profile_start, int (*)(size_t));
HAS_TYPE(numapool_profile_stop, void (*)(void));
HAS_TYPE(numapool_profile_write, int (*)(const char *));
HAS_TYPE(numapool_profile_on_refusal, int (*)(const char *));
HAS_TYPE(numapool_profile_at_exit, int (*)(const char *));
HAS_TYPE(numapool_alloc_interleaved, void *(*)(size_t, const int *, size_t));
HAS_TYPE(numapool_free_interleaved, int (*)(void *));
HAS_TYPE(numapool_replicas_of_file, numapool_replicas *(*)(const char *, const int *, size_t, unsigned));
HAS_TYPE(numapool_replicas_named, numapool_replicas *(*)(const char *, size_t, numapool_fill_fn *, void *, const int *, size_t, unsigned));
HAS_TYPE(numapool_replicas_local, const void *(*)(const numapool_replicas *));
HAS_TYPE(numapool_replicas_on, const void *(*)(const numapool_replicas *, int));
HAS_TYPE(numapool_replicas_size, size_t (*)(const numapool_replicas *));
HAS_TYPE(numapool_replicas_release, void (*)(numapool_replicas *));
