farwire_unit_test(pages
  SOURCES coverage_test.cpp fork_test.cpp host_memory_test.cpp move_back_test.cpp move_test.cpp
          shared_file_test.cpp support.cpp
  LIBRARIES farwire_shm_pages)
