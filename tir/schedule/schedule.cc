// A step only edits the record in the nests. Whether the result is legal is mostly found by
// arranging it, so a step is also refused if it would spoil an earlier one.
#include "tir/schedule/schedule.h"

#include <algorithm>
#include <set>

#include "tir/rewrite.h"
#include "tir/schedule/arrange.h"

namespace meshloom::tir {
namespace {

using Name = Schedule::Name;

constexpr int64_t kMaxInlinedNodes = 100'000;

void map_reads(Nest& nest, const Name& buffer, const std::function<Expr(const Shape&)>& element) {
  const LoadMap replace = [&](const Expr& read, const Load& load) {
    return load.buffer == buffer ? element(load.indices) : read;
  };
  nest.value = map_loads(nest.value, replace);
  if (nest.reduction) nest.reduction->body = map_loads(nest.reduction->body, replace);
}

std::map<Name, SymInt> position_of(const Nest& nest, const Shape& at) {
  std::map<Name, SymInt> position;
  for (size_t d = 0; d < at.size(); ++d) position[nest.axes[d].name] = at[d];
  return position;
}

// Moves the items that belong to a reduction to the end of `to`.
template <typename T>
void move_reducing(std::vector<T>& from, std::vector<T>& to) {
  std::ranges::copy_if(from, std::back_inserter(to), &T::reduces);
  std::erase_if(from, std::mem_fn(&T::reduces));
}

}  // namespace

Schedule::Schedule(Kernel kernel) : kernel_(std::move(kernel)) {
  std::map<Name, Buffer> undefined;
  const auto declare = [&](const Buffer& buffer) { undefined[names_.fresh(buffer.name)] = buffer; };
  for (const Buffer& input : kernel_.inputs) names_.reserve(input.name);
  for (const Buffer& output : kernel_.outputs) declare(output);
  for (const Stmt& statement : kernel_.body) {
    if (const auto* allocation = statement.as<Allocate>()) {
      declare(allocation->buffer);
      continue;
    }
    const auto* block = statement.as<Block>();
    if (block == nullptr) {
      fail("kernel @{} has loops or stores of its own; a schedule starts from blocks alone",
           kernel_.name);
    }
    const auto defined = undefined.extract(block->buffer);
    if (defined.empty()) fail("kernel @{} defines {} twice", kernel_.name, block->buffer);
    for (const auto& [name, buffer] : undefined) {
      if (count_loads(block->value, name) > 0) {
        fail("kernel @{} reads {} before it defines it", kernel_.name, name);
      }
    }
    nests_.push_back(make_nest(defined.mapped(), *block, names_));
  }
}

std::vector<Name> Schedule::blocks() const {
  std::vector<Name> names;
  names.reserve(nests_.size());
  for (const Nest& nest : nests_) names.push_back(nest.buffer.name);
  return names;
}

std::vector<Name> Schedule::loops(const Name& block) const {
  std::vector<Name> names;
  for (const Loop& loop : nests_[index_of(block)].loops) names.push_back(loop.name);
  return names;
}

void Schedule::step(const char* name, const std::function<void(Schedule&)>& edit) {
  Schedule next = *this;
  try {
    edit(next);
    next.kernel_ = arrange(kernel_, next.nests_, next.names_);
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
  *this = std::move(next);
}

size_t Schedule::index_of(const Name& block) const {
  const std::vector<Name> known = blocks();
  const auto found = std::ranges::find(known, block);
  if (found != known.end()) return found - known.begin();
  if (fates_.contains(block)) fail("{} is gone: {}", block, fates_.at(block));
  fail("there is no block named {}; the blocks are {}", block, join(known));
}

Schedule::Place Schedule::find(const Name& loop) {
  std::vector<Name> known;
  for (Nest& nest : nests_) {
    const auto found = std::ranges::find(nest.loops, loop, &Loop::name);
    if (found != nest.loops.end()) return {nest, found};
    for (const Loop& other : nest.loops) known.push_back(other.name);
  }
  if (fates_.contains(loop)) fail("{} is gone: {}", loop, fates_.at(loop));
  fail("there is no loop named {}; the loops are {}", loop, join(known));
}

Schedule::Place Schedule::find_serial(const Name& loop) {
  constexpr std::array kStates = {"serial", "unrolled", "vectorized", "parallel", "bound"};
  const Place place = find(loop);
  if (place.loop->kind != LoopKind::Serial) {
    fail("{} is already {}", loop, kStates.at(static_cast<size_t>(place.loop->kind)));
  }
  return place;
}

void Schedule::refuse_guests(const Name& loop) const {
  const auto guest = std::ranges::find(nests_, loop, &Nest::host);
  if (guest != nests_.end()) {
    fail("{} is computed at {}, which would be gone", guest->buffer.name, loop);
  }
}

void Schedule::move_guests(const Name& from, const Name& to) {
  for (Nest& nest : nests_) {
    if (nest.host == from) nest.host = to;
  }
}

// The order of loops

std::pair<Name, Name> Schedule::split(const Name& loop, int64_t factor) {
  Name outer;
  Name inner;
  step("split", [&](Schedule& next) {
    const auto [nest, whole] = next.find_serial(loop);
    if (factor < 1 || factor > Symbol::kUnbounded) {
      fail("the factor must be from 1 to {}, not {}", Symbol::kUnbounded, factor);
    }
    outer = next.names_.fresh(loop + "o");
    inner = next.names_.fresh(loop + "i");
    nest.relations.push_back({loop, outer, inner, whole->reduces, factor});
    whole->name = inner;
    nest.loops.insert(whole, {outer, whole->reduces});
    next.move_guests(loop, inner);
    next.fates_[loop] = fmt::format("it was split into {} and {}", outer, inner);
  });
  return {outer, inner};
}

Name Schedule::fuse_pair(const Name& outer, const Name& inner) {
  const auto [nest, first] = find_serial(outer);
  const auto [other, second] = find_serial(inner);
  if (&nest != &other || second != first + 1) fail("{} is not directly inside {}", inner, outer);
  if (first->reduces != second->reduces) fail("only one of {} and {} reduces", outer, inner);
  refuse_guests(outer);
  Name whole = names_.fresh(outer + "_" + inner.substr(1));
  nest.relations.push_back({whole, outer, inner, first->reduces});
  first->name = whole;
  nest.loops.erase(second);
  move_guests(inner, whole);
  fates_[outer] = fates_[inner] = "it was fused into " + whole;
  return whole;
}

Name Schedule::fuse(const std::vector<Name>& loops) {
  Name whole;
  step("fuse", [&](Schedule& next) {
    if (loops.size() < 2) fail("expected two loops or more, got {}", loops.size());
    whole = loops[0];
    for (size_t i = 1; i < loops.size(); ++i) whole = next.fuse_pair(whole, loops[i]);
  });
  return whole;
}

void Schedule::reorder(const std::vector<Name>& loops) {
  step("reorder", [&](Schedule& next) {
    std::set<Loop*> places;  // all in one vector, so they sort from the outside in
    std::vector<Loop> wanted;
    for (const Name& name : loops) {
      const auto [nest, loop] = next.find(name);
      if (&nest != &next.find(loops[0]).nest) {
        fail("{} and {} belong to different blocks", loops[0], name);
      }
      if (!places.insert(&*loop).second) fail("{} is given twice", name);
      wanted.push_back(*loop);
    }
    auto loop = wanted.begin();
    for (Loop* place : places) *place = *loop++;
  });
}

// The places of blocks

void Schedule::inline_block(const Name& block) {
  step("inline", [&](Schedule& next) {
    const size_t index = index_of(block);
    const Nest& source = nests_[index];
    if (std::ranges::count(kernel_.outputs, source.buffer) > 0) {
      fail("{} is an output, so it must be stored", block);
    }
    for (const Loop& loop : source.loops) {
      refuse_guests(loop.name);
      next.fates_[loop.name] = fmt::format("its block {} was inlined", block);
    }
    next.fates_[block] = "it was inlined";
    next.nests_.erase(next.nests_.begin() + static_cast<int64_t>(index));
    const Expr value = source.whole_value();
    const Namer namer = [&](const Name& name) { return next.names_.fresh(name); };
    int64_t nodes = 0;
    for (Nest& reader : next.nests_) {
      map_reads(reader, block, [&](const Shape& at) {
        walk(value, [&](const Expr&) { ++nodes; });
        if (nodes > kMaxInlinedNodes) fail("it would add over {} operations", kMaxInlinedNodes);
        return instantiate(value, position_of(source, at), namer);
      });
      reader.expose_reduction(next.names_);
    }
  });
}

void Schedule::compute_at(const Name& block, const Name& loop) {
  step("compute_at", [&](Schedule& next) {
    Nest& nest = next.nests_[index_of(block)];
    if (std::ranges::count(kernel_.outputs, nest.buffer) > 0) {
      fail("{} is an output, so all of it must be stored; use cache_write", block);
    }
    nest.host = next.find(loop).loop->name;
  });
}

void Schedule::insert_before(const Name& block, Nest nest, const std::optional<Name>& at) {
  nest.host = at ? find(*at).loop->name : "";
  const auto reader = nests_.begin() + static_cast<int64_t>(index_of(block));
  nests_.insert(reader, std::move(nest));
}

const Buffer& Schedule::buffer_read_by(const Nest& nest, const Name& buffer) const {
  if (count_loads(nest.whole_value(), buffer) == 0) {
    fail("{} does not read {}", nest.buffer.name, buffer);
  }
  const auto input = std::ranges::find(kernel_.inputs, buffer, &Buffer::name);
  return input != kernel_.inputs.end() ? *input : nests_[index_of(buffer)].buffer;
}

Name Schedule::cache_read(const Name& block, const Name& buffer, const std::optional<Name>& at) {
  Name name;
  step("cache_read", [&](Schedule& next) {
    Nest& reader = next.nests_[index_of(block)];
    const Buffer& source = buffer_read_by(reader, buffer);
    name = next.names_.fresh(buffer + "_cache");
    const Buffer cache{name, source.dtype, source.shape};
    map_reads(reader, buffer, [&](const Shape& indices) { return cache.at(indices); });
    const std::vector<Iter> iters = iters_over(cache.shape, "%" + buffer);
    const Block copy{name, iters, source.at(indices_of(iters))};
    next.insert_before(block, make_nest(cache, copy, next.names_), at);
  });
  return name;
}

// The cache takes the reduction with its loops, and the block keeps what is done with the total.
Name Schedule::cache_write(const Name& block, const std::optional<Name>& at) {
  Name name;
  step("cache_write", [&](Schedule& next) {
    Nest& writer = next.nests_[index_of(block)];
    name = next.names_.fresh(block + "_cache");
    Nest cache{.reduction = writer.reduction, .total = writer.total};
    for (const Iter& axis : writer.axes) {
      cache.axes.push_back({next.names_.fresh(axis.name + "c"), axis.extent});
      cache.loops.push_back({cache.axes.back().name});
    }
    const std::map<Name, SymInt> position = position_of(writer, indices_of(cache.axes));
    if (cache.reduction) {
      cache.reduction->body = substitute(cache.reduction->body, position);
      cache.value = variable(cache.total, cache.reduction->body.dtype());
    } else {
      cache.value = substitute(writer.value, position);
    }
    cache.buffer = {name, cache.value.dtype(), writer.buffer.shape};
    const Expr cached = cache.buffer.at(indices_of(writer.axes));
    writer.value = writer.reduction ? writer.value_given(cached) : cached;
    writer.reduction.reset();
    move_reducing(writer.loops, cache.loops);
    move_reducing(writer.relations, cache.relations);
    next.insert_before(block, std::move(cache), at);
  });
  return name;
}

// The kinds of loops

void Schedule::set_kind(const Name& loop, LoopKind kind, std::string_view gpu_axis) {
  const auto [nest, marked] = find_serial(loop);
  if (marked->reduces && kind != LoopKind::Unrolled) {
    fail("{} reduces, so its iterations would race for one element of {}", loop, nest.buffer.name);
  }
  const Loop wanted{loop, marked->reduces, kind, gpu_axis};
  for (const Loop& other : nest.loops) {
    if (!wanted.is_spread() || !other.is_spread()) continue;
    if (other.kind != kind)
      fail("one of {} and {} would be parallel and one bound", other.name, loop);
    if (kind == LoopKind::Threads && other.gpu_axis == gpu_axis) {
      fail("{} is already bound to {}", other.name, gpu_axis);
    }
  }
  *marked = wanted;
}

void Schedule::bind(const Name& loop, const std::string& gpu_axis) {
  step("bind", [&](Schedule& next) {
    const auto* axis = std::ranges::find(kGpuAxes, gpu_axis);
    if (axis == kGpuAxes.end()) fail("expected one of {}; got {}", join(kGpuAxes), gpu_axis);
    next.set_kind(loop, LoopKind::Threads, *axis);
  });
}

void Schedule::parallel(const Name& loop) {
  step("parallel", [&](Schedule& next) { next.set_kind(loop, LoopKind::Parallel); });
}

void Schedule::vectorize(const Name& loop) {
  step("vectorize", [&](Schedule& next) { next.set_kind(loop, LoopKind::Vector); });
}

void Schedule::unroll(const Name& loop) {
  step("unroll", [&](Schedule& next) { next.set_kind(loop, LoopKind::Unrolled); });
}

}  // namespace meshloom::tir
