# These run other people's programs, which are not built with our sanitizers.
if(FARWIRE_SANITIZE)
  return()
endif()

# A user's programs are built against the system's libraries and know nothing of farwire.
find_library(SYSTEM_IBVERBS ibverbs REQUIRED)
find_library(SYSTEM_RDMACM rdmacm REQUIRED)
set(programs ${CMAKE_CURRENT_BINARY_DIR}/programs)

# user_program(NAME SOURCE [FLAGS flag...] [LIBRARIES library...])
function(user_program name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "FLAGS;LIBRARIES")
  add_executable(user-${name} programs/${source})
  target_compile_definitions(user-${name} PRIVATE _GNU_SOURCE)
  target_compile_options(user-${name} PRIVATE ${arg_FLAGS})
  target_link_options(user-${name} PRIVATE ${arg_FLAGS})
  target_link_libraries(user-${name} PRIVATE ${arg_LIBRARIES} Threads::Threads)
  set_target_properties(user-${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${programs})
endfunction()

set(rdma ${SYSTEM_RDMACM} ${SYSTEM_IBVERBS})
user_program(load load.c LIBRARIES ${CMAKE_DL_LIBS})
user_program(load-plug-in load_plug_in.c LIBRARIES ${CMAKE_DL_LIBS})
set_target_properties(user-load-plug-in PROPERTIES BUILD_RPATH "$ORIGIN/plug-ins")
add_library(plug-in MODULE programs/load_plug_in.c)
target_compile_definitions(plug-in PRIVATE _GNU_SOURCE)
set_target_properties(plug-in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${programs}/plug-ins)
user_program(forbid-copies forbid_copies.c)
user_program(old-kernel old_kernel.c)
user_program(browse browse.c FLAGS -D_FORTIFY_SOURCE=2)
user_program(browse-asan browse.c FLAGS -fsanitize=address)
user_program(browse-tsan browse.c FLAGS -fsanitize=thread)
user_program(transfer transfer.c LIBRARIES ${rdma})
user_program(transfer-asan transfer.c FLAGS -fsanitize=address LIBRARIES ${rdma})
user_program(transfer-tsan transfer.c FLAGS -fsanitize=thread LIBRARIES ${rdma})
user_program(freed-asan freed.c FLAGS -O0 -g -fsanitize=address LIBRARIES ${rdma})
foreach(name IN ITEMS mistakes lucky traffic freed node)
  user_program(${name} ${name}.c FLAGS -O0 -g LIBRARIES ${rdma})
endforeach()

function(client_test module network)
  add_test(NAME clients.${module}.${network}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-installed ${PROJECT_BINARY_DIR} ${network}
                   ${module}_test)
  set_tests_properties(clients.${module}.${network} PROPERTIES LABELS clients SKIP_RETURN_CODE 77
                       TIMEOUT 600)
endfunction()

# The same for one class of the stock programs' tests.
function(stock_test name network class)
  add_test(NAME clients.stock.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-installed ${PROJECT_BINARY_DIR} ${network}
                   stock_test.${class})
  set_tests_properties(clients.stock.${name} PROPERTIES LABELS clients SKIP_RETURN_CODE 77
                       TIMEOUT 600)
endfunction()

stock_test(veth veth OneHost)
stock_test(loopback loopback OneHost)
stock_test(checked veth Checked)
stock_test(roce veth Roce)
stock_test(hosts namespaces TwoHosts)
stock_test(iwarp namespaces Iwarp)
client_test(network namespaces)
client_test(iwarp namespaces)
client_test(launcher loopback)
client_test(gateway loopback)
client_test(gateway veth)
client_test(path loopback)
client_test(inspection veth)
client_test(mistakes veth)
client_test(debugging veth)
client_test(findings veth)
client_test(trace veth)
client_test(discovery veth)
client_test(loading veth)
client_test(tools veth)

# fabric_test(NAME NETWORK LABEL CLASS...)
function(fabric_test name network label)
  list(TRANSFORM ARGN PREPEND fabric_test.)
  add_test(NAME clients.fabric.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-installed ${PROJECT_BINARY_DIR} ${network} ${ARGN})
  set_tests_properties(clients.fabric.${name} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77
                       TIMEOUT 600)
endfunction()

fabric_test(usual loopback clients Commands Auto Iwarp Rails)
fabric_test(more loopback long Shm Roce NewConnections)
fabric_test(hosts namespaces long Hosts IwarpHosts)

include(middleware.cmake)

add_test(NAME clients.abi
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-abi ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
                 ${PROJECT_SOURCE_DIR}/../shared/abi)
add_test(NAME scripts.layers COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/layers_test.py -v)
set_tests_properties(clients.abi scripts.layers PROPERTIES LABELS clients SKIP_RETURN_CODE 77)
