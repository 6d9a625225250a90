#include "topo/probe/xml.h"

#include <sys/stat.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "topo/probe/expat_api.h"

namespace mycoll {
namespace {

constexpr size_t kMaxXmlBytes = 1 << 20;
constexpr size_t kMaxXmlDepth = 32;
constexpr size_t kMaxXmlElements = 16384;
constexpr int kMaxNameLength = 128;

// Overwrites the <?xml?> declaration with spaces, which keeps lines and columns as they are.
// Editors leave it with a stale encoding, or below a comment or blank lines, where XML forbids it.
void blank_declaration(std::string& bytes) {
  using std::string_view_literals::operator""sv;
  const size_t start = std::min(bytes.find("<?xml"), bytes.find("<\0?\0x\0m\0l"sv));  // Or UTF-16.
  const size_t end = bytes.find('>', start);
  if (end == std::string::npos) return;
  std::replace_if(&bytes[start], &bytes[end + 1], [](char byte) { return byte > ' '; }, ' ');
}

class XmlParser {
 public:
  // With a null `encoding`, expat tells UTF-8 from UTF-16.
  XmlParser(const std::string& file, const char* encoding)
      : file_(file), parser_(api_.XML_ParserCreate(encoding), api_.XML_ParserFree) {
    if (!parser_) throw std::bad_alloc();
    api_.XML_SetUserData(parser_.get(), this);
    api_.XML_SetElementHandler(parser_.get(), handler<&XmlParser::open>,
                               handler<&XmlParser::close>);
    api_.XML_SetStartDoctypeDeclHandler(parser_.get(), handler<&XmlParser::refuse_doctype>);
  }

  // Returns false if the bytes are not well-formed XML.
  bool parse(const std::string& bytes) {
    const int size = static_cast<int>(bytes.size());
    const bool is_well_formed = api_.XML_Parse(parser_.get(), bytes.data(), size, 1) == 1;
    if (refusal_) std::rethrow_exception(refusal_);
    return is_well_formed;
  }

  [[nodiscard]] int error() const { return api_.XML_GetErrorCode(parser_.get()); }

  [[noreturn]] void throw_malformed() const {
    throw UsageError(concat(place(), ": malformed XML: ", api_.XML_ErrorString(error())));
  }

  XmlElement take_root() { return std::move(open_.at(0).children.at(0)); }

 private:
  // Calls a member function from expat. An exception cannot pass through C, so it is kept for
  // parse() to throw.
  template <auto kMember, class... Arguments>
  static void handler(void* user_data, Arguments... arguments) {
    auto& self = *static_cast<XmlParser*>(user_data);
    try {
      if (!self.refusal_) (self.*kMember)(arguments...);
    } catch (...) {
      self.refusal_ = std::current_exception();
      self.api_.XML_StopParser(self.parser_.get(), 0);
    }
  }

  [[nodiscard]] std::string place() const {
    return concat(file_, ':', api_.XML_GetCurrentLineNumber(parser_.get()), ':',
                  api_.XML_GetCurrentColumnNumber(parser_.get()) + 1);
  }

  void open(const char* tag, const char** names_and_values) {
    XmlElement element{tag, place()};
    if (++elements_ > kMaxXmlElements)
      element.fail(concat("more than ", kMaxXmlElements, " elements"));
    if (open_.size() > kMaxXmlDepth) {
      element.fail(concat("elements are nested more than ", kMaxXmlDepth, " deep"));
    }
    for (const char** at = names_and_values; *at != nullptr; at += 2) {
      if (!trimmed(at[1]).empty()) element.attributes.emplace(at[0], trimmed(at[1]));
    }
    open_.push_back(std::move(element));
  }

  void close(const char* /*tag*/) {
    open_[open_.size() - 2].children.push_back(std::move(open_.back()));
    open_.pop_back();
  }

