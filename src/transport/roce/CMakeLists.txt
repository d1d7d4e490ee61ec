add_subdirectory(udp)

# The protocol, with no I/O.
add_library(farwire_roce_engine STATIC dispatcher.cpp endpoint.cpp flow.cpp receiver.cpp
            requester.cpp session.cpp)
target_link_libraries(farwire_roce_engine PUBLIC farwire_core farwire_wire)

add_library(farwire_roce STATIC datagrams.cpp local_port.cpp management_qp.cpp roce_transport.cpp)
target_link_libraries(farwire_roce PUBLIC farwire_roce_engine farwire_roce_udp)
