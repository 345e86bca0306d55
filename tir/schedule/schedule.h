// Arranges the loops of a kernel by hand, without changing what it computes.
//
// A block is named by its buffer, and a loop by its iterator. A step that is illegal throws an
// Error with the reason, and changes nothing. docs/schedules.md describes each step.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tir/schedule/nest.h"

namespace meshloom::tir {

class Schedule {
 public:
  using Name = std::string;

  // `kernel` is verified. Throws an Error unless it has only blocks and their temporaries.
  explicit Schedule(Kernel kernel);

  const Kernel& kernel() const { return kernel_; }
  std::vector<Name> blocks() const;                  // each after those that it reads
  std::vector<Name> loops(const Name& block) const;  // outermost first

  // Returns the outer loop and the inner one, which has `factor` iterations.
  std::pair<Name, Name> split(const Name& loop, int64_t factor);
  Name fuse(const std::vector<Name>& loops);
  void reorder(const std::vector<Name>& loops);

  void inline_block(const Name& block);
  void compute_at(const Name& block, const Name& loop);
  // Each returns a new block, which is computed in the loop `at` if that is given.
  Name cache_read(const Name& block, const Name& buffer, const std::optional<Name>& at = {});
  Name cache_write(const Name& block, const std::optional<Name>& at = {});

  void bind(const Name& loop, const std::string& gpu_axis);
  void parallel(const Name& loop);
  void vectorize(const Name& loop);
  void unroll(const Name& loop);

 private:
  struct Place {
    Nest& nest;
    std::vector<Loop>::iterator loop;
  };

  // Runs `edit` on a copy, which replaces this schedule if its loops can be arranged.
  void step(const char* name, const std::function<void(Schedule&)>& edit);

  size_t index_of(const Name& block) const;
  Place find(const Name& loop);
  Place find_serial(const Name& loop);
  const Buffer& buffer_read_by(const Nest& nest, const Name& buffer) const;
  void set_kind(const Name& loop, LoopKind kind, std::string_view gpu_axis = {});
  Name fuse_pair(const Name& outer, const Name& inner);
  void refuse_guests(const Name& loop) const;
  void move_guests(const Name& from, const Name& to);
  void insert_before(const Name& block, Nest nest, const std::optional<Name>& at);

  Kernel kernel_;
  std::vector<Nest> nests_;
  NameSupply names_;
  std::map<Name, std::string> fates_;  // of the loops and blocks that are gone
};

}  // namespace meshloom::tir
