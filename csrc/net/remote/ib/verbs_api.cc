#include "net/remote/ib/verbs_api.h"

#include <dlfcn.h>
#include <fcntl.h>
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
  static Verbs table = load();  // Tests replace entries, to inject faults.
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
  fcntl(context->async_fd, F_SETFL, fcntl(context->async_fd, F_GETFL) | O_NONBLOCK);
}

ibv_port_attr Adapter::query_port(uint8_t number) const {
  ibv_port_attr attributes{};
  check_verbs(verbs().ibv_query_port(context.get(), number,
                                     reinterpret_cast<_compat_ibv_port_attr*>(&attributes)),
              "ibv_query_port");
  return attributes;
}

void Adapter::read_events(const Log& log) {
  const Clock::time_point now = Clock::now();
  if (now < next_read_.load(std::memory_order_relaxed)) return;
  next_read_ = now + std::chrono::milliseconds(100);
  for (ibv_async_event event{}; verbs().ibv_get_async_event(context.get(), &event) == 0;) {
    const ibv_event_type type = event.event_type;
    const std::string device = context->device->name;
    if (type == IBV_EVENT_DEVICE_FATAL) has_failed = true;
    if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE)
      is_port_down.at(static_cast<uint8_t>(event.element.port_num)) = type == IBV_EVENT_PORT_ERR;
    if (type == IBV_EVENT_PORT_ERR) {
      log.warn_each_time("the RDMA port ", device, ':', event.element.port_num, " has gone down");
    } else if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
               type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
               type == IBV_EVENT_QP_ACCESS_ERR) {
      log.warn(concat("the RDMA device ", device, " reports: ", verbs().ibv_event_type_str(type)));
    }
    verbs().ibv_ack_async_event(&event);
  }
}

}  // namespace mycoll
