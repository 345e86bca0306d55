// C[m, n] = sum(k) A[m, k] * B[k, n], where m, n and k each stand for any number of dimensions. The
// operand that holds the result's innermost dimension is B, so that vectors run along the result.
// But the windows of a convolution are always A, of which only a block is ever stored.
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
#include "passes/kernel/dot_operands.h"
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

// Whether the operand is made of windows: it adds a free and a summed iterator in one index of a
// tensor smaller than itself.
bool slides(Composer& fusion, Loops& loops, const tir::Load& operand, const std::vector<Iter>& free,
            const tir::Contraction& dot) {
  const int64_t size = loops.typical(Merged{dot.batch}.extent() * Merged{free}.extent() *
                                     Merged{dot.summed}.extent());
  const auto mixes = [&](const SymInt& index) {
    const auto is_used = [&](const Iter& iter) { return index.uses(iter.name); };
    return std::ranges::any_of(free, is_used) && std::ranges::any_of(dot.summed, is_used);
  };
  bool found = false;
  tir::walk(operand_at(fusion, operand, anywhere(free) | anywhere(dot.summed)), [&](const Expr& e) {
    const auto* load = e.as<tir::Load>();
    found = found || (load != nullptr && std::ranges::any_of(load->indices, mixes) &&
                      loops.typical(product(loops.buffers().at(load->buffer).shape)) < size);
  });
  return found;
}

// How a block of A is copied. With runs of m it lies transposed.
enum class Copy : uint8_t { Rows, RunsOfK, RunsOfM };

