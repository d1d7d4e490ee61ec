# A user's project that fetches farwire: cmake -DURL=GIT_URL -DTAG=COMMIT -DPROGRAM=SOURCE
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(farwire GIT_REPOSITORY ${URL} GIT_TAG ${TAG})
FetchContent_MakeAvailable(farwire)
if(DEFINED CMAKE_UNITY_BUILD OR DEFINED BUILD_TESTING OR TARGET behaviour)
  message(FATAL_ERROR "farwire has changed this project's settings, or builds its own tests")
endif()

add_executable(remote_write ${PROGRAM})
target_link_libraries(remote_write PRIVATE farwire::farwire)
file(GENERATE OUTPUT launcher CONTENT $<TARGET_FILE:farwire::launcher>)
