add_library(farwire_util STATIC descriptor.cpp error.cpp findings.cpp log.cpp
            mapping.cpp mutex.cpp random.cpp suppressions.cpp text.cpp)
target_include_directories(farwire_util PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(farwire_util SYSTEM PUBLIC ${FARWIRE_VERBS_INCLUDE_DIR}
                           ${FARWIRE_RDMACM_INCLUDE_DIR})
target_compile_definitions(farwire_util PUBLIC FARWIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(farwire_util PUBLIC farwire_fmt tl::expected Threads::Threads)
