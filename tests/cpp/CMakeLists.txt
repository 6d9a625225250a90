find_package(GTest REQUIRED)

add_executable(engine_tests
  checker_test.cc
  choices_test.cc
  collectives_test.cc
  connector_test.cc
  faults_test.cc
  fold_test.cc
  fusion_test.cc
  launch_test.cc
  link_test.cc
  network_test.cc
  relay_test.cc
  rendezvous_test.cc
  scheduler_test.cc)
target_link_libraries(engine_tests PRIVATE mycoll_engine GTest::gmock_main)
target_compile_options(engine_tests PRIVATE -O1)
target_precompile_headers(engine_tests PRIVATE <gmock/gmock.h> <random> <thread>)
