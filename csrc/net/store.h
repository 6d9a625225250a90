#pragma once

#include <string>

namespace mycoll {

// The key-value store through which a group's ranks find each other.
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;
  // Returns at once, with an empty string if the key is not set.
  virtual std::string peek(const std::string& key) = 0;
};

}  // namespace mycoll
