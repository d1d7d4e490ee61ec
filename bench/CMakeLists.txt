# Plain programs that know nothing of farwire. scripts/bench runs them under the launcher.
find_library(FARWIRE_SYSTEM_VERBS_LIBRARY ibverbs REQUIRED)

add_executable(bench-memcpy memcpy.cpp)

add_library(bench-support STATIC endpoint.cpp process.cpp)
target_include_directories(bench-support SYSTEM PUBLIC ${FARWIRE_VERBS_INCLUDE_DIR})
target_link_libraries(bench-support PUBLIC ${FARWIRE_SYSTEM_VERBS_LIBRARY})

foreach(name bare burst connections delay incast resources scaling sockets)
  add_executable(bench-${name} ${name}.cpp)
  target_link_libraries(bench-${name} PRIVATE bench-support)
endforeach()
target_link_libraries(bench-bare PRIVATE Threads::Threads)
find_library(FARWIRE_SYSTEM_RDMACM_LIBRARY rdmacm REQUIRED)
target_link_libraries(bench-connections PRIVATE ${FARWIRE_SYSTEM_RDMACM_LIBRARY})
target_link_libraries(bench-scaling PRIVATE ${FARWIRE_SYSTEM_RDMACM_LIBRARY} Threads::Threads)

add_library(bench-small-buffers MODULE small_buffers.cpp)
set_target_properties(bench-small-buffers PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(OPEN_MPI_FOUND)
  add_executable(bench-mpi mpi.c)
  target_link_libraries(bench-mpi PRIVATE PkgConfig::OPEN_MPI)
endif()

add_executable(bench-api api.cpp)
target_link_libraries(bench-api PRIVATE bench-support farwire ${FARWIRE_SYSTEM_RDMACM_LIBRARY})
add_executable(bench-parallel parallel.cpp)
target_link_libraries(bench-parallel PRIVATE bench-support farwire)
