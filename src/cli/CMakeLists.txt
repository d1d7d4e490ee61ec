find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(farwire_cli
  command_check.cpp command_line.cpp doctor.cpp environment.cpp fault_command.cpp junit.cpp
  launch.cpp main.cpp outcome.cpp probes.cpp ranks.cpp report.cpp stat.cpp supervisor.cpp
  traffic_demand.cpp
  path/examination.cpp path/listener.cpp path/message.cpp path/prober.cpp path/socket.cpp)
set_target_properties(farwire_cli PROPERTIES OUTPUT_NAME farwire EXPORT_NAME launcher)
target_link_libraries(farwire_cli PRIVATE farwire_fabric CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(farwire_cli PRIVATE FARWIRE_PRIVATE_LIBDIR="${FARWIRE_PRIVATE_LIBDIR}")
farwire_cold_code(farwire_cli)
add_dependencies(farwire_cli farwire_discovery farwire_hooks farwire_ibverbs farwire_rdmacm)
add_executable(farwire::launcher ALIAS farwire_cli)
install(TARGETS farwire_cli EXPORT farwireTargets RUNTIME DESTINATION bin)

# Optimising CLI11 is the slowest step of the whole build.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

# farwire_helper(TARGET NAME SOURCE...)
# A program on the C++ API that the launcher replaces itself with.
function(farwire_helper target name)
  add_executable(${target} host_port.cpp ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} INSTALL_RPATH "$ORIGIN/.."
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  target_link_libraries(${target} PRIVATE farwire farwire_settings)
  farwire_cold_code(${target})
  install(TARGETS ${target} RUNTIME DESTINATION ${FARWIRE_PRIVATE_LIBDIR})
endfunction()

farwire_helper(farwire_gateway farwire-nfs-gateway gateway/advice.cpp gateway/nfs_main.cpp
               gateway/program.cpp)
target_link_libraries(farwire_gateway PRIVATE farwire_host farwire_nfs)
farwire_helper(farwire_router farwire-lnet gateway/lnet_main.cpp gateway/program.cpp)
target_link_libraries(farwire_router PRIVATE farwire_lnet)

if(FARWIRE_SANITIZE)
  return()  # No test of those builds runs `farwire bench`.
endif()
# It starts sooner, and whatever C++ library the user's LD_LIBRARY_PATH leads to.
target_link_options(farwire_cli PRIVATE -static-libstdc++)

farwire_helper(farwire_bench farwire-bench bench/main.cpp bench/stream.cpp bench/tables.cpp
               bench/trials.cpp)
target_link_libraries(farwire_bench PRIVATE nlohmann_json::nlohmann_json)
