# find_package(numapool) gives three targets. Each has all of numapool.h and numapool.hpp.
#
#   numapool::numapool     also makes numapool the program's malloc and new
#   numapool::api          leaves those alone
#   numapool::api_static   the same, as a static library

if(TARGET numapool::numapool)
  return()
endif()

# The real path, since /lib is often a link to /usr/lib.
get_filename_component(_numapool_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_numapool_prefix "${_numapool_prefix}/../../.." ABSOLUTE)

function(_numapool_import target kind file)
  add_library(numapool::${target} ${kind} IMPORTED)
  set_target_properties(numapool::${target} PROPERTIES
    IMPORTED_LOCATION "${_numapool_prefix}/lib/${file}"
    IMPORTED_SONAME "${file}"
    INTERFACE_INCLUDE_DIRECTORIES "${_numapool_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${ARGN}")
endfunction()

_numapool_import(numapool SHARED libnumapool.so)
_numapool_import(api SHARED libnumapool-api.so)
# As in numapool-api.pc, which gives the reasons.
_numapool_import(api_static STATIC libnumapool-api.a -Wl,-z,nodelete pthread dl rt util m)
unset(_numapool_prefix)
