# Plain programs that know nothing of farwire. scripts/bench runs them under the launcher.
find_library(FARWIRE_SYSTEM_VERBS_LIBRARY ibverbs REQUIRED)

add_executable(bench-memcpy memcpy.cpp)

add_executable(bench-resources endpoint.cpp process.cpp resources.cpp)
target_include_directories(bench-resources SYSTEM PRIVATE ${FARWIRE_VERBS_INCLUDE_DIR})
target_link_libraries(bench-resources PRIVATE ${FARWIRE_SYSTEM_VERBS_LIBRARY})
