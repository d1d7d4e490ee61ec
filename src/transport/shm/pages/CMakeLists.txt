add_library(farwire_shm_pages STATIC
  arena.cpp
  coverage.cpp
  fork_gate.cpp
  hazards.cpp
  page_sharing.cpp
  proc_files.cpp
  remap.cpp
  shared_files.cpp)
target_link_libraries(farwire_shm_pages PUBLIC farwire_host ${CMAKE_DL_LIBS})
