add_library(farwire_device STATIC engine.cpp)
target_link_libraries(farwire_device PUBLIC farwire_shm farwire_roce farwire_cm)
