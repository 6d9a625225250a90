# The engine, which needs no torch, and its C++ tests. setup.py drives this build.
cmake_minimum_required(VERSION 3.26)
project(mycoll LANGUAGES CXX)

option(MYCOLL_CUDA "Build the CUDA executor" OFF)
option(MYCOLL_VERBS "Build the InfiniBand and RoCE transport" OFF)
option(MYCOLL_TESTS "Build the C++ tests, with warnings as errors" OFF)
set(MYCOLL_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${MYCOLL_TESTS})

# No fused multiply-add, here or in the kernels: CPU and GPU must compute the same bits.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-trapping-math;-fno-semantic-interposition>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xfatbin=-compress-all>")
if(MYCOLL_SANITIZE)
  add_compile_options(-fsanitize=${MYCOLL_SANITIZE} -fno-sanitize-recover=all -O0 -g1)
  if(MYCOLL_SANITIZE STREQUAL "thread")  # Only here does optimising save more time than it takes.
    add_compile_options(-O1)
  endif()
  add_link_options(-fsanitize=${MYCOLL_SANITIZE})
endif()

add_library(mycoll_engine SHARED
  csrc/base/dtype.cc
  csrc/base/interrupt.cc
  csrc/base/name_filter.cc
  csrc/base/settings.cc
  csrc/base/signature.cc
  csrc/engine/call.cc
  csrc/engine/communicator.cc
  csrc/engine/cpu_crew.cc
  csrc/engine/cpu_executor.cc
  csrc/engine/cpu_links.cc
  csrc/engine/cpu_local_collective.cc
  csrc/engine/cpu_messages.cc
  csrc/engine/cpu_network_collective.cc
  csrc/engine/cpu_queue.cc
  csrc/engine/cpu_run.cc
  csrc/engine/direct_launch.cc
  csrc/engine/fusion.cc
  csrc/engine/health.cc
  csrc/engine/launch_builder.cc
  csrc/engine/nvtx_range.cc
  csrc/engine/planner.cc
  csrc/engine/policies.cc
  csrc/engine/progress_thread.cc
  csrc/engine/proxy_thread.cc
  csrc/engine/rehearsal.cc
  csrc/engine/relay.cc
  csrc/engine/staging_share.cc
  csrc/engine/stall_watch.cc
  csrc/engine/stream_lowering.cc
  csrc/engine/stream_watch.cc
  csrc/engine/surroundings.cc
  csrc/engine/transfer_launch.cc
  csrc/kernels/cpu_fold.cc
  csrc/net/address.cc
  csrc/net/connector.cc
  csrc/net/dialling.cc
  csrc/net/doorbell.cc
  csrc/net/handshake.cc
  csrc/net/interfaces.cc
  csrc/net/line.cc
  csrc/net/mailbox.cc
  csrc/net/negotiation.cc
  csrc/net/neighbours.cc
  csrc/net/network.cc
  csrc/net/private_fd.cc
  csrc/net/rdma.cc
  csrc/net/rendezvous.cc
  csrc/net/roster.cc
  csrc/net/route.cc
  csrc/net/secret.cc
  csrc/net/shared_memory.cc
  csrc/net/shm_transport.cc
  csrc/net/socket.cc
  csrc/net/socket_thread.cc
  csrc/net/switchboard.cc
  csrc/net/tcp_wire.cc
  csrc/sched/algorithms.cc
  csrc/sched/checker.cc
  csrc/sched/cost_model.cc
  csrc/sched/hierarchical.cc
  csrc/sched/one_shot.cc
  csrc/sched/pairwise.cc
  csrc/sched/plan.cc
  csrc/sched/policy.cc
  csrc/sched/pricing.cc
  csrc/sched/ring.cc
  csrc/sched/ring_search.cc
  csrc/sched/scheduler.cc
  csrc/sched/simulator.cc
  csrc/sched/tree.cc
  csrc/sched/tree_search.cc
  csrc/sched/two_shot.cc
  csrc/sched/wiring.cc
  csrc/topo/fabric.cc
  csrc/topo/machine.cc
  csrc/topo/numa.cc
  csrc/watch/bulletin.cc
  csrc/watch/grapevine.cc
  csrc/watch/history.cc
  csrc/watch/host_pages.cc
  csrc/watch/progress.cc
  csrc/watch/report.cc
  csrc/watch/roll_call.cc
  csrc/watch/sentry.cc
  csrc/watch/waits.cc
  csrc/watch/watchdog.cc)
target_include_directories(mycoll_engine PUBLIC csrc)
# Most sources take less time than the headers that they share, so they are compiled in batches.
# Each algorithm stays apart, since all name their functions after the same collectives.
set_target_properties(mycoll_engine PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
set_source_files_properties(
  csrc/kernels/cpu_fold.cc csrc/sched/ring.cc csrc/sched/two_shot.cc csrc/sched/tree.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
find_package(Threads REQUIRED)
target_link_libraries(mycoll_engine PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})

# Only the headers are needed here. The library is loaded at run time.
if(MYCOLL_VERBS)
  target_sources(mycoll_engine PRIVATE
    csrc/net/verbs_api.cc
    csrc/net/verbs_direct.cc
    csrc/net/verbs_ports.cc
    csrc/net/verbs_queue_pair.cc
    csrc/net/verbs_wire.cc)
else()
  target_sources(mycoll_engine PRIVATE csrc/net/without_verbs.cc)
endif()

if(MYCOLL_CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(mycoll_engine PRIVATE
    csrc/base/cuda_api.cc
    csrc/engine/allocator.cc
    csrc/engine/cuda_executor.cc
    csrc/engine/cuda_links.cc
    csrc/engine/cuda_remotes.cc
    csrc/engine/fused_executor.cc
    csrc/engine/kernel_library.cc
    csrc/engine/shared_segments.cc
    csrc/engine/stream_executor.cc
    csrc/engine/stream_order.cc
    csrc/kernels/direct_ll.cu
    csrc/kernels/direct_ll128.cu
    csrc/kernels/fused_float.cu
    csrc/kernels/fused_float8.cu
    csrc/kernels/fused_kernel.cu
    csrc/kernels/fused_signed.cu
    csrc/kernels/fused_unsigned.cu
    csrc/kernels/transfer_kernel.cu
    csrc/kernels/zero_copy_kernel.cu
    csrc/net/cuda_export.cc
    csrc/net/cuda_transports.cc
    csrc/net/device_chunk.cc
    csrc/net/probe_kernel.cu)
  get_target_property(kernels mycoll_engine SOURCES)
  list(FILTER kernels INCLUDE REGEX "[.]cu$")
  set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # Static and hidden, so that it neither needs nor disturbs the runtime that torch ships.
  target_link_libraries(mycoll_engine PRIVATE CUDA::cudart_static)
  target_link_options(mycoll_engine PRIVATE LINKER:--exclude-libs,ALL)
else()
  target_sources(mycoll_engine PRIVATE csrc/engine/without_cuda.cc)
endif()

if(MYCOLL_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
