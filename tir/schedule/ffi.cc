// A schedule crosses the C API as an immutable object: each step returns the next one, followed by
// the names that it has made.
#include "tir/ffi.h"

#include "core/ffi_registry.h"
#include "tir/schedule/schedule.h"

namespace meshloom::ffi {

template <>
inline constexpr const char* kTypeName<tir::Schedule> = "Schedule";

}  // namespace meshloom::ffi

namespace meshloom::tir {
namespace {

using ffi::Value;
using Name = Schedule::Name;

Value after(Schedule& schedule, ffi::List names = {}) {
  names.insert(names.begin(), Value::object(std::move(schedule)));
  return names;
}

Value create(const KernelPtr& kernel) { return Value::object(Schedule(*kernel)); }
Value blocks(const Schedule& s) { return s.blocks(); }
Value loops(const Schedule& s, const Name& block) { return s.loops(block); }
Value kernel(const Schedule& s) {
  return Value::object(std::make_shared<const Kernel>(s.kernel()));
}

Value split(Schedule s, const Name& loop, int64_t factor) {
  const auto [outer, inner] = s.split(loop, factor);
  return after(s, {outer, inner});
}

Value fuse(Schedule s, const std::vector<Name>& loops) { return after(s, {s.fuse(loops)}); }

Value cache_read(Schedule s, const Name& block, const Name& buffer, const std::optional<Name>& at) {
  return after(s, {s.cache_read(block, buffer, at)});
}

Value cache_write(Schedule s, const Name& block, const std::optional<Name>& at) {
  return after(s, {s.cache_write(block, at)});
}

// For a step that makes no name.
template <auto kStep, typename... Args>
Value take(Schedule s, const Args&... args) {
  (s.*kStep)(args...);
  return after(s);
}

template <auto kStep, typename... Args>
constexpr Value (*kTake)(Schedule, const Args&...) = take<kStep, Args...>;

const ffi::Register kFunctions[] = {
    {"schedule.create", create},
    {"schedule.kernel", kernel},
    {"schedule.blocks", blocks},
    {"schedule.loops", loops},
    {"schedule.split", split},
    {"schedule.fuse", fuse},
    {"schedule.reorder", kTake<&Schedule::reorder, std::vector<Name>>},
    {"schedule.inline", kTake<&Schedule::inline_block, Name>},
    {"schedule.compute_at", kTake<&Schedule::compute_at, Name, Name>},
    {"schedule.cache_read", cache_read},
    {"schedule.cache_write", cache_write},
    {"schedule.bind", kTake<&Schedule::bind, Name, std::string>},
    {"schedule.parallel", kTake<&Schedule::parallel, Name>},
    {"schedule.vectorize", kTake<&Schedule::vectorize, Name>},
    {"schedule.unroll", kTake<&Schedule::unroll, Name>},
};

}  // namespace
}  // namespace meshloom::tir
