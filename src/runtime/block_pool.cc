#include "runtime/block_pool.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>
#include <vector>

#include "runtime/locks.h"

namespace meshloom::runtime {

int64_t size_class(int64_t bytes) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)));
  return round_up(bytes, std::max(kAlignment, power / 8));
}

// The idle blocks.
class BlockPool::Shelf {
 public:
  // Null if there is none of that size. Raises the capacity to at least `capacity`.
  Memory take(int64_t bytes, int64_t capacity) {
    const std::lock_guard lock(pool_mutex());
    capacity_ = std::max(capacity_, capacity);
    std::vector<Memory>& blocks = by_size_[bytes];
    if (blocks.empty()) return nullptr;
    Memory block = std::move(blocks.back());
    blocks.pop_back();
    idle_bytes_ -= bytes;
    return block;
  }

  // A full shelf holds sizes that are no longer asked for, so it starts afresh.
  void put(int64_t bytes, Memory block) {
    decltype(by_size_) freed_after_unlocking;
    const std::lock_guard lock(pool_mutex());
    if (idle_bytes_ + bytes > capacity_) {
      by_size_.swap(freed_after_unlocking);
      idle_bytes_ = 0;
    }
    by_size_[bytes].push_back(std::move(block));
    idle_bytes_ += bytes;
  }

 private:
  std::map<int64_t, std::vector<Memory>> by_size_;
  int64_t idle_bytes_ = 0;
  int64_t capacity_ = 0;
};

BlockPool::BlockPool(Platform& platform, int64_t rank)
    : platform_(platform), rank_(rank), shelf_(std::make_shared<Shelf>()) {}

Memory BlockPool::take(int64_t bytes) {
  if (bytes == 0) return nullptr;
  bytes = size_class(bytes);
  Memory block = shelf_->take(bytes, 2 * (taken_in_call_ + bytes));
  if (block == nullptr) block = platform_.allocate(rank_, bytes);
  taken_in_call_ += bytes;
  std::byte* start = block.get();
  return {start, [home = std::weak_ptr(shelf_), bytes,
                  block = std::move(block)](std::byte* /*start*/) mutable {
            if (const auto shelf = home.lock()) shelf->put(bytes, std::move(block));
          }};
}

}  // namespace meshloom::runtime
