#pragma once

#include <string>

namespace mycoll {

// The key-value store through which a group's ranks find each other.
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;
  // Atomically appends to the key's value, and creates the key if it is not set.
  virtual void append(const std::string& key, const std::string& value) = 0;
  // Returns the key's value without waiting for it: an empty string if the key is not set.
  virtual std::string peek(const std::string& key) = 0;
  // The name or address of the machine that serves the store. Empty if there is none.
  virtual std::string host() = 0;
};

}  // namespace mycoll
