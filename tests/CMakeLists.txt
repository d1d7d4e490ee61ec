find_package(GTest REQUIRED)

add_subdirectory(unit)
add_subdirectory(fuzz)
add_subdirectory(behaviour)
add_subdirectory(clients)
add_subdirectory(interop)
add_subdirectory(api)
add_subdirectory(storage)
