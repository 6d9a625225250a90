#pragma once

#include "base/settings.h"
#include "net/bootstrap/store_protocol.h"

namespace mycoll {

// The address of a new, empty space in this process's store. The first call starts the server, on
// the interfaces that `settings` allows, and it runs until the process ends. Thread-safe.
StoreAddress open_store(const Settings& settings);

}  // namespace mycoll
