farwire_unit_test(memory
  SOURCES backing_test.cpp coverage_test.cpp fork_test.cpp host_memory_test.cpp move_back_test.cpp
          mapped_access_test.cpp move_test.cpp ranges_test.cpp support.cpp
  LIBRARIES farwire_memory)
