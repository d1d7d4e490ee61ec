# The formats and their rules, with no I/O.
add_library(farwire_nfs_protocol STATIC binding.cpp chunks.cpp compound.cpp header.cpp)
target_include_directories(farwire_nfs_protocol PUBLIC ${PROJECT_SOURCE_DIR}/src)

add_library(farwire_nfs STATIC back_channel.cpp counters.cpp gateway.cpp records.cpp server.cpp
            session.cpp)
target_link_libraries(farwire_nfs PUBLIC farwire_nfs_protocol farwire farwire_gateway_common)

# Their time goes to system calls and copies.
farwire_cold_code(farwire_nfs_protocol)
farwire_cold_code(farwire_nfs)

farwire_service_unit(nfs-gateway "NFS over RDMA, in front of an NFS server that speaks TCP"
  "--listen 192.0.2.1:20049 --server 127.0.0.1:2049 --allow 192.0.2.0/24"
  "# For --reserved-port:\n#AmbientCapabilities=CAP_NET_BIND_SERVICE")
