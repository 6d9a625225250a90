#include "net/control/listing.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

// The NICs of `listing`, without those whose addresses `other` has too, as it does on the same
// machine.
Listing own_nics_of(Listing listing, const Listing& other) {
  std::erase_if(listing, [&](const Interface& one) {
    return !one.is_nic || std::ranges::any_of(other, [&](const Interface& theirs) {
      return theirs.address.ip() == one.address.ip();
    });
  });
  return listing;
}

std::vector<NicPair> pair_in_order(const Listing& ours, const Listing& theirs) {
  std::vector<NicPair> candidates;
  for (const Interface& own : ours) {
    for (const Interface& other : theirs) {
      if (own.address.is_v6() == other.address.is_v6()) candidates.push_back({own, other});
    }
  }
  std::ranges::stable_sort(candidates, {}, [](const NicPair& pair) {
    return std::tuple(!pair.ours.shares_subnet_with(pair.theirs), pair.ours.address.is_v6(),
                      -pair.ours.address.common_prefix_with(pair.theirs.address));
  });
  std::vector<NicPair> pairs;
  for (const NicPair& candidate : candidates) {
    const auto has_its_nic = [&](const NicPair& pair) {
      return pair.ours.name == candidate.ours.name || pair.theirs.name == candidate.theirs.name;
    };
    if (std::ranges::none_of(pairs, has_its_nic)) pairs.push_back(candidate);
  }
  return pairs;
}

}  // namespace

std::string write_listing(const Listing& listing) {
  std::map<std::string_view, size_t> numbers;
  std::string text;
  for (const Interface& one : listing) {
    append_item(text, one.address.text(), ",");
    if (!one.is_nic) continue;
    const std::string_view nic = split(one.name, ':').front();  // "eth0:1" is an alias of eth0.
    text +=
        concat('/', one.prefix_length, '/', numbers.try_emplace(nic, numbers.size()).first->second);
  }
  return text;
}

Listing read_listing(std::string_view text) {
  Listing listing;
  for (const std::string_view item : split(text, ',')) {
    std::vector<std::string_view> fields = split(item, '/');
    fields.resize(3);
    const std::optional<Address> address = Address::parse(fields[0]);
    const std::optional<int> prefix_length = parse_number<int>(fields[1]);
    if (!address || listing.size() == kMaxAddresses) continue;
    listing.push_back(
        {std::string(fields[2]), *address, prefix_length.value_or(0), prefix_length.has_value()});
  }
  return listing;
}

std::vector<NicPair> pair_nics(const Listing& ours, const Listing& theirs, bool is_lower_rank) {
  const Listing own_nics = own_nics_of(ours, theirs);
  const Listing their_nics = own_nics_of(theirs, ours);
  if (is_lower_rank) return pair_in_order(own_nics, their_nics);
  std::vector<NicPair> pairs = pair_in_order(their_nics, own_nics);
  for (NicPair& pair : pairs) std::swap(pair.ours, pair.theirs);
  return pairs;
}

}  // namespace mycoll
