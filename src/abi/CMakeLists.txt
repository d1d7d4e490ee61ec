# The engine holds all state, and exports each call with the prefix farwire_.
add_library(farwire_engine SHARED
  boundary.cpp
  hook_calls.cpp
  rdmacm/entry_points.cpp
  rsocket/connection.cpp
  rsocket/entry_points.cpp
  rsocket/listening.cpp
  rsocket/options.cpp
  rsocket/pages.cpp
  rsocket/poll_set.cpp
  rsocket/socket.cpp
  rsocket/transfers.cpp
  rsocket/waiting.cpp
  trace/arguments.cpp
  trace/calls.cpp
  verbs/data_path.cpp
  verbs/devices.cpp
  verbs/extended.cpp
  verbs/objects.cpp)
set_target_properties(farwire_engine PROPERTIES OUTPUT_NAME farwire-engine
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/engine.map)
# Optimising a template for each call would take long, and gain nothing.
set_source_files_properties(trace/calls.cpp PROPERTIES COMPILE_OPTIONS "-O1;-fno-lto")
target_link_libraries(farwire_engine PRIVATE farwire_runtime farwire_rsocket ${CMAKE_DL_LIBS})
target_link_options(farwire_engine PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/engine.map)
farwire_guest_library(farwire_engine)
if(FARWIRE_SELF_CONTAINED)
  # In a folder of its own, since the launcher puts the engine's on every program's search path.
  file(REAL_PATH ${FARWIRE_ISAL_LIBRARY} isal)
  install(FILES ${isal} DESTINATION ${FARWIRE_PRIVATE_LIBDIR}/carried RENAME libisal.so.2)
  set_target_properties(farwire_engine PROPERTIES INSTALL_RPATH "$ORIGIN/carried")
endif()

# The data path crosses several files for each message.
include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo LANGUAGES CXX)
if(has_ipo AND NOT FARWIRE_SANITIZE)
  set_target_properties(farwire_worker farwire_memory farwire_core farwire_shm farwire_engine PROPERTIES
                        INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
endif()

# A facade gives those calls their usual names and versions, under the SONAME of rdma-core's
# library, and has the calls that need no engine.
function(farwire_facade name map)
  add_library(farwire_${name} SHARED ${ARGN})
  set_target_properties(farwire_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
                        CXX_VISIBILITY_PRESET default LINK_DEPENDS ${map} UNITY_BUILD OFF)
  target_include_directories(farwire_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(farwire_${name} PRIVATE -fno-exceptions -fasynchronous-unwind-tables)
  target_link_libraries(farwire_${name} PRIVATE farwire_engine)
  target_link_options(farwire_${name} PRIVATE LINKER:--version-script=${map})
  farwire_guest_library(farwire_${name})
endfunction()

# Provider libraries such as libmlx5 need the private version of their own rdma-core release.
set(private_versions "")
set(private_releases "")
foreach(release RANGE 22 99)
  string(APPEND private_versions "IBVERBS_PRIVATE_${release} {};\n")
  string(APPEND private_releases "FARWIRE_RELEASE(${release})\n")
endforeach()
configure_file(verbs/libibverbs.map.in libibverbs.map @ONLY)
file(CONFIGURE OUTPUT private_releases.inc CONTENT "${private_releases}")

farwire_facade(ibverbs ${CMAKE_CURRENT_BINARY_DIR}/libibverbs.map
               verbs/facade.cpp verbs/helpers.cpp verbs/kernel_structures.cpp verbs/unsupported.cpp)
target_include_directories(farwire_ibverbs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
farwire_facade(rdmacm ${CMAKE_CURRENT_SOURCE_DIR}/rdmacm/librdmacm.map
               rdmacm/facade.cpp rdmacm/unsupported.cpp rsocket/facade.cpp)

add_subdirectory(discovery)
add_subdirectory(hooks)
