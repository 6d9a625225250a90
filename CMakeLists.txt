# The engine, which needs no torch, and its C++ tests. setup.py drives this build.
cmake_minimum_required(VERSION 3.26)
project(mycoll LANGUAGES CXX)

option(MYCOLL_CUDA "Build the CUDA executor" OFF)
option(MYCOLL_VERBS "Build the InfiniBand and RoCE transport" OFF)
option(MYCOLL_FEW_JOBS "Compile in larger batches, which suit one or two jobs" OFF)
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

# Sources that are compiled as one batch read their headers only once, but on only one core.
if(MYCOLL_FEW_JOBS)
  set(sources_per_batch 64)
  set(kernels_per_batch 5)
else()
  set(sources_per_batch 16)
  set(kernels_per_batch 1)
endif()

add_library(mycoll_engine SHARED
  csrc/base/dtype.cc
  csrc/base/environment.cc
  csrc/base/group_ranks.cc
  csrc/base/interrupt.cc
  csrc/base/layout/signature.cc
  csrc/base/name_filter.cc
  csrc/base/settings.cc
  csrc/engine/call.cc
  csrc/engine/communicator.cc
  csrc/engine/cpu/executor.cc
  csrc/engine/cpu/links.cc
  csrc/engine/cpu/local_collective.cc
  csrc/engine/cpu/matching.cc
  csrc/engine/cpu/messages.cc
  csrc/engine/cpu/network_collective.cc
  csrc/engine/cpu/queue.cc
  csrc/engine/cpu/run.cc
  csrc/engine/cpu/stall_watch.cc
  csrc/engine/cpu/step.cc
  csrc/engine/cuda/completions.cc
  csrc/engine/cuda/device/sm_budget.cc
  csrc/engine/cuda/device/staging_share.cc
  csrc/engine/cuda/fused/coalescing.cc
  csrc/engine/cuda/fused/direct_launch.cc
  csrc/engine/cuda/fused/serial_launch.cc
  csrc/engine/cuda/fused/transfer_launch.cc
  csrc/engine/cuda/gpu_affinity.cc
  csrc/engine/cuda/launch_builder.cc
  csrc/engine/cuda/monitor.cc
  csrc/engine/cuda/proxy/proxy.cc
  csrc/engine/cuda/proxy/proxy_thread.cc
  csrc/engine/cuda/shared_executor.cc
  csrc/engine/cuda/stream/lowering.cc
  csrc/engine/cuda/zero_copy/launch.cc
  csrc/engine/executor_profiles.cc
  csrc/engine/explanation.cc
  csrc/engine/group_context.cc
  csrc/engine/handles.cc
  csrc/engine/joining.cc
  csrc/engine/link_layouts.cc
  csrc/engine/nvtx_range.cc
  csrc/engine/planner.cc
  csrc/engine/progress/progress_thread.cc
  csrc/engine/progress/worker_pool.cc
  csrc/engine/membership/recovery.cc
  csrc/engine/membership/shrink_agreement.cc
  csrc/engine/membership/subgroups.cc
  csrc/kernels/cpu/codec.cc
  csrc/kernels/cpu/fold.cc
  csrc/kernels/cpu/simd.cc
  csrc/net/bootstrap/bootstrap.cc
  csrc/net/bootstrap/rendezvous.cc
  csrc/net/bootstrap/store_client.cc
  csrc/net/bootstrap/store_server.cc
  csrc/net/bootstrap/table_tree.cc
  csrc/net/control/connect_attempt.cc
  csrc/net/control/connection_manager.cc
  csrc/net/control/control_socket.cc
  csrc/net/control/directory.cc
  csrc/net/control/forwarder.cc
  csrc/net/control/handshake.cc
  csrc/net/control/interfaces.cc
  csrc/net/control/listener.cc
  csrc/net/control/listing.cc
  csrc/net/control/network.cc
  csrc/net/control/socket_thread.cc
  csrc/net/local/connector.cc
  csrc/net/local/ipc_socket.cc
  csrc/net/local/local_peers.cc
  csrc/net/local/shared_per_rank.cc
  csrc/net/local/shm_transport.cc
  csrc/net/outages.cc
  csrc/net/rdma_ports.cc
  csrc/net/remote/connection.cc
  csrc/net/remote/negotiation.cc
  csrc/net/remote/tcp/frame_reader.cc
  csrc/net/remote/tcp/path_scheduler.cc
  csrc/net/remote/tcp/stream_writer.cc
  csrc/net/remote/tcp/tcp_transport.cc
  csrc/net/secret.cc
  csrc/net/traffic_meter.cc
  csrc/os/address.cc
  csrc/os/cores.cc
  csrc/os/doorbell.cc
  csrc/os/numa.cc
  csrc/os/private_fd.cc
  csrc/os/shared_memory.cc
  csrc/os/socket.cc
  csrc/sched/algorithms/algorithms.cc
  csrc/sched/algorithms/hierarchical.cc
  csrc/sched/algorithms/one_shot.cc
  csrc/sched/algorithms/pairwise.cc
  csrc/sched/algorithms/ring.cc
  csrc/sched/algorithms/tree.cc
  csrc/sched/algorithms/two_shot.cc
  csrc/sched/checker.cc
  csrc/sched/cost/coded_sizes.cc
  csrc/sched/cost/cost_model.cc
  csrc/sched/cost/pricing.cc
  csrc/sched/cost/simulator.cc
  csrc/sched/executor_caps.cc
  csrc/sched/group_topology.cc
  csrc/sched/kernel_choice.cc
  csrc/sched/plan.cc
  csrc/sched/plan_shape.cc
  csrc/sched/scheduler.cc
  csrc/sched/search/ring_search.cc
  csrc/sched/search/tree_search.cc
  csrc/topo/cabling.cc
  csrc/topo/fabric.cc
  csrc/topo/machine.cc
  csrc/topo/probe/expat_api.cc
  csrc/topo/probe/inventory.cc
  csrc/topo/probe/nvml.cc
  csrc/topo/probe/pci.cc
  csrc/topo/probe/probe.cc
  csrc/topo/probe/sysfs.cc
  csrc/topo/probe/topology_file.cc
  csrc/topo/probe/xml.cc
  csrc/watch/fault_detector.cc
  csrc/watch/gossip/control_messages.cc
  csrc/watch/gossip/gossip.cc
  csrc/watch/gossip/rank_status.cc
  csrc/watch/health.cc
  csrc/watch/history.cc
  csrc/watch/progress.cc
  csrc/watch/report.cc
  csrc/watch/status_query.cc
  csrc/watch/stream_watch.cc
  csrc/watch/waits.cc
  csrc/watch/watchdog.cc)
