#include "topo/probe/expat_api.h"

#include <dlfcn.h>

#include "base/error.h"

namespace mycoll {
namespace {

Expat load_expat() {
  void* library = dlopen("libexpat.so.1", RTLD_NOW | RTLD_LOCAL);
  require(library != nullptr,
          "reading a topology file needs libexpat.so.1; install the package libexpat1 or expat");
  Expat table{};
#define MYCOLL_LOAD(name)                                                     \
  table.name = reinterpret_cast<decltype(table.name)>(dlsym(library, #name)); \
  require(table.name != nullptr, "libexpat.so.1 has no " #name)
  MYCOLL_LOAD(XML_ParserCreate);
  MYCOLL_LOAD(XML_ParserFree);
  MYCOLL_LOAD(XML_SetUserData);
  MYCOLL_LOAD(XML_SetElementHandler);
  MYCOLL_LOAD(XML_SetStartDoctypeDeclHandler);
  MYCOLL_LOAD(XML_Parse);
  MYCOLL_LOAD(XML_StopParser);
  MYCOLL_LOAD(XML_GetErrorCode);
  MYCOLL_LOAD(XML_ErrorString);
  MYCOLL_LOAD(XML_GetCurrentLineNumber);
  MYCOLL_LOAD(XML_GetCurrentColumnNumber);
#undef MYCOLL_LOAD
  return table;
}

}  // namespace

const Expat& expat() {
  static const Expat table = load_expat();
  return table;
}

}  // namespace mycoll
