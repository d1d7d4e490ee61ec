find_package(nlohmann_json REQUIRED)
# The system's libraries: farwire gets in as it does for any program, by `farwire run`.
find_library(FARWIRE_SYSTEM_VERBS ibverbs REQUIRED)
find_library(FARWIRE_SYSTEM_RDMACM rdmacm REQUIRED)

add_executable(behaviour
  harness/check.cpp
  harness/cm.cpp
  harness/counters.cpp
  harness/device.cpp
  harness/end.cpp
  harness/hosts.cpp
  harness/iwarp.cpp
  harness/main.cpp
  harness/memory.cpp
  harness/model.cpp
  harness/owned.cpp
  harness/process.cpp
  harness/raw_peer.cpp
  harness/stepper.cpp
  harness/system.cpp
  harness/verbs.cpp
  all_to_all_test.cpp
  burst_test.cpp
  changing_host_test.cpp
  cm_address_test.cpp
  cm_connection_test.cpp
  cm_lifetime_test.cpp
  completion_test.cpp
  device_test.cpp
  ending_test.cpp
  extended_test.cpp
  fault_test.cpp
  guest_test.cpp
  iwarp_test.cpp
  mapping_property_test.cpp
  mapping_test.cpp
  memory_test.cpp
  model_test.cpp
  multicast_test.cpp
  on_demand_test.cpp
  one_sided_test.cpp
  port_sharing_test.cpp
  protection_test.cpp
  qp_state_test.cpp
  rsocket_test.cpp
  send_test.cpp
  several_devices_test.cpp
  srq_test.cpp
  stepping_test.cpp
  tier_test.cpp
  unreliable_test.cpp
  unsupported_test.cpp
  window_test.cpp
  wire_test.cpp)
target_include_directories(behaviour PRIVATE .)
farwire_black_box(behaviour)
target_link_libraries(behaviour PRIVATE GTest::gtest nlohmann_json::nlohmann_json Threads::Threads
                      ${FARWIRE_SYSTEM_VERBS} ${FARWIRE_SYSTEM_RDMACM} ${CMAKE_DL_LIBS})

# farwire_behaviour_test(NAME NETWORK [OPTIONS of the launcher...] [FILTER pattern]
#                        [ENVIRONMENT NAME=VALUE...] [WRAPPER program] [LABEL label])
function(farwire_behaviour_test name network)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "FILTER;WRAPPER;LABEL" "OPTIONS;ENVIRONMENT")
  # CI runs the slowest cases once on each wire, and leaves their other runs to the long tests.
  set(slowest OneSided.AGibibyte*:CmChurn.*:AllToAll.*:CmKilledPeer.DisconnectsAWriter*)
  if(NOT arg_LABEL OR arg_LABEL STREQUAL behaviour)
    set(arg_LABEL behaviour)
    if(NOT arg_FILTER AND (FARWIRE_SANITIZE OR NOT name MATCHES "^(auto|roce|iwarp)$"))
      farwire_behaviour_test(${name}-slowest ${network} ${ARGN} FILTER ${slowest} LABEL long)
      set(arg_FILTER -${slowest})
    endif()
  endif()
  set(launcher ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/farwire)
  list(APPEND arg_ENVIRONMENT BEHAVIOUR_LAUNCHER=${launcher})
  if(arg_FILTER)
    list(APPEND arg_ENVIRONMENT GTEST_FILTER=${arg_FILTER})
  endif()
  # Moving between two hosts takes privileges over their namespaces.
  if(network MATCHES "hosts|lossy")
    set(user --user 0)
  endif()
  add_test(NAME behaviour.${name}
           COMMAND ${PROJECT_SOURCE_DIR}/scripts/in-namespace ${user} ${network} --
                   ${arg_WRAPPER} ${launcher} run ${arg_OPTIONS} -- $<TARGET_FILE:behaviour> --gtest_brief=1)
  set_tests_properties(behaviour.${name} PROPERTIES LABELS ${arg_LABEL} TIMEOUT 600
                       SKIP_RETURN_CODE 77 ENVIRONMENT "${arg_ENVIRONMENT}")
endfunction()

# CI runs each tier in one build, and without a sanitizer `auto`, which mixes them.
if(FARWIRE_SANITIZE MATCHES address)
  set(long_tiers copy ring)
elseif(FARWIRE_SANITIZE)
  set(long_tiers map ring)
else()
  set(long_tiers map copy)
endif()
foreach(tier map copy ring)
  set(label behaviour)
  if(tier IN_LIST long_tiers)
    set(label long)
  endif()
  set(network veth)
  if(tier STREQUAL ring)
    set(network loopback)
  endif()
  farwire_behaviour_test(${tier} ${network} LABEL ${label} OPTIONS --shm-tier ${tier})
