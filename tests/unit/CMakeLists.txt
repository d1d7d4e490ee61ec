find_package(rapidcheck REQUIRED)

add_library(captures INTERFACE)
target_include_directories(captures INTERFACE support)
target_compile_definitions(captures
  INTERFACE FARWIRE_CAPTURES="${PROJECT_SOURCE_DIR}/../shared/captures")
target_link_libraries(captures INTERFACE farwire_wire)

option(FARWIRE_UNIT_TESTS "Build the unit tests among the others" ON)
add_custom_target(unit-tests)

# farwire_unit_test(NAME [ONE_THREAD] [NAMESPACE argument...] SOURCES file... LIBRARIES target...)
function(farwire_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "ONE_THREAD" "" "NAMESPACE;SOURCES;LIBRARIES")
  if(NOT FARWIRE_UNIT_TESTS OR (arg_ONE_THREAD AND FARWIRE_SANITIZE STREQUAL thread))
    return()
  endif()
  add_executable(unit-${name} ${arg_SOURCES})
  target_link_libraries(unit-${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main
                        rapidcheck captures)
  # Optimising the tests takes far longer than it saves.
  target_compile_options(unit-${name} PRIVATE -O0)
  add_dependencies(unit-tests unit-${name})
  if(arg_NAMESPACE)
    set(wrapper ${PROJECT_SOURCE_DIR}/scripts/in-namespace ${arg_NAMESPACE} --)
  endif()
  add_test(NAME unit.${name}
           COMMAND ${wrapper} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:unit-${name}>)
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT 300 SKIP_RETURN_CODE 77
                       ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

add_library(bare_qp STATIC EXCLUDE_FROM_ALL support/bare_qp.cpp)
target_include_directories(bare_qp PUBLIC support)
target_link_libraries(bare_qp PUBLIC farwire_core)

add_subdirectory(cm)
add_subdirectory(engine)
add_subdirectory(iwarp)
add_subdirectory(launcher)
add_subdirectory(lnet)
add_subdirectory(memory)
add_subdirectory(nfs)
add_subdirectory(reflective)
add_subdirectory(roce_engine)
add_subdirectory(roce_udp)
add_subdirectory(roce_wire)
