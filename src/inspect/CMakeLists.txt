# libdw itself is loaded only under --check, if it is there.
find_path(FARWIRE_DW_INCLUDE_DIR elfutils/libdwfl.h REQUIRED)

add_library(farwire_inspect STATIC
  capture.cpp
  capture_file.cpp
  checker.cpp
  faults.cpp
  inspector.cpp
  ledger.cpp
  request_trace.cpp
  sanitizers.cpp
  shared_memory_capture.cpp
  stacks.cpp
  strictness.cpp
  symbols.cpp
  trace_file.cpp)
target_include_directories(farwire_inspect SYSTEM PRIVATE ${FARWIRE_DW_INCLUDE_DIR})
target_link_libraries(farwire_inspect PUBLIC farwire_core farwire_wire ${CMAKE_DL_LIBS})
