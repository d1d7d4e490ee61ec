add_library(farwire_fabric STATIC folder.cpp plan.cpp)
target_link_libraries(farwire_fabric PUBLIC farwire_host)
farwire_cold_code(farwire_fabric)
