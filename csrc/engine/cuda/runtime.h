// The few CUDA calls that an adapter without a framework needs. Only in builds with CUDA.
#pragma once

#include <cstddef>
#include <optional>

#include "engine/cuda/completions.h"

namespace mycoll {

// This thread's current GPU. Empty if there is no GPU or no driver.
std::optional<int> current_gpu();
// Zero if there is no driver.
int gpu_count();

// Enqueues a copy between any two kinds of memory.
void enqueue_copy(int device, StreamHandle stream, void* to, const void* from, size_t bytes);
// Records a cudaEvent_t of the caller's.
void enqueue_record(int device, StreamHandle stream, void* event);
// Makes `stream` wait for the work that is now in `other`.
void enqueue_wait(int device, StreamHandle stream, StreamHandle other);

}  // namespace mycoll
