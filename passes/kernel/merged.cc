#include "passes/kernel/merged.h"

namespace meshloom {

Point operator|(Point a, const Point& b) {
  a.insert(b.begin(), b.end());
  return a;
}

Point Merged::at(const SymInt& position) const {
  const Indices digits = delinearize(position, tir::extents_of(iters));
  Point point;
  for (size_t d = 0; d < iters.size(); ++d) point[iters[d].name] = digits[d];
  return point;
}

tir::Stmt for_runs(Loops& loops, const Merged& merged, const SymInt& first, const SymInt& count,
                   const std::function<tir::Body(const Run&)>& body) {
  const tir::Iter last = merged.iters.back();
  const Merged others{{merged.iters.begin(), merged.iters.end() - 1}};
  const SymInt width = max(last.extent, 1);
  const SymInt skipped = mod(first, width);
  return loops.serial("run", ceildiv(skipped + count, width), [&](const SymInt& r) {
    tir::Body all;
    const auto named = [&](const std::string& hint, const SymInt& value) {
      const std::string name = loops.names().fresh(hint);
      all.push_back(tir::stmt(tir::Binding{name, tir::index(value)}));
      return SymInt::symbol(name);
    };
    Point outer = others.at(floordiv(first, width) + r);
    for (auto& [name, value] : outer) value = named("%digit", value);
    const SymInt start = named("%start", max(skipped - r * width, 0));
    const SymInt offset = named("%offset", r * width + start - skipped);
    const SymInt length = named("%length", min(width - start, count - offset));
    const auto at = [&](const SymInt& i) { return outer | Point{{last.name, start + i}}; };
    append(all, body({offset, length, at}));
    return all;
  });
}

}  // namespace meshloom
