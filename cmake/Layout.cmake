# The build tree has the shape of an installed tree, so the launcher finds its libraries at the
# same relative path in both. They have a folder of their own, where they shadow nothing.
set(FARWIRE_PRIVATE_LIBDIR lib/farwire)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${FARWIRE_PRIVATE_LIBDIR})
