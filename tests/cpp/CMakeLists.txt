find_package(GTest REQUIRED)

add_executable(engine_tests
  collectives_test.cc
  connector_test.cc
  faults_test.cc
  link_test.cc
  network_test.cc
  numa_test.cc
  relay_test.cc
  rendezvous_test.cc
  watchdog_test.cc)
if(NOT MYCOLL_SANITIZE STREQUAL "thread")  # These start no thread.
  target_sources(engine_tests PRIVATE
    checker_test.cc
    choices_test.cc
    fold_test.cc
    fusion_test.cc
    launch_test.cc
    roll_call_test.cc
    scheduler_test.cc
    stream_test.cc)
endif()
set(MYCOLL_BUILT_ENGINE mycoll_engine CACHE STRING "A library to test instead of building one")
target_include_directories(engine_tests PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(engine_tests PRIVATE ${MYCOLL_BUILT_ENGINE} GTest::gmock_main)
target_compile_options(engine_tests PRIVATE -O0)  # Optimising them takes longer than running them.
# Most of the time goes into GoogleTest's templates, which a batch instantiates once.
set_target_properties(engine_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
