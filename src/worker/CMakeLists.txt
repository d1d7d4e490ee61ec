add_library(farwire_worker STATIC acceptor.cpp gathering.cpp poll_policy.cpp sharing_policy.cpp thread_place.cpp worker.cpp)
target_link_libraries(farwire_worker PUBLIC farwire_host)
