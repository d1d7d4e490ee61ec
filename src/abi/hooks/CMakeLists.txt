add_library(farwire_hooks SHARED ../interposing.cpp descriptors.cpp exit.cpp loading.cpp
            memory.cpp)
set_source_files_properties(loading.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-stack-protector"
                            SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(farwire_hooks PROPERTIES OUTPUT_NAME farwire-hooks
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(farwire_hooks PRIVATE ${PROJECT_SOURCE_DIR}/src)
# Other libraries' constructors call these before a sanitizer's runtime is ready.
target_compile_options(farwire_hooks PRIVATE -fno-sanitize=all -fno-exceptions
                       -fasynchronous-unwind-tables)
target_link_libraries(farwire_hooks PRIVATE farwire_engine ${CMAKE_DL_LIBS})
target_link_options(farwire_hooks PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
farwire_guest_library(farwire_hooks)