endforeach()
farwire_behaviour_test(roce veth OPTIONS --wire roce)
farwire_behaviour_test(iwarp veth OPTIONS --wire iwarp)

if(NOT FARWIRE_SANITIZE)
  farwire_behaviour_test(auto veth OPTIONS --shm-tier auto)
  farwire_behaviour_test(hosts hosts)
  farwire_behaviour_test(iwarp-hosts hosts OPTIONS --wire iwarp --iwarp-crc off
    FILTER Write.*:Read.*:Send.*:Ordering.*:SeveralDevices.*:CmAddress.*:CmPort.*:CmKilledPeer.*)
  farwire_behaviour_test(policy-off veth LABEL long OPTIONS --poll-policy off)
  farwire_behaviour_test(policy-ring veth OPTIONS --poll-policy ring)
  farwire_behaviour_test(policy-random veth OPTIONS --poll-policy random --seed 1)
  farwire_behaviour_test(four-devices veth OPTIONS --devices 4 FILTER Device.*:Cm*:Model.*:Several*)
  farwire_behaviour_test(four-devices-auto veth LABEL long OPTIONS --devices 4)
  foreach(wire roce iwarp)
    farwire_behaviour_test(policy-off-${wire} veth LABEL long OPTIONS --wire ${wire} --poll-policy off)
    farwire_behaviour_test(four-devices-${wire} veth LABEL long OPTIONS --wire ${wire} --devices 4)
  endforeach()
  foreach(policy off ring)
    set(stepping loopback FILTER Stepping* OPTIONS --poll-policy ${policy})
    farwire_behaviour_test(stepping-${policy} ${stepping} ENVIRONMENT BEHAVIOUR_STRIDE=197)
    farwire_behaviour_test(every-step-${policy} ${stepping} LABEL long ENVIRONMENT BEHAVIOUR_STRIDE=1)
    set_tests_properties(behaviour.every-step-${policy} PROPERTIES TIMEOUT 7200 COST 1800)
  endforeach()
  farwire_behaviour_test(jemalloc loopback FILTER Mapping* ENVIRONMENT LD_PRELOAD=libjemalloc.so.2)
  # The groups that use reliable connections alone. A QP that has closed cannot repeat a lost ACK.
  set(reliable Loss.*:Write.*:Read.*:Atomic.*:Send.*:Ordering.*:PathMtu.Messages*:CmConnect.The*)
  farwire_behaviour_test(lossy lossy ENVIRONMENT BEHAVIOUR_LOSSY=1
    FILTER ${reliable}-Send.SucceedsIfItsReceiverClosesAtOnce)

  # A minute at a breakpoint. On RoCEv2 only an idle connection survives that.
  set(minute LABEL long ENVIRONMENT BEHAVIOUR_STOP_SECONDS=60)
  farwire_behaviour_test(minute-shm veth ${minute} FILTER StoppedPeer.Outlasts*)
  farwire_behaviour_test(minute-iwarp veth ${minute} FILTER StoppedPeer.Outlasts* OPTIONS --wire iwarp)
  farwire_behaviour_test(minute-roce hosts ${minute} FILTER CmStoppedPeer.*)

  # With what is newer than Linux 4.18 refused. CI runs the groups that reach most of the fallbacks.
  set(old_kernel WRAPPER $<TARGET_FILE:user-old-kernel>)
  farwire_behaviour_test(old-kernel veth ${old_kernel}
    FILTER Model.*:Mapping*:Tier*:*Withdrawn:CmChannel.*:OnDemand.*)
  farwire_behaviour_test(old-kernel-auto veth ${old_kernel} LABEL long)
  farwire_behaviour_test(old-kernel-roce veth ${old_kernel} LABEL long OPTIONS --wire roce)

  add_test(NAME behaviour.rxe
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-rxe ${PROJECT_SOURCE_DIR}/../shared/kernel-peer
                   $<TARGET_FILE:behaviour> --gtest_brief=1)
  set(launcher ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/farwire)
  # Under emulation the gaps between posts are too long for them to count as a stream.
  add_test(NAME behaviour.yama
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/under-yama ${PROJECT_SOURCE_DIR}/../shared/kernel-peer
                   env BEHAVIOUR_LAUNCHER=${launcher} ${launcher} run --wire shm --
                   $<TARGET_FILE:behaviour> --gtest_brief=1
                   --gtest_filter=Tier.*:Write.*:Read.*:Atomic.*:Send.*-Tier.AStream*)
  set_tests_properties(behaviour.rxe behaviour.yama PROPERTIES LABELS long TIMEOUT 900
                       SKIP_RETURN_CODE 77)
endif()
