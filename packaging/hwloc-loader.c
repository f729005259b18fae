/* Stands in for libhwloc when the packaged command is linked, and loads the real one at first use.
 * So the command starts where there is none, and has hwloc's device names where there is one.
 *
 * Callers must ask hwloc_get_api_version first, and call nothing else if it gives 0.
 * A function that the command needs and this list lacks is an error from the linker. */
#include <dlfcn.h>
#include <pthread.h>

/* The result, name, parameters and arguments of each. Every handle of hwloc's is a pointer. */
#define FUNCTIONS(X) \
    X(int, hwloc_bitmap_next, (void *set, int previous), (set, previous)) \
    X(int, hwloc_get_depth_type, (void *topology, int depth), (topology, depth)) \
    X(unsigned, hwloc_get_nbobjs_by_depth, (void *topology, int depth), (topology, depth)) \
    X(void *, hwloc_get_obj_by_depth, (void *topology, int depth, unsigned index), (topology, depth, index)) \
    X(int, hwloc_get_type_depth, (void *topology, int type), (topology, type)) \
    X(int, hwloc_obj_type_is_cache, (int type), (type)) \
    X(int, hwloc_obj_type_is_dcache, (int type), (type)) \
    X(void, hwloc_topology_destroy, (void *topology), (topology)) \
    X(int, hwloc_topology_get_depth, (void *topology), (topology)) \
    X(int, hwloc_topology_init, (void **topology), (topology)) \
    X(int, hwloc_topology_is_thissystem, (void *topology), (topology)) \
    X(int, hwloc_topology_load, (void *topology), (topology)) \
    X(int, hwloc_topology_set_components, (void *topology, unsigned long flags, const char *name), (topology, flags, name)) \
    X(int, hwloc_topology_set_flags, (void *topology, unsigned long flags), (topology, flags)) \
    X(int, hwloc_topology_set_io_types_filter, (void *topology, int filter), (topology, filter))

/* Or libhwloc's calls to itself would come here. */
#pragma GCC visibility push(hidden)

#define DEFINE(result, name, parameters, arguments) \
    static result(*real_##name) parameters; \
    result name parameters { return real_##name arguments; }
FUNCTIONS(DEFINE)

static unsigned version;

static void load(void) {
    /* Every hwloc 2 has this name. Global, because its plugins expect to find its symbols. */
    void *library = dlopen("libhwloc.so.15", RTLD_NOW | RTLD_GLOBAL);
    if (!library) return;
#define FIND(result, name, parameters, arguments) \
    if (!(real_##name = dlsym(library, #name))) return;
    FUNCTIONS(FIND)
    unsigned (*real_version)(void) = dlsym(library, "hwloc_get_api_version");
    if (real_version) version = real_version();
}

unsigned hwloc_get_api_version(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return version;
}
