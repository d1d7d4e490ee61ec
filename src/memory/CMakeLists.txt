add_library(farwire_memory STATIC
  access_guard.cpp
  backing.cpp
  heap_hooks.cpp
  heap_map.cpp
  kernel_copy.cpp
  key_table.cpp
  lanes.cpp
  locking.cpp
  mapped_access.cpp
  mapping_hooks.cpp
  pages/arena.cpp
  pages/coverage.cpp
  pages/fork_gate.cpp
  pages/hazards.cpp
  pages/page_sharing.cpp
  pages/remap.cpp
  proc_files.cpp
  region_access.cpp
  shared_files.cpp
  truncation.cpp
  watch.cpp)
target_link_libraries(farwire_memory PUBLIC farwire_worker ${CMAKE_DL_LIBS})
