// Plans the traffic for slices of a split dimension, where each slice is split in the same way.
//
// Q, K and V are thirds of 12 columns, on 2 devices. Device 0 holds columns 0-5 and needs 0-1, 4-5
// and 8-9; device 1 holds 6-11 and needs 2-3, 6-7 and 10-11. So they swap 2-3 for 8-9, in one
// round.
#pragma once

#include <cstdint>
#include <vector>

namespace meshloom::distributed {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// A permutation: no device sends or receives twice. Each message is `width` elements long.
struct Round {
  struct Message {
    int64_t source;
    int64_t target;
    int64_t start;  // in the source's shard
  };

  int64_t width = 0;
  std::vector<Message> messages;
};

// The elements `at` of a device's shard of a slice lie `shift` further on in a buffer.
struct Origin {
  Range at;
  int64_t shift = 0;
};

struct ExchangePlan {
  std::vector<Round> rounds;
  // By slice, buffer and device. Buffer 0 is the device's own shard, and r + 1 what round r brings.
  std::vector<std::vector<std::vector<Origin>>> origins;
};

// Has as many rounds as the busiest device has messages to send or to receive.
ExchangePlan plan_exchange(int64_t size, int64_t devices, const std::vector<Range>& slices);

}  // namespace meshloom::distributed
