#include "passes/kernel/loops.h"

#include <algorithm>
#include <utility>

namespace meshloom {
namespace {

using tir::Body;
using tir::LoopKind;
using tir::Stmt;

// Long enough to hide the cost of a task, short enough to share a row among threads.
constexpr int64_t kRunLength = 4096;
constexpr int64_t kMaxWays = 4;
constexpr int64_t kMaxParts = 8;
constexpr int64_t kSquare = 64;  // the side of the part of a transposition that is one task

}  // namespace

Loops::Loops(const Module& module, const PassContext& context)
    : target_(context.target),
      threads_(target_.threads_of_one(module.devices())),
      facts_(module.symbols, module.devices()),
      typical_(typical_bindings(module.symbols)) {}

int64_t Loops::typical(const SymInt& size) const {
  if (size.is_constant()) return size.constant();
  std::set<std::string> used;
  size.collect_symbols(used);
  Bindings values = typical_;
  for (const std::string& name : used) values.emplace(name, 0);
  return size.evaluate(values);
}

tir::Iter Loops::iter(const std::string& hint, const SymInt& extent) {
  return {names_.fresh("%" + hint), facts_.simplify(extent)};
}

tir::Buffer Loops::buffer(const std::string& hint, DType dtype, Shape shape) {
  tir::Buffer made{names_.fresh(hint), dtype, std::move(shape)};
  add(made);
  return made;
}

Stmt Loops::loop(const std::string& hint, const SymInt& extent, LoopKind kind, int64_t width,
                 const AtIndex& body) {
  const tir::Iter over = iter(hint, extent);
  return tir::stmt(tir::For{over, kind, width, body(over.index())});
}

Stmt Loops::serial(const std::string& hint, const SymInt& extent, const AtIndex& body) {
  return loop(hint, extent, LoopKind::Serial, 0, body);
}

Stmt Loops::nest(const std::string& hint, const Shape& extents, const AtPoint& body) {
  Indices at;
  const std::function<Body(const SymInt&)> inside = [&](const SymInt& index) {
    if (!extents.empty()) at.push_back(extents[at.size()] == 1 ? 0 : index);
    return at.size() == extents.size() ? body(at) : Body{serial(hint, extents[at.size()], inside)};
  };
  return serial(hint, extents.empty() ? 1 : extents[0], inside);
}

Stmt Loops::scope(const Body& body) {
  return serial("once", 1, [&](const SymInt&) { return body; });
}

Stmt Loops::unrolled(const std::string& hint, int64_t extent, const AtIndex& body) {
  return loop(hint, extent, LoopKind::Unrolled, 0, body);
}

Stmt Loops::one_vector(const SymInt& active, const AtIndex& body) {
  return loop("lane", active, LoopKind::Vector, lanes(), body);
}

Body Loops::vectors(const SymInt& extent, const AtIndex& body) {
  const auto vector_at = [&](const SymInt& start, const SymInt& active) {
    return one_vector(active, [&](const SymInt& lane) { return body(start + lane); });
  };
  const SymInt whole = floordiv(extent, lanes());
  const SymInt rest = facts_.simplify(mod(extent, lanes()));
  Body loops;
  if (whole != 0) {
    loops.push_back(
        serial("v", whole, [&](const SymInt& v) { return Body{vector_at(v * lanes(), lanes())}; }));
  }
  if (rest != 0) loops.push_back(vector_at(whole * lanes(), rest));
  return loops;
}

Stmt Loops::tasks(const Shape& grid, const AtPoint& body, const SymInt& enabled) {
  if (in_task_) return nest("i", grid, body);
  const bool on_gpu = target_.kind == tir::Target::Kind::Cuda;
  in_task_ = true;
  Stmt made = loop("task", product(grid) * enabled, on_gpu ? LoopKind::Threads : LoopKind::Parallel,
                   on_gpu ? target_.threads_per_block : 0,
                   [&](const SymInt& task) { return body(delinearize(task, grid)); });
  in_task_ = false;
  return made;
}

SymInt Loops::exceeds(const SymInt& size, int64_t limit) const {
  return facts_.simplify(min(max(size - limit, 0), 1));
}

tir::Expr Loops::let(Body& body, const std::string& hint, const tir::Expr& value) {
  const std::string name = names_.fresh("%" + hint);
  body.push_back(tir::stmt(tir::Binding{name, value}));
  return tir::variable(name, value.dtype());
}

// Several vectors of partial results, so that each step need not wait for the one before.
tir::Expr Loops::fold(Body& body, Reducer reducer, const Shape& extents, const Term& term) {
  const DType dtype = term(Indices(extents.size())).dtype();
  const SymInt& length = extents.back();
  const int64_t ways = std::clamp<int64_t>(
      length.is_constant() ? length.constant() / lanes() : kMaxWays, 1, kMaxWays);
  const tir::Buffer partial = buffer("partial", dtype, {ways, lanes()});
  const auto add = [&](Indices at, const SymInt& way, const SymInt& start, const SymInt& count) {
    at.emplace_back();
    return Body{one_vector(count, [&](const SymInt& lane) {
      at.back() = start + lane;
      return Body{
          store(partial, {way, lane}, accumulate(reducer, partial.at({way, lane}), term(at)))};
    })};
  };
  const auto each_way = [&](int64_t first, const AtPoint& at_lane) {
    return unrolled("way", ways - first, [&](const SymInt& way) {
      return Body{
          one_vector(lanes(), [&](const SymInt& lane) { return at_lane({first + way, lane}); })};
    });
  };
  const SymInt steps = floordiv(length, ways * lanes());
  const SymInt whole = floordiv(length, lanes());
  const auto row = [&](const Indices& at) {
    const auto step = [&](const SymInt& v) {
      return Body{unrolled("way", ways, [&](const SymInt& way) {
        return add(at, way, (v * ways + way) * lanes(), lanes());
      })};
    };
    const auto spare = [&](const SymInt& v) {
      return add(at, 0, (steps * ways + v) * lanes(), lanes());
    };
    Body loops{serial("v", steps, step), serial("v", whole - steps * ways, spare)};
    append(loops, add(at, ways - 1, whole * lanes(), mod(length, lanes())));
    return loops;
  };
  append(body,
         {tir::stmt(tir::Allocate{partial, tir::Scope::Local}),
          each_way(0,
                   [&](const Indices& at) {
                     return Body{store(partial, at, tir::constant(identity_of(reducer, dtype)))};
                   }),
          nest("k", {extents.begin(), extents.end() - 1}, row), each_way(1, [&](const Indices& at) {
            return Body{store(partial, {0, at[1]},
                              tir::combine(reducer, partial.at({0, at[1]}), partial.at(at)))};
          })});
  const tir::Iter lane = iter("part", lanes());
  return let(body, std::string(name_of(reducer)),
             tir::reduce(reducer, {lane}, partial.at({0, lane.index()})));
}

bool Loops::reads_crosswise(const SymInt& rows, const SymInt& columns, const Read& read) {
  if (std::min(typical(rows), typical(columns)) < lanes() / 2) return false;
  const tir::Iter i = iter("i", rows);
  const tir::Iter j = iter("j", columns);
  const tir::Expr value = read(i.index(), j.index());
  return byte_width(value.dtype()) == 4 &&
         contiguity(value, {i, j}, i) > contiguity(value, {i, j}, j);
}

Body Loops::copy(const SymInt& rows, const SymInt& columns, const Read& read, const Write& write) {
  if (!reads_crosswise(rows, columns, read)) {
    return {serial("i", rows, [&](const SymInt& i) {
      return vectors(columns, [&](const SymInt& j) { return Body{write(i, j, read(i, j))}; });
    })};
  }
  const DType dtype = read(0, 0).dtype();
  const tir::Buffer tile = buffer("tile", dtype, {lanes(), lanes()});
  const tir::Buffer turned = buffer("turned", dtype, {lanes(), lanes()});
  const auto lines = [&](const SymInt& count, const SymInt& length,
                         const std::function<Stmt(const SymInt&, const SymInt&)>& body) {
    return serial("line", count, [&](const SymInt& line) {
      return Body{one_vector(length, [&](const SymInt& lane) { return Body{body(line, lane)}; })};
    });
  };
  const auto square = [&](const Indices& at) {
    const SymInt first_row = at[1] * lanes();
    const SymInt first_column = at[0] * lanes();
    const SymInt height = block_extent(rows, lanes(), at[1]);
    const SymInt width = block_extent(columns, lanes(), at[0]);
    return Body{tir::stmt(tir::Allocate{tile, tir::Scope::Local}),
                tir::stmt(tir::Allocate{turned, tir::Scope::Local}),
                lines(width, height,
                      [&](const SymInt& j, const SymInt& i) {
                        return store(tile, {j, i}, read(first_row + i, first_column + j));
                      }),
                lines(lanes(), lanes(),
                      [&](const SymInt& i, const SymInt& j) {
                        return store(turned, {i, j}, tile.at({j, i}));
                      }),
                lines(height, width, [&](const SymInt& i, const SymInt& j) {
                  return write(first_row + i, first_column + j, turned.at({i, j}));
                })};
  };
  return {nest("square", {ceildiv(columns, lanes()), ceildiv(rows, lanes())}, square)};
}

// Whether `body` can be run over all points as one long row, with no division to find an index.
bool Loops::is_one_run(const Shape& shape, const AtPoint& body) {
  const tir::Iter position = iter("position", product(shape));
  Facts facts = facts_;
  facts.assume(position.name, 0, position.extent - 1);
  bool linear = true;
  const auto check = [&](const SymInt& index) {
    linear = linear && facts.simplify(index).stride_of(position.name).has_value();
    return index;
  };
  const Body trial = body(delinearize(position.index(), shape));
  tir::walk(trial, [&](const Stmt& statement) {
    const auto* write = statement.as<tir::Store>();
    if (write != nullptr) check(linearize(write->indices, buffers_.at(write->buffer).shape));
  });
  tir::walk_exprs(trial, [&](const tir::Expr& expr) {
    if (const auto* load = expr.as<tir::Load>()) {
      check(linearize(load->indices, buffers_.at(load->buffer).shape));
    } else {
      tir::map_children(expr, [](const tir::Expr& child) { return child; }, check);
    }
  });
  return linear;
}

Stmt Loops::pointwise(const Shape& shape, const AtPoint& body) {
  const std::optional<size_t> inner = innermost(shape);
  if (target_.kind == tir::Target::Kind::Cuda || !inner) return tasks(shape, body);
  const auto split = static_cast<int64_t>(is_one_run(shape, body) ? 0 : *inner);
  Shape grid(shape.begin(), shape.begin() + split);
  const Shape row(shape.begin() + split, shape.end());
  const SymInt length = product(row);
  const bool is_cut = !in_task_;
  grid.push_back(is_cut ? facts_.simplify(ceildiv(length, kRunLength)) : 1);
  return tasks(grid, [&](Indices at) {
    const SymInt run = at.back();
    at.pop_back();
    return vectors(is_cut ? block_extent(length, kRunLength, run) : length, [&](const SymInt& i) {
      Indices point = at;
      for (const SymInt& index : delinearize(run * kRunLength + i, row)) point.push_back(index);
      return body(point);
    });
  });
}

Stmt Loops::fill(const Shape& shape, const Term& value, const Put& put) {
  const std::optional<size_t> inner = innermost(shape);
  for (size_t d = target_.kind == tir::Target::Kind::Cpu ? inner.value_or(0) : 0; d-- > 0;) {
    const auto moved = [&](Indices at, const SymInt& i, const SymInt& j) {
      at[d] = at[d] * kSquare + i;
      at[*inner] = at[*inner] * kSquare + j;
      return at;
    };
    const auto from_corner = [&](const SymInt& i, const SymInt& j) {
      return value(moved(Indices(shape.size()), i, j));
    };
    if (!reads_crosswise(shape[d], shape[*inner], from_corner)) continue;
    Shape grid = shape;
    for (const size_t cut : {d, *inner}) grid[cut] = ceildiv(shape[cut], kSquare);
    return tasks(grid, [&](const Indices& at) {
      return copy(
          block_extent(shape[d], kSquare, at[d]), block_extent(shape[*inner], kSquare, at[*inner]),
          [&](const SymInt& i, const SymInt& j) { return value(moved(at, i, j)); },
          [&](const SymInt& i, const SymInt& j, const tir::Expr& e) {
            return put(moved(at, i, j), e);
          });
    });
  }
  const AtPoint write = [&](const Indices& at) { return Body{put(at, value(at))}; };
  const Shape joints =
      inner && target_.kind == tir::Target::Kind::Cpu ? joints_in(shape, value) : Shape();
  if (joints.empty()) return pointwise(shape, write);
  Shape grid = shape;
  grid[*inner] = 1;
  return tasks(grid, [&](Indices at) {
    Body pieces;
    for (size_t i = 0; i + 1 < joints.size(); ++i) {
      append(pieces, vectors(joints[i + 1] - joints[i], [&](const SymInt& j) {
               at[*inner] = joints[i] + j;
               return write(at);
             }));
    }
    return pieces;
  });
}

// Where the parts of a concatenation along the innermost dimension begin, and where the last ends.
// Empty unless one begins within a vector, and the parts are long enough for vectors of their own.
Shape Loops::joints_in(const Shape& shape, const Term& value) {
  const size_t inner = innermost(shape).value();
  std::vector<tir::Iter> iters;
  for (const SymInt& size : shape) iters.push_back(iter("i", size));
  std::set<int64_t> joints;
  tir::walk(value(tir::indices_of(iters)), [&](const tir::Expr& expr) {
    const auto* choice = expr.as<tir::Choose>();
    const auto* test = choice != nullptr ? choice->condition.as<tir::Less>() : nullptr;
    const SymInt joint = test != nullptr ? test->b - test->a + iters[inner].index() : 0;
    if (joint.is_constant() && joint.constant() > 0 && facts_.proves_at_most(joint, shape[inner])) {
      joints.insert(joint.constant());
    }
  });
  const auto is_aligned = [&](int64_t joint) { return joint % lanes() == 0; };
  if (std::ranges::all_of(joints, is_aligned) || std::ssize(joints) >= kMaxParts ||
      typical(shape[inner]) < (std::ssize(joints) + 1) * lanes() / 2) {
    return {};
  }
  Shape bounds{0};
  bounds.insert(bounds.end(), joints.begin(), joints.end());
  bounds.push_back(shape[inner]);
  return bounds;
}

int64_t Loops::contiguity(const tir::Expr& value, const std::vector<tir::Iter>& iters,
                          const tir::Iter& along) const {
  // Looks within one vector, where the digits of a reshape usually stand still.
  Facts facts = facts_;
  for (const tir::Iter& other : iters) facts.assume(other.name, 0, other.extent - 1);
  facts.assume(along.name, 0, 1);
  int64_t elements = 0;
  tir::walk(value, [&](const tir::Expr& expr) {
    const auto* load = expr.as<tir::Load>();
    if (load == nullptr) return;
    const Shape& shape = buffers_.at(load->buffer).shape;
    if (facts.simplify(linearize(load->indices, shape)).stride_of(along.name) == SymInt(1)) {
      elements += typical(product(shape));
    }
  });
  return elements;
}

Stmt store(const tir::Buffer& buffer, Indices at, tir::Expr value) {
  return tir::stmt(tir::Store{buffer.name, std::move(at), std::move(value)});
}

tir::Expr accumulate(Reducer reducer, const tir::Expr& total, const tir::Expr& term) {
  if (const auto* scope = term.as<tir::Let>()) {
    return tir::let(scope->bindings, accumulate(reducer, total, scope->body));
  }
  const auto* product = term.as<tir::Apply>();
  const bool fuses = reducer == Reducer::Sum && is_float(term.dtype()) &&
                     !is_narrow_float(term.dtype()) && product != nullptr &&
                     product->prim == tir::Prim::Mul;
  return fuses ? tir::call(tir::Prim::Fma, {product->args[0], product->args[1], total})
               : tir::combine(reducer, total, term);
}

void append(Body& body, const Body& more) { body.insert(body.end(), more.begin(), more.end()); }

std::optional<size_t> innermost(const Shape& shape) {
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1) return d;
  }
  return std::nullopt;
}

SymInt block_extent(const SymInt& extent, int64_t size, const SymInt& index) {
  if (mod(extent, size) == 0) return size;
  // Keeps in sight what divides both, so that no masked vector is emitted where none can occur.
  int64_t unit = size & -size;
  while (mod(extent, unit) != 0) unit /= 2;
  return unit * min(size / unit, floordiv(extent - size * index, unit));
}

}  // namespace meshloom