  // Only a DOCTYPE can declare entities, so none is ever expanded.
  void refuse_doctype(const char* /*name*/, const char* /*system_id*/, const char* /*public_id*/,
                      int /*has_internal_subset*/) const {
    throw UsageError(concat(place(), ": a DOCTYPE is not allowed; remove it"));
  }

  const Expat& api_ = expat();
  const std::string& file_;
  std::unique_ptr<Expat::Parser, void (*)(Expat::Parser*)> parser_;
  // The document, then the elements that have not yet ended.
  std::vector<XmlElement> open_{XmlElement("", "")};
  size_t elements_ = 0;
  std::exception_ptr refusal_;
};

}  // namespace

std::string excerpt(std::string_view text) {
  std::string shown = text.size() <= 40 ? std::string(text) : concat(text.substr(0, 37), "...");
  std::ranges::replace_if(shown, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return shown;
}

std::string_view XmlElement::value(std::string_view name) const {
  const auto found = attributes.find(name);
  return found != attributes.end() ? std::string_view(found->second) : "";
}

std::string XmlElement::text(std::string_view name) const {
  const auto starts_character = [](unsigned char byte) { return byte >> 6 != 0b10; };  // In UTF-8.
  if (std::ranges::count_if(value(name), starts_character) > kMaxNameLength) {
    reject(name, concat("text of at most ", kMaxNameLength, " characters"));
  }
  return std::string(value(name));
}

std::optional<int> XmlElement::number(std::string_view name, int least, int most) const {
  const std::string_view digits = value(name);
  if (digits.empty()) return std::nullopt;
  const std::optional<int> number = parse_number<int>(without_prefix(digits, "+"));
  if (!number || *number < least || *number > most) {
    reject(name, concat("a whole number from ", least, " to ", most));
  }
  return number;
}

uint32_t XmlElement::hexadecimal(std::string_view name, size_t digits) const {
  const std::string lower = in_lower_case(std::string(value(name)));
  if (lower.empty()) return 0;
  const std::string_view bare = without_prefix(lower, "0x");
  const std::optional<uint32_t> number = parse_number<uint32_t>(bare, 16);
  if (!number || bare.size() > digits) {
    reject(name, concat("a hexadecimal number of up to ", digits, " digits"));
  }
  return *number;
}

void XmlElement::fail(std::string_view problem) const {
  throw UsageError(concat(place, ": ", problem));
}

void XmlElement::reject(std::string_view name, std::string_view expected) const {
  fail(concat(name, "=\"", excerpt(value(name)), "\" is not ", expected));
}

XmlElement parse_xml(std::string bytes, const std::string& file) {
  if (bytes.size() > kMaxXmlBytes) {
    throw UsageError(concat(file, ": larger than ", kMaxXmlBytes >> 20, " MiB"));
  }
  blank_declaration(bytes);
  XmlParser unicode(file, nullptr);
  if (unicode.parse(bytes)) return unicode.take_root();
  if (unicode.error() != Expat::kInvalidToken) unicode.throw_malformed();
  // NCCL takes a file as plain bytes, so files in use may have comments in any 8-bit encoding.
  XmlParser latin(file, "ISO-8859-1");
  if (!latin.parse(bytes)) latin.throw_malformed();
  return latin.take_root();
}

XmlElement read_xml(const std::string& file) {
  const auto fail_with_errno = [&] {
    throw UsageError(concat(file, ": ", std::generic_category().message(errno)));
  };
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) fail_with_errno();
  // Opening a FIFO could wait for ever.
  if (!S_ISREG(status.st_mode)) throw UsageError(concat(file, ": not a regular file"));
  std::ifstream stream(file, std::ios::binary);
  std::string bytes(kMaxXmlBytes + 1, '\0');
  if (!stream || stream.read(bytes.data(), std::ssize(bytes)).bad()) fail_with_errno();
  bytes.resize(stream.gcount());
  return parse_xml(std::move(bytes), file);
}

}  // namespace mycoll
