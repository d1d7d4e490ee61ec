add_library(farwire_runtime STATIC device_handles.cpp last_thread.cpp process.cpp runtime.cpp)
farwire_cold_code(farwire_runtime)
target_link_libraries(farwire_runtime PUBLIC farwire_shm farwire_roce farwire_cm farwire_inspect)
