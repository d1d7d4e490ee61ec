# The part with no I/O, which the simulation links too. It is no archive, since the tarball hides
# the symbols of those.
add_library(farwire_replica OBJECT support.cpp
  reflective/protocol/copy.cpp reflective/protocol/lock.cpp reflective/protocol/membership.cpp
  reflective/protocol/merging.cpp reflective/protocol/replica.cpp reflective/protocol/store.cpp
  reflective/protocol/voting.cpp)
target_include_directories(farwire_replica PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(farwire_replica PUBLIC farwire_util)

add_library(farwire SHARED
  acceptor.cpp arithmetic.cpp connection.cpp connection_transfers.cpp listener.cpp mesh.cpp
  group/collectives.cpp group/exchanges.cpp group/group.cpp group/pmix.cpp group/rendezvous.cpp
  group/team.cpp
  hub/handlers.cpp hub/hub.cpp hub/seats.cpp
  link/dialler.cpp link/link.cpp link/messenger.cpp link/packing.cpp link/replies.cpp
  link/send_queue.cpp link/setup.cpp link/transfers.cpp
  provider/address.cpp provider/block.cpp provider/calls.cpp provider/cm_connection.cpp
  provider/device.cpp provider/service.cpp provider/stack.cpp
  raw/connection.cpp raw/link.cpp raw/link_setup.cpp raw/listener.cpp raw/memory.cpp
  reflective/c_calls.cpp reflective/journal.cpp reflective/member.cpp
  reflective/reflective_memory.cpp)
add_library(farwire::farwire ALIAS farwire)
# As one file, a put is inlined from the public call down to verbs.
set_target_properties(farwire PROPERTIES SOVERSION 2 UNITY_BUILD ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_features(farwire PUBLIC cxx_std_20)
target_include_directories(farwire PRIVATE ${PROJECT_SOURCE_DIR}/src
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_include_directories(farwire SYSTEM PRIVATE ${FARWIRE_VERBS_INCLUDE_DIR}
                           ${FARWIRE_RDMACM_INCLUDE_DIR})
target_compile_options(farwire PRIVATE -fno-semantic-interposition)
target_link_libraries(farwire PRIVATE farwire_replica ${CMAKE_DL_LIBS})
# Its thread never ends, so it cannot be unloaded.
target_link_options(farwire PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The engine is loaded when it is needed, from beside this library.
file(RELATIVE_PATH engine_folder /lib /${FARWIRE_PRIVATE_LIBDIR})
target_compile_definitions(farwire PRIVATE
                           FARWIRE_ENGINE_PATH="${engine_folder}/libfarwire-engine.so")
add_dependencies(farwire farwire_engine)

# So is PMIx, of which the build needs only the headers.
find_path(FARWIRE_PMIX_INCLUDE_DIR pmix.h
          PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/pmix2/include)
if(FARWIRE_PMIX_INCLUDE_DIR)
  target_include_directories(farwire SYSTEM PRIVATE ${FARWIRE_PMIX_INCLUDE_DIR})
else()
  message(WARNING "pmix.h was not found, so groups will not start under mpirun or srun")
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(farwireConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(farwire.pc.in farwire.pc @ONLY)
install(TARGETS farwire EXPORT farwireTargets LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/farwire DESTINATION include)
install(EXPORT farwireTargets NAMESPACE farwire:: DESTINATION lib/cmake/farwire)
install(FILES farwireConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/farwireConfigVersion.cmake
        DESTINATION lib/cmake/farwire)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/farwire.pc DESTINATION lib/pkgconfig)
