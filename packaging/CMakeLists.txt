# What is installed besides programs and libraries, and the packages that scripts/package makes.
set(manual share/doc/farwire)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md
              ${PROJECT_SOURCE_DIR}/LICENSE
              ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md DESTINATION ${manual})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
        DESTINATION ${manual} PATTERN farwire.1 EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/docs/farwire.1 DESTINATION share/man/man1)
set(FARWIRE_NOTICES "" CACHE PATH "A folder with the licences of the libraries that are built in")
if(FARWIRE_NOTICES)
  install(DIRECTORY ${FARWIRE_NOTICES}/ DESTINATION ${manual}/notices)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME farwire-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The farwire project")
set(CPACK_PACKAGE_DESCRIPTION
    "Runs RDMA programs unmodified over shared memory, RoCEv2 and iWARP, with no
adapter, kernel module, root or daemon. The system's libibverbs stays as it is.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# These are loaded at run time, if they are there.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libdw1, libpmix2, librdmacm1")
include(CPack)
