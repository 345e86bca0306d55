#include "runtime/workspace.h"

namespace meshloom::runtime {

std::byte* Arena::reserve(int64_t bytes) {
  if (bytes > bytes_) {
    release();  // first, so that the old block and the new are never held together
    memory_ = platform_.allocate(rank_, size_class(bytes));
    bytes_ = size_class(bytes);
  }
  return memory_.get();
}

void Arena::release() {
  memory_.reset();
  bytes_ = 0;
}

Workspace::Workspace(Platform& platform, int64_t rank, const std::vector<Tensor>& host_constants)
    : arena(platform, rank), packing_arena(platform, rank), pool(platform, rank) {
  for (const Tensor& constant : host_constants) {
    if (platform.is_host()) {
      constants.push_back(constant.storage());
    } else {
      constants.push_back(platform.allocate(rank, constant.bytes()));
      platform.upload(rank, constants.back().get(), constant.data(), constant.bytes());
    }
  }
}

}  // namespace meshloom::runtime
