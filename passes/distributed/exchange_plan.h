// Plans the permutes that bring each device the runs of elements that it needs from the others.
//
// Q, K and V are thirds of 12 columns, on 2 devices. Device 0 holds columns 0-5 and needs 0-1, 4-5
// and 8-9; device 1 holds 6-11 and needs 2-3, 6-7 and 10-11. So they swap 2-3 for 8-9, in one
// round.
#pragma once

#include <cstdint>
#include <vector>

#include "tir/sliding.h"

namespace meshloom::distributed {

using tir::Range;

// Elements of one device's shard that a device needs for one of its views.
struct Need {
  int64_t source;
  int64_t target;
  Range from;
  size_t view;
  int64_t to;  // where they begin in the view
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

// The elements `at` of a device's view lie `shift` further on in a buffer.
struct Origin {
  Range at;
  int64_t shift = 0;
};

struct ExchangePlan {
  std::vector<Round> rounds;
  // By view, buffer and device. Buffer 0 is the device's own shard, and r + 1 what round r brings.
  std::vector<std::vector<std::vector<Origin>>> origins;
};

// Has as many rounds as the busiest device has messages to send or to receive. Shards have
// `length` elements, and a device's view needs at most one run from each.
ExchangePlan plan_exchange(int64_t length, int64_t devices, size_t views,
                           const std::vector<Need>& needs);

}  // namespace meshloom::distributed
