add_subdirectory(udp)