target_include_directories(mycoll_engine PUBLIC csrc)
set_target_properties(mycoll_engine PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${sources_per_batch})
# Each algorithm stays apart, since all name their functions after the same collectives.
file(GLOB algorithms csrc/sched/algorithms/*.cc)
set_source_files_properties(${algorithms} csrc/kernels/cpu/codec.cc csrc/kernels/cpu/fold.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
find_package(Threads REQUIRED)
target_link_libraries(mycoll_engine PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})

# Runs in every build, and rewrites its output only if the sources have changed.
set(wire_version ${PROJECT_BINARY_DIR}/wire_version.cc)
add_custom_target(digest_sources
  COMMAND ${CMAKE_COMMAND} -DSOURCES=${PROJECT_SOURCE_DIR}/csrc -DOUTPUT=${wire_version}
          -P ${PROJECT_SOURCE_DIR}/build_support/wire_version.cmake
  BYPRODUCTS ${wire_version}
  VERBATIM)
target_sources(mycoll_engine PRIVATE ${wire_version})
set_source_files_properties(${wire_version} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Only the headers are needed here. The library is loaded at run time.
if(MYCOLL_VERBS)
  target_sources(mycoll_engine PRIVATE
    csrc/net/remote/ib/gpu_direct.cc
    csrc/net/remote/ib/ib_transport.cc
    csrc/net/remote/ib/ports.cc
    csrc/net/remote/ib/queue_pair.cc
    csrc/net/remote/ib/verbs_api.cc)
else()
  target_sources(mycoll_engine PRIVATE csrc/net/remote/ib/without_verbs.cc)
endif()

if(MYCOLL_CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  # Not by FindCUDAToolkit, which rejects NVIDIA's packages on PyPI for lack of a libcudart.so.
  target_include_directories(mycoll_engine SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_sources(mycoll_engine PRIVATE
    csrc/engine/cuda/device/kernel_library.cc
    csrc/engine/cuda/device/shared_device.cc
    csrc/engine/cuda/device/stream_pool.cc
    csrc/engine/cuda/executor.cc
    csrc/engine/cuda/fused/executor.cc
    csrc/engine/cuda/links.cc
    csrc/engine/cuda/multicast_slots.cc
    csrc/engine/cuda/proxy/remotes.cc
    csrc/engine/cuda/rank_label.cc
    csrc/engine/cuda/runtime.cc
    csrc/engine/cuda/stream/executor.cc
    csrc/engine/cuda/stream_event.cc
    csrc/engine/cuda/stream_order.cc
    csrc/engine/cuda/zero_copy/allocator.cc
    csrc/engine/cuda/zero_copy/shared_segments.cc
    csrc/net/local/cuda_transports.cc
    csrc/net/local/device_chunk.cc
    csrc/net/remote/cuda_export.cc
    csrc/os/cuda_api.cc)
  add_library(kernels OBJECT
    csrc/kernels/cuda/interpreter/float.cu
    csrc/kernels/cuda/interpreter/float8.cu
    csrc/kernels/cuda/interpreter/kernel.cu
    csrc/kernels/cuda/interpreter/lossless_coding.cu
    csrc/kernels/cuda/interpreter/lossy_coding.cu
    csrc/kernels/cuda/interpreter/signed.cu
    csrc/kernels/cuda/interpreter/unsigned.cu
    csrc/kernels/cuda/specialised/direct_ll.cu
    csrc/kernels/cuda/specialised/direct_ll128.cu
    csrc/kernels/cuda/specialised/serial_kernel.cu
    csrc/kernels/cuda/specialised/transfer_kernel.cu
    csrc/kernels/cuda/specialised/zero_copy_kernel.cu
    csrc/net/local/probe_kernel.cu)
  target_include_directories(kernels PRIVATE csrc)
  set_target_properties(kernels PROPERTIES
    POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${kernels_per_batch})
  target_link_libraries(mycoll_engine PRIVATE kernels)
  # Static and hidden, so that it neither needs nor disturbs the runtime that torch ships.
  set_target_properties(mycoll_engine PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  target_link_options(mycoll_engine PRIVATE LINKER:--exclude-libs,ALL)
else()
  target_sources(mycoll_engine PRIVATE csrc/engine/cuda/without_cuda.cc)
endif()

# The adapter for programs that call NCCL. It finds the engine in its own folder.
if(MYCOLL_CUDA)
  add_library(nccl SHARED
    csrc/nccl/calls.cc
    csrc/nccl/comm.cc
    csrc/nccl/errors.cc
    csrc/nccl/group.cc
    csrc/nccl/lifetime.cc
    csrc/nccl/memory.cc
    csrc/nccl/operators.cc
    csrc/nccl/unsupported.cc)
  set(exports ${PROJECT_SOURCE_DIR}/build_support/nccl_exports.map)
  set_target_properties(nccl PROPERTIES SOVERSION 2 UNITY_BUILD ON LINK_DEPENDS ${exports}
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  target_link_libraries(nccl PRIVATE mycoll_engine)
  # Never unloaded, since it starts threads and has an exit handler.
  target_link_options(nccl PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
endif()

if(MYCOLL_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
