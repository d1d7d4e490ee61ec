# The protocol, with no I/O.
add_library(farwire_iwarp_engine STATIC handshake.cpp inbox.cpp outbox.cpp receiver.cpp sender.cpp
            session.cpp)
target_link_libraries(farwire_iwarp_engine PUBLIC farwire_core farwire_wire)

add_library(farwire_iwarp STATIC delayed_input.cpp endpoint.cpp iwarp_transport.cpp stream.cpp
            tcp_socket.cpp)
target_link_libraries(farwire_iwarp PUBLIC farwire_iwarp_engine)
