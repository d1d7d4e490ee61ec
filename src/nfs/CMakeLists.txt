# The formats and their rules, with no I/O.
add_library(farwire_nfs_protocol STATIC binding.cpp chunks.cpp compound.cpp header.cpp)
target_include_directories(farwire_nfs_protocol PUBLIC ${PROJECT_SOURCE_DIR}/src)

add_library(farwire_nfs STATIC back_channel.cpp counters.cpp gateway.cpp log.cpp records.cpp
            server.cpp session.cpp subnet.cpp)
target_link_libraries(farwire_nfs PUBLIC farwire_nfs_protocol farwire farwire_util)

# Their time goes to system calls and copies.
farwire_cold_code(farwire_nfs_protocol)
farwire_cold_code(farwire_nfs)
