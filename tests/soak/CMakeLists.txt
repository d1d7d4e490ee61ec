# scripts/soak runs it.
add_executable(soak-worker EXCLUDE_FROM_ALL worker.cpp)
target_link_libraries(soak-worker PRIVATE farwire Threads::Threads)
farwire_cold_code(soak-worker)
