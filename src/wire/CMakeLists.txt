add_library(farwire_wire STATIC cm_message.cpp)
target_link_libraries(farwire_wire PUBLIC farwire_base)
