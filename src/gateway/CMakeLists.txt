add_subdirectory(common)
add_subdirectory(nfs)
add_subdirectory(lnet)
