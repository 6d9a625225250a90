if(CMAKE_CROSSCOMPILING)  # Debian's libgmock-dev brings the sources too.
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL SYSTEM)
else()
  find_package(GTest REQUIRED)
endif()

add_executable(engine_tests
  engine/collectives_test.cc
  engine/compression_test.cc
  engine/faults_test.cc
  engine/proxy_test.cc
  engine/shared_executor_test.cc
  engine/shrink_agreement_test.cc
  net/connector_test.cc
  net/forwarding_test.cc
  net/link_test.cc
  net/network_test.cc
  net/rendezvous_test.cc
  net/resumption_test.cc
  net/store_test.cc
  net/tcp_transport_test.cc
  os/cores_test.cc
  os/numa_test.cc
  watch/failed_kernels_test.cc
  watch/watchdog_test.cc)
if(NOT MYCOLL_SANITIZE STREQUAL "thread")  # The tests below start no thread.
  target_sources(engine_tests PRIVATE
    base/settings_test.cc
    engine/coalescing_test.cc
    engine/kernel_choice_test.cc
    engine/launch_test.cc
    engine/link_layouts_test.cc
    engine/sm_budget_test.cc
    engine/stream_test.cc
    engine/subgroups_test.cc
    kernels/codec_test.cc
    kernels/fold_test.cc
    net/interfaces_test.cc
    net/path_scheduler_test.cc
    net/poll_schedule_test.cc
    net/rdma_ports_test.cc
    net/traffic_meter_test.cc
    sched/checker_test.cc
    sched/scheduler_test.cc
    watch/status_query_test.cc)
endif()
if(MYCOLL_VERBS AND NOT MYCOLL_SANITIZE)  # They run only in the guest, with the plain build.
  target_sources(engine_tests PRIVATE net/verbs_faults_test.cc)
endif()
set(MYCOLL_BUILT_ENGINE mycoll_engine CACHE STRING "A library to test instead of building one")
target_include_directories(engine_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc .)
target_link_libraries(engine_tests PRIVATE ${MYCOLL_BUILT_ENGINE} GTest::gmock_main)
target_compile_options(engine_tests PRIVATE -O0)  # Optimising them takes longer than running them.
# Most of the time goes into GoogleTest's templates, which a batch instantiates once.
set_target_properties(engine_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
