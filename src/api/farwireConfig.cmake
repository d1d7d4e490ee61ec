# find_package(farwire) gives the library farwire::farwire and the command farwire::launcher.
include(${CMAKE_CURRENT_LIST_DIR}/farwireTargets.cmake)
