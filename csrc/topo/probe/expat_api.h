// The expat XML parser, loaded at run time. Nearly every Linux system has the library, but many
// lack its header, so the few functions that mycoll needs are declared here.
#pragma once

namespace mycoll {

// NOLINTBEGIN(readability-identifier-naming): the names are expat's.
struct Expat {
  struct Parser;
  using StartHandler = void (*)(void* user_data, const char* tag, const char** names_and_values);
  using EndHandler = void (*)(void* user_data, const char* tag);
  using DoctypeHandler = void (*)(void* user_data, const char* name, const char* system_id,
                                  const char* public_id, int has_internal_subset);
  static constexpr int kInvalidToken = 4;  // XML_ERROR_INVALID_TOKEN

  Parser* (*XML_ParserCreate)(const char* encoding);
  void (*XML_ParserFree)(Parser*);
  void (*XML_SetUserData)(Parser*, void*);
  void (*XML_SetElementHandler)(Parser*, StartHandler, EndHandler);
  void (*XML_SetStartDoctypeDeclHandler)(Parser*, DoctypeHandler);
  int (*XML_Parse)(Parser*, const char* bytes, int size, int is_final);  // Returns 1 on success.
  int (*XML_StopParser)(Parser*, unsigned char is_resumable);
  int (*XML_GetErrorCode)(Parser*);
  const char* (*XML_ErrorString)(int code);
  unsigned long (*XML_GetCurrentLineNumber)(Parser*);    // From 1.
  unsigned long (*XML_GetCurrentColumnNumber)(Parser*);  // From 0.
};
// NOLINTEND(readability-identifier-naming)

// Throws a UsageError that names the package to install if the library is missing.
const Expat& expat();

}  // namespace mycoll
