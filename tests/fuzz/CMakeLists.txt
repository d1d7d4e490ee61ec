# libFuzzer programs, which the `fuzz` preset builds and runs for a fixed number of inputs.
# scripts/fuzz searches for longer.
add_custom_target(fuzzers)

function(farwire_fuzzer name runs)
  if(NOT FARWIRE_SANITIZE MATCHES fuzzer-no-link)
    # So that the linter has its compile command.
    add_library(fuzz-${name} OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
    target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
    return()
  endif()
  add_executable(fuzz-${name} ${name}.cpp)
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz-${name})
  add_test(NAME fuzz.${name}
           COMMAND fuzz-${name} -seed=1 -runs=${runs} -max_total_time=10 -timeout=20
                   -len_control=0 -max_len=512 -verbosity=0 -print_final_stats=1)
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 120)
endfunction()

# The one file that it needs, since the rest of the CM takes long to build.
farwire_fuzzer(exchange 10000 farwire_wire)
target_sources(fuzz-exchange PRIVATE ${PROJECT_SOURCE_DIR}/src/cm/ib/exchange.cpp)
farwire_fuzzer(lnet 50000 farwire_lnet_protocol)
farwire_fuzzer(parsers 100000 farwire_wire)
farwire_fuzzer(rpc 100000 farwire_nfs_protocol)
farwire_fuzzer(rsocket 100000 farwire_util)
target_sources(fuzz-rsocket PRIVATE ${PROJECT_SOURCE_DIR}/src/cm/rsocket/stream.cpp)
farwire_fuzzer(session 10000 roce_station)
farwire_fuzzer(stream 20000 iwarp_station)
