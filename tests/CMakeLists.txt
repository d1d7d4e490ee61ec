find_package(GTest REQUIRED)

# For tests that only call the product from outside. Optimising them takes far longer than it saves,
# and so does AddressSanitizer, whose heap they use in any case.
function(farwire_black_box target)
  target_compile_options(${target} PRIVATE -O0)
  if(FARWIRE_SANITIZE MATCHES address)
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
    target_compile_definitions(${target} PRIVATE WITH_ADDRESS_SANITIZER)
  endif()
endfunction()

add_subdirectory(unit)
add_subdirectory(fuzz)
add_subdirectory(behaviour)
add_subdirectory(clients)
add_subdirectory(interop)
add_subdirectory(api)
add_subdirectory(storage)
add_subdirectory(soak)
