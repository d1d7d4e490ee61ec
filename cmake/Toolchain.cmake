# Compiler settings for every target. CMakePresets.json chooses among the options.
set(FARWIRE_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
option(FARWIRE_WERROR "Treat warnings in src/ as errors" OFF)
option(FARWIRE_SELF_CONTAINED "Carry the C++ library and ISA-L, for systems that lack them" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a source's compile time goes to the headers, so the compiler and the linter take each
# target as one file, unless CMAKE_UNITY_BUILD is off. A file whose private names clash with
# another's is left out by the property SKIP_UNITY_BUILD_INCLUSION.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

if(FARWIRE_SELF_CONTAINED)
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL LINKER:--as-needed)
endif()

if(FARWIRE_SANITIZE)
  add_compile_options(-fsanitize=${FARWIRE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # The vptr check needs a pipe, so it reports false errors in the tests that use up descriptors.
  add_compile_options(-fno-sanitize=vptr)
  # Our fences order accesses between processes, which ThreadSanitizer does not see anyway.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${FARWIRE_SANITIZE})
endif()

# For code that no message passes through, where more optimisation only makes the build slower.
function(farwire_cold_code target)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# For code that is loaded into other people's programs: it brings its own C++ runtime, hidden,
# because a preloaded libstdc++ stops a program that needs a newer one.
function(farwire_guest_library target)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed
                      LINKER:-z,nodelete)
  if(NOT FARWIRE_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:-z,defs)
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS ${target} LIBRARY DESTINATION ${FARWIRE_PRIVATE_LIBDIR})
endfunction()
