#include "passes/kernel/cpu_reduction.h"

#include <algorithm>

namespace meshloom {
namespace {

using tir::Body;
using tir::Expr;
using tir::Iter;

// Rows that are added in one pass over the running totals; each is a stream for the prefetcher.
constexpr int64_t kRowsAtOnce = 8;
constexpr int64_t kMaxWindow = 512;

class ReductionSchedule {
 public:
  ReductionSchedule(const Tile& tile, Loops& loops, SymInt enabled)
      : tile_(tile), fusion_(tile.fusion), loops_(loops), enabled_(std::move(enabled)) {}

  std::optional<tir::Stmt> run() {
    std::vector<Iter> iters;
    for (const SymInt& size : tile_.shape) iters.push_back(loops_.iter("i", size));
    const Expr whole = fusion_.element(fusion_.hero().value(), tile_.place(tir::indices_of(iters)));
    const auto* reduction = tir::strip_cast(whole).as<tir::Reduce>();
    if (reduction == nullptr) return std::nullopt;
    kept_ = iters;
    reduction_ = *reduction;
    result_type_ = whole.dtype();

    const std::optional<size_t> kept = innermost(tile_.shape);
    const std::optional<size_t> reduced = innermost(tir::extents_of(reduction_.iters));
    if (!reduced || (kept && enabled_ == 1 && is_window(*kept, *reduced))) return std::nullopt;
    iters.insert(iters.end(), reduction_.iters.begin(), reduction_.iters.end());
    const bool by_columns =
        kept && loops_.contiguity(reduction_.body, iters, kept_[*kept]) >
                    loops_.contiguity(reduction_.body, iters, reduction_.iters[*reduced]);
    return by_columns ? columns(*kept) : rows(*reduced);
  }

 private:
  DType dtype() const { return reduction_.body.dtype(); }

  // A few terms in short rows, as in pooling, are best combined within each vector of the result.
  bool is_window(size_t kept, size_t reduced) const {
    const int64_t row = loops_.typical(reduction_.iters[reduced].extent);
    return row < loops_.lanes() && row <= loops_.typical(kept_[kept].extent) &&
           loops_.typical(product(tir::extents_of(reduction_.iters))) <= kMaxWindow;
  }

  // The term for the element `at` of the result, with some of the reduced iterators fixed.
  Expr term(const Indices& at, std::map<std::string, SymInt> fixed) const {
    for (size_t d = 0; d < at.size(); ++d) fixed[kept_[d].name] = at[d];
    return tir::substitute(reduction_.body, fixed);
  }

  tir::Stmt finish(const Indices& at, const Expr& total) {
    return tile_.write(at, fusion_.epilogue(tile_.place(at), tir::cast(result_type_, total)));
  }

  // A task for each element: a vector of partial results runs along the row, and is then folded.
  tir::Stmt rows(size_t dim) {
    std::vector<Iter> order = reduction_.iters;
    std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
    const auto task = [&](const Indices& at) {
      Body body;
      const Expr total =
          loops_.fold(body, reduction_.reducer, tir::extents_of(order), [&](const Indices& k) {
            std::map<std::string, SymInt> fixed;
            for (size_t d = 0; d < k.size(); ++d) fixed[order[d].name] = k[d];
            return term(at, fixed);
          });
      body.push_back(finish(at, total));
      return body;
    };
    return loops_.tasks(tile_.shape, task, enabled_);
  }

  // A task for each run of columns: their running totals stay in L1 while the rows stream by.
  tir::Stmt columns(size_t dim) {
    const int64_t lanes = loops_.lanes();
    const SymInt width = tile_.shape[dim];
    const int64_t most = loops_.target().l1_bytes / 2 / byte_width(dtype());
    const int64_t typical = std::max<int64_t>(1, loops_.typical(width));
    int64_t runs = (typical + most - 1) / most;
    const int64_t others = loops_.typical(product(tile_.shape)) / typical;
    if (others < loops_.threads())
      runs = (runs + loops_.threads() - 1) / loops_.threads() * loops_.threads();
    const int64_t run_length =
        std::max<int64_t>((typical + runs * lanes - 1) / (runs * lanes), 8) * lanes;

    Shape grid = tile_.shape;
    grid[dim] = ceildiv(width, run_length);
    const Shape depth = tir::extents_of(reduction_.iters);
    const auto task = [&](const Indices& cell) {
      const tir::Buffer totals = loops_.buffer("totals", dtype(), {run_length});
      const auto for_columns =
          [&](const std::function<tir::Stmt(const SymInt&, const Indices&)>& body) {
            return loops_.vectors(block_extent(width, run_length, cell[dim]), [&](const SymInt& j) {
              Indices at = cell;
              at[dim] = cell[dim] * run_length + j;
              return Body{body(j, at)};
            });
          };
      const auto add_rows = [&](const SymInt& pass) {
        return for_columns([&](const SymInt& j, const Indices& at) {
          const Iter row = loops_.iter("row", block_extent(product(depth), kRowsAtOnce, pass));
          const Indices position = delinearize(pass * kRowsAtOnce + row.index(), depth);
          std::map<std::string, SymInt> fixed;
          for (size_t d = 0; d < depth.size(); ++d) fixed[reduction_.iters[d].name] = position[d];
          const Expr some = tir::reduce(reduction_.reducer, {row}, term(at, fixed));
          return store(totals, {j}, tir::combine(reduction_.reducer, totals.at({j}), some));
        });
      };
      Body body{tir::stmt(tir::Allocate{totals, tir::Scope::Local})};
      append(body, for_columns([&](const SymInt& j, const Indices&) {
               return store(totals, {j}, tir::constant(identity_of(reduction_.reducer, dtype())));
             }));
      body.push_back(loops_.serial("pass", ceildiv(product(depth), kRowsAtOnce), add_rows));
      append(body, for_columns([&](const SymInt& j, const Indices& at) {
               return finish(at, totals.at({j}));
             }));
      return body;
    };
    return loops_.tasks(grid, task, enabled_);
  }

  const Tile& tile_;
  Composer& fusion_;
  Loops& loops_;
  SymInt enabled_;
  std::vector<Iter> kept_;
  tir::Reduce reduction_{};
  DType result_type_ = DType::F32;
};

}  // namespace

std::optional<tir::Stmt> schedule_reduction(const Tile& tile, Loops& loops, const SymInt& enabled) {
  return ReductionSchedule(tile, loops, enabled).run();
}

tir::Stmt schedule_tile(const Tile& tile, Loops& loops) {
  if (tile.fusion.hero()) {
    if (std::optional<tir::Stmt> made = schedule_reduction(tile, loops)) return *std::move(made);
  }
  return loops.fill(
      tile.shape,
      [&](const Indices& at) { return tile.fusion.element(tile.fusion.root(), tile.place(at)); },
      [&](const Indices& at, const Expr& value) { return tile.write(at, value); });
}

}  // namespace meshloom
