set(entry_points ../interposing.cpp attributes.cpp directories.cpp files.cpp limits.cpp next.cpp stand_in.cpp
    working_directory.cpp)
add_library(farwire_discovery SHARED ${entry_points} listing.cpp location.cpp netlink.cpp
            port_counters.cpp tree.cpp)
set_target_properties(farwire_discovery PROPERTIES OUTPUT_NAME farwire-discovery
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
farwire_cold_code(farwire_discovery)
target_link_libraries(farwire_discovery PRIVATE farwire_host ${CMAKE_DL_LIBS})
target_link_options(farwire_discovery PRIVATE LINKER:--gc-sections
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
farwire_guest_library(farwire_discovery)

# Other libraries' constructors call these before a sanitizer's runtime is ready.
set_source_files_properties(${entry_points} PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
