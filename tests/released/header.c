/* What released programs were compiled against. It compiles only while numapool.h agrees. */
#include <numapool.h>

#define HAS_TYPE(name, ...) _Static_assert(_Generic(name, __VA_ARGS__: 1, default: 0), #name)
#define IS_AT(field, offset)                                                                       \
    HAS_TYPE((struct numapool_watermarks){0}.field, uint64_t);                                     \
    _Static_assert(offsetof(struct numapool_watermarks, field) == offset, #field)

_Static_assert(NUMAPOOL_NO_NODE == -1, "NUMAPOOL_NO_NODE");
HAS_TYPE(numapool_alloc_on_node, void *(*)(size_t, int));
HAS_TYPE(numapool_free, void (*)(void *));
HAS_TYPE(numapool_node_of, int (*)(const void *));
HAS_TYPE(numapool_pin, int (*)(int));
HAS_TYPE(numapool_get_watermarks, int (*)(int, struct numapool_watermarks *, size_t));
IS_AT(live_bytes, 0);
IS_AT(peak_bytes, 8);
IS_AT(held_bytes, 16);
IS_AT(held_peak_bytes, 24);
