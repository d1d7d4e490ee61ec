add_library(farwire_settings STATIC fault_plan.cpp settings.cpp)
target_link_libraries(farwire_settings PUBLIC farwire_util)
