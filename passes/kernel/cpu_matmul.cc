// C[m, n] = sum(k) A[m, k] * B[k, n], where m, n and k each stand for any number of dimensions. The
// operand that holds the result's innermost dimension is B, so that vectors run along the result.
//
//   pack B once, into panels that are two vectors wide             its nested fusion runs here
//   for each block of C, as a task:
//     for each block of k:
//       copy that block of A, which then stays in L2               its nested fusion runs here
//       for each panel of B, which then stays in L1:
//         for each few rows of A: add to a tile of C, held in registers
//     write the block of C                                         the epilogue runs here
#include "passes/kernel/cpu_matmul.h"

#include <algorithm>

#include "passes/kernel/cpu_reduction.h"
#include "tir/access.h"

namespace meshloom {
namespace {

using tir::Body;
using tir::Expr;
using tir::Iter;
using tir::Stmt;

constexpr int64_t kVectors = 2;       // across a tile
constexpr int64_t kMaxTileRows = 12;  // more would only waste rows at the edge
constexpr int64_t kMaxBlockRows = 264;
constexpr int64_t kMaxBlockColumns = 512;  // enough to make copying A again negligible
constexpr int64_t kPackRows = 32;          // of B, in one task
constexpr int64_t kSkinnyRows = 2;         // up to here, packing costs more than it saves
constexpr int64_t kFloatsInLine = 16;

int64_t ceil_quotient(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The size of `blocks` equal blocks that cover `extent`, as a multiple of `unit`.
int64_t block_size(int64_t extent, int64_t blocks, int64_t unit) {
  return ceil_quotient(ceil_quotient(extent, blocks), unit) * unit;
}

// The block size, at most `most`, that leaves the last block least ragged.
int64_t balanced(const SymInt& extent, int64_t most, int64_t unit) {
  most = std::max(most / unit, int64_t{1}) * unit;
  if (!extent.is_constant()) return most;
  return block_size(extent.constant(), ceil_quotient(extent.constant(), most), unit);
}

// Several iterators counted as one.
struct Merged {
  std::vector<Iter> iters;

  SymInt extent() const { return product(tir::extents_of(iters)); }
  void locate(const SymInt& position, std::map<std::string, SymInt>& values) const {
    const Indices digits = delinearize(position, tir::extents_of(iters));
    for (size_t d = 0; d < iters.size(); ++d) values[iters[d].name] = digits[d];
  }
};

struct Tiling {
  int64_t tile_rows;
  int64_t tile_columns;
  int64_t rows;
  int64_t columns;
  int64_t depth;

  Tiling(const Loops& loops, const SymInt& batch, const SymInt& m, const SymInt& n,
         const SymInt& k) {
    const tir::Target& target = loops.target();
    // Beside the tile, the registers hold a row of the panel and elements of A.
    tile_rows = std::min((target.vector_registers - kVectors - 2) / kVectors, kMaxTileRows);
    tile_columns = kVectors * loops.lanes();
    depth = balanced(k, target.l1_bytes * 3 / 4 / (tile_columns * 4), kPackRows);
    rows = balanced(m, std::min(target.l2_bytes * 2 / 5 / (depth * 4), kMaxBlockRows), tile_rows);
    columns = balanced(n, kMaxBlockColumns, tile_columns);

    // Narrower blocks, until the threads get equal shares.
    const int64_t width = loops.typical(n);
    const int64_t others = loops.typical(batch * ceildiv(m, rows));
    const auto is_shared_well = [&] {
      const int64_t tasks = others * ceil_quotient(width, columns);
      return tasks % loops.threads() == 0 || tasks >= 8 * loops.threads();
    };
    for (int64_t blocks = ceil_quotient(width, columns);
         !is_shared_well() && columns > 4 * tile_columns;) {
      columns = block_size(width, ++blocks, tile_columns);
    }
  }
};

class MatmulSchedule {
 public:
  // `dot.rhs` is B.
  MatmulSchedule(Composer& fusion, const tir::Buffer& out, Loops& loops,
                 const tir::Contraction& dot, SymInt enabled)
      : fusion_(fusion),
        out_(out),
        loops_(loops),
        dot_(dot),
        hero_(fusion.hero().value()),
        batch_{dot.batch},
        m_{dot.lhs_free},
        n_{dot.rhs_free},
        k_{dot.summed},
        tiling_(loops, batch_.extent(), m_.extent(), n_.extent(), k_.extent()),
        enabled_(std::move(enabled)),
        panels_(ceildiv(n_.extent(), tiling_.tile_columns)),
        depth_blocks_(max(ceildiv(k_.extent(), tiling_.depth), 1)),
        packed_(loops.buffer("packed", DType::F32,
                             {batch_.extent() * enabled_, depth_blocks_, panels_, tiling_.depth,
                              tiling_.tile_columns})),
        // A line of padding keeps the rows from falling into the same cache sets.
        a_(loops.buffer("a", DType::F32, {tiling_.rows, tiling_.depth + kFloatsInLine})),
        c_(loops.buffer("c", DType::F32, {tiling_.rows, tiling_.columns + kFloatsInLine})) {}

  Body run() {
    const Shape grid{batch_.extent(), ceildiv(n_.extent(), tiling_.columns),
                     ceildiv(m_.extent(), tiling_.rows)};
    const auto task = [&](const Indices& at) { return block_of_c(at[0], at[2], at[1]); };
    return {tir::stmt(tir::Allocate{packed_, tir::Scope::Packed}), pack_b(),
            loops_.tasks(grid, task, enabled_)};
  }

 private:
  const tir::Kernel& hero_kernel() const { return *fusion_.traits(hero_).kernel; }

  Indices locate(Indices indices, const SymInt& batch, const SymInt& m, const SymInt& n,
                 const SymInt& k) const {
    std::map<std::string, SymInt> values;
    for (const SymInt& index : indices) {
      if (const std::string* name = index.as_symbol()) values[*name] = 0;  // those of extent 1
    }
    batch_.locate(batch, values);
    m_.locate(m, values);
    n_.locate(n, values);
    k_.locate(k, values);
    for (SymInt& index : indices) index = index.substitute(values);
    return indices;
  }

  Expr operand(const tir::Load& load, const SymInt& batch, const SymInt& m, const SymInt& n,
               const SymInt& k) {
    const size_t position = hero_kernel().input_index(load.buffer);
    return tir::cast(DType::F32, fusion_.element(fusion_.node(hero_).operands[position],
                                                 locate(load.indices, batch, m, n, k)));
  }

  bool b_is_row_major() {
    const Iter n = loops_.iter("n", n_.extent());
    const Iter k = loops_.iter("k", k_.extent());
    const Expr element = operand(dot_.rhs, 0, 0, n.index(), k.index());
    return loops_.contiguity(element, {n, k}, n) >= loops_.contiguity(element, {n, k}, k);
  }

  // Columns past the edge are zeroed once the operand has been evaluated.
  Body pack_rows(const SymInt& batch, const SymInt& panel, const SymInt& group) {
    const int64_t lanes = loops_.lanes();
    const auto copy = [&](bool ragged) {
      const auto row = [&](const SymInt& i) {
        const SymInt k = group * kPackRows + i;
        const auto vector = [&](const SymInt& v) {
          const SymInt first = panel * tiling_.tile_columns + v * lanes;
          const auto put = [&](const SymInt& lane, const Expr& value) {
            const Indices at{batch, floordiv(k, tiling_.depth), panel, mod(k, tiling_.depth),
                             v * lanes + lane};
            return Body{store(packed_, at, value)};
          };
          const auto zero = [&](const SymInt& lane) {
            return put(lane, tir::constant(DType::F32, 0));
          };
          const auto fill = [&](const SymInt& lane) {
            return put(lane, operand(dot_.rhs, batch, 0, first + lane, k));
          };
          if (!ragged) return Body{loops_.one_vector(lanes, fill)};
          return Body{loops_.one_vector(lanes, zero),
                      loops_.one_vector(min(lanes, n_.extent() - first), fill)};
        };
        return Body{loops_.serial("v", kVectors, vector)};
      };
      return Body{loops_.serial("k", block_extent(k_.extent(), kPackRows, group), row)};
    };
    const Expr is_whole = tir::less((panel + 1) * tiling_.tile_columns, n_.extent() + 1);
    return {tir::stmt(tir::If{is_whole, copy(false), copy(true)})};
  }

  // Consecutive tasks read consecutive memory.
  Stmt pack_b() {
    const SymInt groups = ceildiv(k_.extent(), kPackRows);
    const bool row_major = b_is_row_major();
    const Shape grid{batch_.extent(), row_major ? groups : panels_, row_major ? panels_ : groups};
    const auto task = [&](const Indices& at) {
      return pack_rows(at[0], at[row_major ? 2 : 1], at[row_major ? 1 : 2]);
    };
    return loops_.tasks(grid, task, enabled_);
  }

  Body block_of_c(const SymInt& batch, const SymInt& row_block, const SymInt& column_block) {
    const SymInt first_row = row_block * tiling_.rows;
    const SymInt rows = block_extent(m_.extent(), tiling_.rows, row_block);
    const SymInt columns = block_extent(n_.extent(), tiling_.columns, column_block);
    const SymInt tiles = ceildiv(rows, tiling_.tile_rows);

    const auto multiply = [&](const SymInt& depth_block) {
      const SymInt depth = block_extent(k_.extent(), tiling_.depth, depth_block);
      // Rows past the edge repeat the last one, and are never written out.
      const auto copy_row = [&](const SymInt& i) {
        return loops_.vectors(depth, [&](const SymInt& k) {
          const SymInt m = min(first_row + i, m_.extent() - 1);
          return Body{
              store(a_, {i, k}, operand(dot_.lhs, batch, m, 0, depth_block * tiling_.depth + k))};
        });
      };
      const auto each_panel = [&](const SymInt& p) {
        const Indices panel{batch, depth_block,
                            column_block * (tiling_.columns / tiling_.tile_columns) + p};
        return Body{loops_.serial("tile", tiles, [&](const SymInt& tile) {
          Body body{prefetch_next(panel, tile, tiles)};
          append(body, tile_of_c(panel, depth, tile * tiling_.tile_rows, p * tiling_.tile_columns));
          return body;
        })};
      };
      return Body{loops_.serial("i", tiles * tiling_.tile_rows, copy_row),
                  loops_.serial("panel", ceildiv(columns, tiling_.tile_columns), each_panel)};
    };
    const auto write_row = [&](const SymInt& i) {
      return loops_.vectors(columns, [&](const SymInt& j) {
        const Indices at = locate(tir::indices_of(hero_kernel().only_block()->iters), batch,
                                  first_row + i, column_block * tiling_.columns + j, 0);
        const Expr total = tir::cast(hero_kernel().outputs[0].dtype, c_.at({i, j}));
        return Body{store(out_, at, fusion_.epilogue(at, total))};
      });
    };
    return {tir::stmt(tir::Allocate{a_, tir::Scope::Local}),
            tir::stmt(tir::Allocate{c_, tir::Scope::Local}),
            loops_.serial("depth", depth_blocks_, multiply), loops_.serial("i", rows, write_row)};
  }

  // Each tile fetches its share of the next panel, so that the panel is at hand when its turn
  // comes.
  Stmt prefetch_next(const Indices& panel, const SymInt& tile, const SymInt& tiles) {
    const SymInt share = ceildiv(tiling_.depth * tiling_.tile_columns / kFloatsInLine, tiles);
    return loops_.serial("line", share, [&](const SymInt& line) {
      const Indices at{panel[0], panel[1], panel[2] + 1, 0, (tile * share + line) * kFloatsInLine};
      return Body{tir::stmt(tir::Prefetch{packed_.name, at})};
    });
  }

  // The microkernel.
  Body tile_of_c(const Indices& panel, const SymInt& depth, const SymInt& row,
                 const SymInt& column) {
    const int64_t lanes = loops_.lanes();
    const tir::Buffer sums =
        loops_.buffer("sums", DType::F32, {tiling_.tile_rows, tiling_.tile_columns});
    const auto each_element = [&](const std::function<Stmt(const SymInt&, const SymInt&)>& body) {
      return loops_.unrolled("r", tiling_.tile_rows, [&](const SymInt& i) {
        return Body{loops_.unrolled("v", kVectors, [&](const SymInt& v) {
          return Body{loops_.one_vector(
              lanes, [&](const SymInt& lane) { return Body{body(i, v * lanes + lane)}; })};
        })};
      });
    };
    const Stmt clear = each_element([&](const SymInt& i, const SymInt& j) {
      return store(sums, {i, j}, tir::constant(DType::F32, 0));
    });
    const Stmt resume = each_element([&](const SymInt& i, const SymInt& j) {
      return store(sums, {i, j}, c_.at({row + i, column + j}));
    });
    const Stmt accumulate = loops_.serial("k", depth, [&](const SymInt& k) {
      return Body{each_element([&](const SymInt& i, const SymInt& j) {
        const Expr b = packed_.at({panel[0], panel[1], panel[2], k, j});
        return store(sums, {i, j},
                     tir::call(tir::Prim::Fma, {a_.at({row + i, k}), b, sums.at({i, j})}));
      })};
    });
    const Stmt save = each_element([&](const SymInt& i, const SymInt& j) {
      return store(c_, {row + i, column + j}, sums.at({i, j}));
    });
    return {tir::stmt(tir::Allocate{sums, tir::Scope::Register}),
            tir::stmt(tir::If{tir::less(panel[1], 1), {clear}, {resume}}), accumulate, save};
  }

  Composer& fusion_;
  const tir::Buffer& out_;
  Loops& loops_;
  const tir::Contraction& dot_;
  Value hero_;
  Merged batch_, m_, n_, k_;
  Tiling tiling_;
  SymInt enabled_;
  SymInt panels_;
  SymInt depth_blocks_;
  tir::Buffer packed_, a_, c_;
};

}  // namespace

std::optional<Body> schedule_matmul(Composer& fusion, const tir::Buffer& out, Loops& loops) {
  const tir::Kernel& hero = *fusion.traits(fusion.hero().value()).kernel;
  std::optional<tir::Contraction> dot = tir::as_contraction(hero);
  if (!dot || dot->accumulator != DType::F32 || dot->flops() == 0 || dot->summed.empty() ||
      dot->lhs_free.empty() || dot->rhs_free.empty()) {
    return std::nullopt;
  }
  if (dot->lhs_free.back() == hero.only_block()->iters[innermost(out.shape).value()]) {
    std::swap(dot->lhs, dot->rhs);
    std::swap(dot->lhs_free, dot->rhs_free);
  }
  // Where the number of rows is known only at a call, both schedules are kept, and one has no
  // tasks.
  const SymInt rows = product(tir::extents_of(dot->lhs_free));
  const SymInt tiled = loops.facts().simplify(min(max(rows - kSkinnyRows, 0), 1));
  if (tiled == 0) return std::nullopt;
  Body body = MatmulSchedule(fusion, out, loops, *dot, tiled).run();
  if (tiled != 1) body.push_back(schedule_reduction(fusion, out, loops, 1 - tiled).value());
  return body;
}

}  // namespace meshloom
