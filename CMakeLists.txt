# The engine, which needs no torch, and its C++ tests. setup.py drives this build.
cmake_minimum_required(VERSION 3.26)
project(mycoll LANGUAGES CXX)

option(MYCOLL_CUDA "Build the CUDA executor" OFF)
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
  add_compile_options(-fsanitize=${MYCOLL_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${MYCOLL_SANITIZE})
endif()

add_library(mycoll_engine SHARED
  csrc/base/dtype.cc
  csrc/base/settings.cc
  csrc/base/signature.cc
  csrc/engine/call.cc
  csrc/engine/communicator.cc
  csrc/engine/cpu_collective.cc
  csrc/engine/cpu_crew.cc
  csrc/engine/cpu_executor.cc
  csrc/engine/cpu_messages.cc
  csrc/engine/cpu_run.cc
  csrc/engine/fusion.cc
  csrc/engine/health.cc
  csrc/engine/launch_builder.cc
  csrc/engine/nvtx_range.cc
  csrc/engine/planner.cc
  csrc/engine/progress_thread.cc
  csrc/engine/staging_share.cc
  csrc/engine/stall_watch.cc
  csrc/kernels/cpu_fold.cc
  csrc/net/connector.cc
  csrc/net/doorbell.cc
  csrc/net/mailbox.cc
  csrc/net/neighbours.cc
  csrc/net/rendezvous.cc
  csrc/net/shared_memory.cc
  csrc/net/shm_transport.cc
  csrc/sched/checker.cc
  csrc/sched/one_shot.cc
  csrc/sched/plan.cc
  csrc/sched/ring.cc
  csrc/sched/scheduler.cc
  csrc/sched/two_shot.cc)
target_include_directories(mycoll_engine PUBLIC csrc)
find_package(Threads REQUIRED)
target_link_libraries(mycoll_engine PUBLIC Threads::Threads PRIVATE ${CMAKE_DL_LIBS})

if(MYCOLL_CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(mycoll_engine PRIVATE
    csrc/base/cuda_api.cc
    csrc/engine/cuda_links.cc
    csrc/engine/fused_executor.cc
    csrc/engine/stream_order.cc
    csrc/kernels/direct_kernel.cu
    csrc/kernels/fused_float.cu
    csrc/kernels/fused_float8.cu
    csrc/kernels/fused_kernel.cu
    csrc/kernels/fused_signed.cu
    csrc/kernels/fused_unsigned.cu
    csrc/net/cuda_transports.cc
    csrc/net/probe_kernel.cu)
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
