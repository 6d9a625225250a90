#include "net/remote/ib/verbs_api.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include "base/error.h"

namespace mycoll {
namespace {

Verbs load() {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error("libibverbs.so.1, of rdma-core, is not installed");
  Verbs table{};
#define MYCOLL_LOAD(name) \
  table.name = reinterpret_cast<decltype(table.name)>(dlsym(library, #name));
#define MYCOLL_REQUIRE(name) \
  if (table.name == nullptr) throw Error("libibverbs has no " #name);
  MYCOLL_VERBS_FUNCTIONS(MYCOLL_LOAD)
  MYCOLL_OPTIONAL_VERBS_FUNCTIONS(MYCOLL_LOAD)
  MYCOLL_VERBS_FUNCTIONS(MYCOLL_REQUIRE)
#undef MYCOLL_LOAD
#undef MYCOLL_REQUIRE
  // Before Linux 5.12, copy-on-write after a fork would move registered pages away from the device.
  table.ibv_fork_init();
  return table;
}

}  // namespace

const Verbs& verbs() {
  static const Verbs table = load();
  return table;
}

void check_verbs(int result, std::string_view call) {
  if (result == 0) return;
  if (result > 0) errno = result;
  throw_verbs_errno(call);
}

void throw_verbs_errno(std::string_view call) {
  const int number = errno;
  std::string text = concat(call, " failed: ", std::generic_category().message(number));
  rlimit lockable{};
  if ((number == ENOMEM || number == EPERM || number == EAGAIN) &&
      getrlimit(RLIMIT_MEMLOCK, &lockable) == 0 && lockable.rlim_cur != RLIM_INFINITY) {
    text += concat(", with `ulimit -l` at only ", lockable.rlim_cur >> 10, " KiB");
  }
  throw Error(text);
}

Adapter::Adapter(ibv_device* device)
    : context(checked(verbs().ibv_open_device(device), "ibv_open_device")),
      domain(checked(verbs().ibv_alloc_pd(context.get()), "ibv_alloc_pd")) {
  check_verbs(verbs().ibv_query_device(context.get(), &limits), "ibv_query_device");
}

}  // namespace mycoll
