# A project of its own, as yours would be:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build build/examples && ctest --test-dir build/examples
cmake_minimum_required(VERSION 3.25)
project(farwire-examples LANGUAGES C CXX)

find_package(farwire REQUIRED)

foreach(source remote_write.cpp key_value.cpp halo.cpp conjugate_gradient.cpp transpose.cpp
               replicated_store.cpp tour.cpp telemetry.c)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE farwire::farwire)
endforeach()

enable_testing()

# example_test(NAME OUTPUT_PATTERN SHELL_COMMAND)
function(example_test name pattern command)
  add_test(NAME ${name} COMMAND sh -c "${command} || echo FAILED")
  set_tests_properties(${name} PROPERTIES TIMEOUT 60 PASS_REGULAR_EXPRESSION "${pattern}"
                       FAIL_REGULAR_EXPRESSION FAILED)
endfunction()

example_test(remote_write "hello, far memory"
             "./remote_write 127.0.0.1:7471 & ./remote_write 127.0.0.1:7471 write && wait $!")
example_test(key_value "colour is green\nshape is not set"
             "./key_value 127.0.0.1:7472 & ./key_value 127.0.0.1:7472 colour=red colour=green \
              colour shape && ./key_value 127.0.0.1:7472 stop && wait $!")
example_test(tour "all as expected" ./tour)
set(members "127.0.0.1:7473 127.0.0.1:7474")
example_test(telemetry "frame 200: altitude 1000 m"
             "./telemetry 1 ${members} & ./telemetry 0 ${members} && wait $!")

# A network that fails on demand, on each wire. The test must find the bug, and nothing without it.
set(port 7480)
foreach(wire shm roce iwarp)
  set(test "FARWIRE_WIRE=${wire} ${CMAKE_CURRENT_SOURCE_DIR}/replicated_store_test.sh \
            $<TARGET_FILE:farwire::launcher> ./replicated_store")
  math(EXPR second_port "${port} + 3")
  example_test(failover_${wire} "no write was lost" "${test} ${port}")
  example_test(failover_bug_${wire} "get 1: 20" "! ${test} ${second_port} --bug")
  set_tests_properties(failover_${wire} failover_bug_${wire} PROPERTIES LABELS faults)
  math(EXPR port "${port} + 6")
endforeach()

# group_test(NAME LAUNCHER RANKS)
function(group_test name launcher ranks)
  set(run "${launcher} -n ${ranks}")
  example_test(${name} "${ranks} ranks, 40 steps: heat 1000.000.*solved in.*transposed"
               "${run} ./halo && ${run} ./conjugate_gradient && ${run} ./transpose")
endfunction()

group_test(one_rank "$<TARGET_FILE:farwire::launcher> run" 1)
group_test(four_ranks "$<TARGET_FILE:farwire::launcher> run" 4)

find_program(MPIRUN NAMES mpirun.openmpi mpirun)  # MPICH's launcher has no PMIx.
if(MPIRUN)
  group_test(mpirun ${MPIRUN} 4)
  # Open MPI must be told that it may run as root, with few cores, and without ssh.
  set_property(TEST mpirun PROPERTY ENVIRONMENT OMPI_ALLOW_RUN_AS_ROOT=1
               OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
               OMPI_MCA_plm=isolated)
else()
  add_test(NAME mpirun COMMAND sh -c "echo 'skipped: there is no mpirun'; exit 77")
  set_tests_properties(mpirun PROPERTIES SKIP_RETURN_CODE 77)
endif()