// Windows are copied along their longest iterator that reads consecutive memory and fills a vector;
// failing that, along the longest of all. If that is a summed one, it is moved to the end.
Copy arrange_windows(Composer& fusion, Loops& loops, tir::Contraction& dot) {
  std::vector<Iter> iters = dot.summed;
  iters.push_back(dot.lhs_free.back());
  const Expr element = operand_at(fusion, dot.lhs, anywhere(iters));
  const Iter best = std::ranges::max(iters, {}, [&](const Iter& iter) {
    const int64_t length = loops.typical(iter.extent);
    return std::pair(length >= loops.lanes() && loops.contiguity(element, iters, iter) > 0, length);
  });
  if (std::erase(dot.summed, best) == 0) return Copy::RunsOfM;
  dot.summed.push_back(best);
  return Copy::RunsOfK;
}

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
                 const tir::Contraction& dot, Copy copy, SymInt enabled)
      : fusion_(fusion),
        out_(out),
        loops_(loops),
        dot_(dot),
        copy_(copy),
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
        a_(loops.buffer("a", DType::F32,
                        copy == Copy::RunsOfM
                            ? Shape{tiling_.depth, tiling_.rows + kFloatsInLine}
                            : Shape{tiling_.rows, tiling_.depth + kFloatsInLine})),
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

  Expr operand(const tir::Load& load, const Point& point) {
    return operand_at(fusion_, load, point);
  }

  bool b_is_row_major() {
    const Iter n = loops_.iter("n", n_.extent());
    const Iter k = loops_.iter("k", k_.extent());
    const Expr element = operand(dot_.rhs, n_.at(n.index()) | k_.at(k.index()));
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
            return put(lane, operand(dot_.rhs, batch_.at(batch) | n_.at(first + lane) | k_.at(k)));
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
      const auto each_panel = [&](const SymInt& p) {
        const Indices panel{batch, depth_block,
                            column_block * (tiling_.columns / tiling_.tile_columns) + p};
        return Body{loops_.serial("tile", tiles, [&](const SymInt& tile) {
          Body body{prefetch_next(panel, tile, tiles)};
          append(body, tile_of_c(panel, depth, tile * tiling_.tile_rows, p * tiling_.tile_columns));
          return body;
        })};
      };
      Body body = copy_a(batch_.at(batch), first_row, rows, depth_block * tiling_.depth, depth);
      body.push_back(loops_.serial("panel", ceildiv(columns, tiling_.tile_columns), each_panel));
      return body;
    };
    return {tir::stmt(tir::Allocate{a_, tir::Scope::Local}),
            tir::stmt(tir::Allocate{c_, tir::Scope::Local}),
            loops_.serial("depth", depth_blocks_, multiply),
            write_c(batch_.at(batch), first_row, rows, column_block * tiling_.columns, columns)};
  }

  Indices in_a(const SymInt& row, const SymInt& k) const {
    return copy_ == Copy::RunsOfM ? Indices{k, row} : Indices{row, k};
  }

  // Fills whole tiles. The rows past the edge are never written out.
  Body copy_a(const Point& batch, const SymInt& first_row, const SymInt& rows,
              const SymInt& first_k, const SymInt& depth) {
    const SymInt tiled_rows = ceildiv(rows, tiling_.tile_rows) * tiling_.tile_rows;
    const Expr zero = tir::constant(DType::F32, 0);
    // In whole vectors: the next run overwrites what the last of them writes too much.
    const auto copy_run = [&](const Run& run, const Point& rest, const auto& place) {
      const SymInt vectors = ceildiv(run.length, loops_.lanes());
      return loops_.vectors(vectors * loops_.lanes(), [&](const SymInt& i) {
        const Expr element = operand(dot_.lhs, batch | rest | run.at(i));
        const Expr kept = tir::choose(tir::less(i, run.length), element, zero);
        return Body{store(a_, place(run.offset + i), kept)};
      });
    };
    if (copy_ == Copy::RunsOfM) {
      const auto each_k = [&](const Run& run) {
        return Body{loops_.serial("k", depth, [&](const SymInt& k) {
          return copy_run(run, k_.at(first_k + k), [&](const SymInt& i) { return in_a(i, k); });
        })};
      };
      const auto clear_row = [&](const SymInt& i) {
        return Body{loops_.serial(
            "k", depth, [&](const SymInt& k) { return Body{store(a_, in_a(rows + i, k), zero)}; })};
      };
      return {for_runs(loops_, m_, first_row, rows, each_k),
              loops_.serial("i", tiled_rows - rows, clear_row)};
    }
    return {loops_.serial("i", tiled_rows, [&](const SymInt& i) {
      const Point row = m_.at(min(first_row + i, m_.extent() - 1));
      if (copy_ == Copy::Rows) {
        return loops_.vectors(depth, [&](const SymInt& k) {
          return Body{store(a_, in_a(i, k), operand(dot_.lhs, batch | row | k_.at(first_k + k)))};
        });
      }
      return Body{for_runs(loops_, k_, first_k, depth, [&](const Run& run) {
        return copy_run(run, row, [&](const SymInt& k) { return in_a(i, k); });
      })};
    })};
  }

  // In vectors along the result's innermost dimension.
  Stmt write_c(const Point& batch, const SymInt& first_row, const SymInt& rows,
               const SymInt& first_column, const SymInt& columns) {
    const std::vector<Iter>& iters = hero_kernel().only_block()->iters;
    const auto write = [&](const SymInt& i, const SymInt& j, const Point& row) {
      const Indices at = locate(tir::indices_of(iters), batch | row | n_.at(first_column + j));
      const Expr total = tir::cast(hero_kernel().outputs[0].dtype, c_.at({i, j}));
      return Body{store(out_, at, fusion_.epilogue(at, total))};
    };
    if (m_.iters.back() != iters[innermost(out_.shape).value()]) {
      return loops_.serial("i", rows, [&](const SymInt& i) {
        return loops_.vectors(columns,
                              [&](const SymInt& j) { return write(i, j, m_.at(first_row + i)); });
      });
    }
    return for_runs(loops_, m_, first_row, rows, [&](const Run& run) {
      return Body{loops_.serial("j", columns, [&](const SymInt& j) {
        return loops_.vectors(run.length,
                              [&](const SymInt& i) { return write(run.offset + i, j, run.at(i)); });
      })};
    });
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
                     tir::call(tir::Prim::Fma, {a_.at(in_a(row + i, k)), b, sums.at({i, j})}));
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
  Copy copy_;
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
  const bool lhs_slides = slides(fusion, loops, dot->lhs, dot->lhs_free, *dot);
  const bool rhs_slides = slides(fusion, loops, dot->rhs, dot->rhs_free, *dot);
  const Iter& inner = hero.only_block()->iters[innermost(out.shape).value()];
  if (!lhs_slides && (rhs_slides || dot->lhs_free.back() == inner)) {
    std::swap(dot->lhs, dot->rhs);
    std::swap(dot->lhs_free, dot->rhs_free);
  }
  const Copy copy = lhs_slides || rhs_slides ? arrange_windows(fusion, loops, *dot) : Copy::Rows;
  // Where the number of rows is known only at a call, both schedules are kept, and one has no
  // tasks.
  const SymInt rows = product(tir::extents_of(dot->lhs_free));
  const SymInt tiled = loops.exceeds(rows, kSkinnyRows);
  if (tiled == 0) return std::nullopt;
  Body body = MatmulSchedule(fusion, out, loops, *dot, copy, tiled).run();
  if (tiled != 1)
    body.push_back(schedule_reduction(Tile::whole(fusion, out), loops, 1 - tiled).value());
  return body;
}

}  // namespace meshloom
