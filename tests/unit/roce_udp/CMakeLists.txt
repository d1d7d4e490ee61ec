# As root of that namespace, each test can make another for itself.
farwire_unit_test(roce_udp NAMESPACE --user 0 loopback
  SOURCES member.cpp routing_test.cpp sending_test.cpp sharing_test.cpp support.cpp
  LIBRARIES farwire_roce_udp)
