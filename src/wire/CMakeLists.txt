find_path(FARWIRE_ISAL_INCLUDE_DIR isa-l/crc.h REQUIRED)
find_library(FARWIRE_ISAL_LIBRARY isal REQUIRED)

add_library(farwire_wire STATIC cm_message.cpp ib_packet.cpp icrc.cpp mpa.cpp pcap.cpp
            rdmap.cpp)
target_include_directories(farwire_wire SYSTEM PRIVATE ${FARWIRE_ISAL_INCLUDE_DIR})
target_link_libraries(farwire_wire PUBLIC farwire_util PRIVATE ${FARWIRE_ISAL_LIBRARY})
