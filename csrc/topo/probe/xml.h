// Parses XML within limits on size and depth, into elements that know their line and column.
// Bad input throws a UsageError, whose text starts with the file and, if known, the place in it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mycoll {

// The functions that read attributes throw a UsageError for a value of the wrong form.
struct XmlElement {
  XmlElement(std::string tag, std::string place) : tag(std::move(tag)), place(std::move(place)) {}

  std::string tag;
  std::string place;                                           // Such as "box.xml:14:5".
  std::map<std::string, std::string, std::less<>> attributes;  // Trimmed, and none empty.
  std::vector<XmlElement> children;

  // The attribute's value as it is. Empty if it is absent.
  [[nodiscard]] std::string_view value(std::string_view name) const;
  // The attribute's value, which must be short enough for a name.
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] std::optional<int> number(std::string_view name, int least, int most) const;
  // Zero if the attribute is absent.
  [[nodiscard]] uint32_t hexadecimal(std::string_view name, size_t digits) const;

  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void reject(std::string_view name, std::string_view expected) const;
};

// Returns the root element. `file` is only for messages.
XmlElement parse_xml(std::string bytes, const std::string& file);
XmlElement read_xml(const std::string& file);

// The start of a text from a file, made safe to print in a message.
std::string excerpt(std::string_view text);

}  // namespace mycoll
