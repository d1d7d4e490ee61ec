add_library(farwire_gateway_common STATIC counter_file.cpp log.cpp signals.cpp subnet.cpp)
target_link_libraries(farwire_gateway_common PUBLIC farwire_util)
farwire_cold_code(farwire_gateway_common)

# farwire_service_unit(COMMAND DESCRIPTION ARGUMENTS CAPABILITY_LINES)
function(farwire_service_unit command description arguments capability)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/gateway.service.in farwire-${command}.service @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/farwire-${command}.service DESTINATION share/doc/farwire)
endfunction()
