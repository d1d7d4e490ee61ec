add_subdirectory(discovery)
