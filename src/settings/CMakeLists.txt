add_library(farwire_settings STATIC fault_plan.cpp rules.cpp settings.cpp variables.cpp)
target_link_libraries(farwire_settings PUBLIC farwire_util)
