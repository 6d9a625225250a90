#include "net/bootstrap/store_client.h"
#include "net/bootstrap/store_server.h"
#include "support/threads.h"

namespace mycoll::test {
namespace {

constexpr auto kNeverCancelled = [] { return false; };

StoreAddress store_on_loopback() {
  Settings settings;
  settings.network.interfaces = NameFilter::parse("the test", "lo", false).value_or(NameFilter());
  return open_store(settings);
}

TEST(TcpStore, KeepsLongValuesAndSpacesApart) {
  const StoreAddress address = store_on_loopback();
  StoreClient writer(address, kNeverCancelled);
  std::string value(100 * kStorePieceBytes + 7, '\0');
  for (size_t at = 0; at < value.size(); at += 1001) value[at] = static_cast<char>(at);
  writer.set("key", "old");
  writer.set("key", value);
  writer.append("key", "end");
  EXPECT_TRUE(writer.peek("key") == value + "end");
  EXPECT_TRUE(StoreClient(address, kNeverCancelled).peek("key") == value + "end");
  EXPECT_EQ(StoreClient(store_on_loopback(), kNeverCancelled).peek("key"), "");
  writer.clear();
  EXPECT_EQ(writer.peek("key"), "");
}

TEST(TcpStore, ServesOnlyThoseWhoKnowItsSecret) {
  StoreAddress address = store_on_loopback();
  ++address.secret[1];
  EXPECT_THAT([&] { StoreClient(address, kNeverCancelled); },
              ThrowsMessage<Fault>(HasSubstr("cannot be reached (127.0.0.1:")));
  ++address.version;
  EXPECT_THAT([&] { StoreClient(address, kNeverCancelled); },
              ThrowsMessage<Fault>(HasSubstr("speaks wire version")));
}

}  // namespace
}  // namespace mycoll::test
