// Lets one adapter find the communicators of another in the same process, by the opaque handles
// that the program has for them. Thread-safe.
#pragma once

#include <memory>

#include "engine/communicator.h"

namespace mycoll {

void publish_handle(const void* handle, const std::shared_ptr<Communicator>& communicator);
// Null if the handle is unknown, or its communicator has been destroyed.
std::shared_ptr<Communicator> find_by_handle(const void* handle);

}  // namespace mycoll
