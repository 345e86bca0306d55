#include "relax_like/stablehlo/replica_groups.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/literal.h"
#include "relax_like/rank_groups.h"
#include "relax_like/stablehlo/grid.h"
#include "relax_like/stablehlo/values.h"

namespace meshloom::stablehlo {
namespace {

// With 2 replicas by 3 partitions:
enum class Strategy : uint8_t {
  CrossReplica,              // [0, 1] is [0, 3], [1, 4] and [2, 5]
  CrossPartition,            // [2, 0, 1] is [2, 0, 1] and [5, 3, 4]
  CrossReplicaAndPartition,  // [0, 1] is [0, 3, 1, 4, 2, 5]
  FlattenedIds,
};

Strategy strategy_of(const Conversion& c, bool has_global_ids) {
  const bool are_global = has_flag(c.op, "use_global_device_ids");
  if (are_global && !has_global_ids) fail("it does not take use_global_device_ids");
  if (read_channel(c.lexer, c.op).handle <= 0) {
    if (are_global) fail("use_global_device_ids needs a channel above 0");
    return Strategy::CrossReplica;
  }
  return are_global       ? Strategy::FlattenedIds
         : has_global_ids ? Strategy::CrossReplicaAndPartition
                          : Strategy::CrossPartition;
}

// `dense<[[0, 1], [2, -1]]> : tensor<2x2xi64>`
std::vector<Extents> read_table(Lexer& lexer, const Token& start, std::string_view name) {
  if (start.text != "dense") fail("expected {} to be a dense table, found {}", name, start);
  const std::vector<Type> types = lexer.read_at(lexer.after(start), [&] {
    lexer.skip_group();
    lexer.expect(":");
    return parse_leaves(lexer);
  });
  if (types.size() != 1 || types[0].rank() != 2 || types[0].dtype != DType::I64 ||
      has_unknown_size(types[0])) {
    fail("expected {} to be a matrix of i64, found ({})", name, join(types));
  }
  const Tensor table = lexer.read_at(start, [&] { return parse_dense(lexer, types[0]); });
  const Extents shape = evaluate(types[0].shape, {});
  if (table.size() < element_count(shape) && element_count(shape) > 2) {
    fail("{} name one device throughout", name);
  }
  std::vector<Extents> rows;
  for (int64_t i = 0; i < element_count(shape); ++i) {
    if (i % shape[1] == 0) rows.emplace_back();
    rows.back().push_back(table.at(i % table.size()).to_int());
  }
  return rows;
}

// What the numbers in a table stand for.
class Numbering {
 public:
  Numbering(const Manual& manual, Strategy strategy) : manual_(manual), strategy_(strategy) {
    if (names_mesh_devices()) {
      all_ = device_ids_of(*manual.mesh);
      std::ranges::sort(all_);
      return;
    }
    all_.resize(names_replicas()                       ? manual.replicas
                : strategy == Strategy::CrossPartition ? manual.partitions()
                                                       : manual.mesh->devices());
    std::iota(all_.begin(), all_.end(), 0);
  }

  const Extents& all() const { return all_; }

  const char* noun() const {
    return names_replicas()                                              ? "replica"
           : strategy_ == Strategy::FlattenedIds || names_mesh_devices() ? "device"
                                                                         : "partition";
  }

  void check(const Extents& row) const {
    for (const int64_t id : row) {
      if (std::ranges::binary_search(all_, id)) continue;
      if (names_mesh_devices())
        fail("[{}] are not all devices of @{}", join(row), manual_.mesh->name);
      if (id < 0) fail("there is no {} {}", noun(), id);
      fail("it names {} {}, but the program has only {}; {}", noun(), id, all_.size(), remedy());
    }
  }

  std::vector<Extents> ranks_of(const std::vector<Extents>& rows) const {
    std::vector<Extents> lists;
    for (const Extents& row : rows) expand(row, lists);
    if (manual_.origin != Manual::Origin::Shardy) return lists;
    // The partitions are the devices of the mesh, in the order of their ids.
    Extents ids = device_ids_of(*manual_.mesh);
    std::ranges::sort(ids);
    for (Extents& list : lists) {
      for (int64_t& member : list) member = names_replicas() ? ids[member] : member;
      list = *meshloom::ranks_of(*manual_.mesh, list);
    }
    return lists;
  }

 private:
  bool names_replicas() const {
    return strategy_ == Strategy::CrossReplica || strategy_ == Strategy::CrossReplicaAndPartition;
  }

  bool names_mesh_devices() const {
    return manual_.origin == Manual::Origin::Shardy && !names_replicas();
  }

  const char* remedy() const {
    switch (manual_.origin) {
      case Manual::Origin::Shardy: return "the devices of a mesh are partitions of one replica";
      case Manual::Origin::RunParallel: return "list more programs in interpreter.run_parallel";
      case Manual::Origin::ModuleAttributes: break;
    }
    return names_replicas() ? "set the module's attribute mhlo.num_replicas"
           : strategy_ == Strategy::CrossPartition
               ? "set the module's attribute mhlo.num_partitions"
               : "set the module's attribute mhlo.num_partitions or mhlo.num_replicas";
  }

  void expand(const Extents& row, std::vector<Extents>& lists) const {
    const int64_t partitions = manual_.partitions();
    if (strategy_ == Strategy::FlattenedIds) return lists.push_back(row);
    for (int64_t i = 0; i < (names_replicas() ? partitions : manual_.replicas); ++i) {
      if (i == 0 || strategy_ != Strategy::CrossReplicaAndPartition) lists.emplace_back();
      for (const int64_t id : row) {
        lists.back().push_back(names_replicas() ? id * partitions + i : i * partitions + id);
      }
    }
  }

  const Manual& manual_;
  Strategy strategy_;
  Extents all_;  // in order
};

}  // namespace

// Early versions of MHLO wrote a dictionary: `{handle = 1 : i64, type = 1 : i64}`.
Channel read_channel(Lexer& lexer, const Operation& op) {
  const Token* start = find_token(op.attributes, "channel_handle");
  if (start == nullptr) return {};
  return lexer.read_at(*start, [&] {
    const bool is_structure = lexer.accept("#");
    if (is_structure) lexer.expect(Token::Kind::Word, "a channel handle");
    Channel channel;
    lexer.list(is_structure ? "<" : "{", is_structure ? ">" : "}", [&] {
      if (!lexer.at("handle") && !lexer.at("type")) lexer.expected("'handle' or 'type'");
      int64_t& field = lexer.next().text == "handle" ? channel.handle : channel.type;
      lexer.expect("=");
      field = parse_integer(lexer);
      if (lexer.accept(":")) lexer.expect(Token::Kind::Word, "an integer type");
    });
    return channel;
  });
}

bool has_flag(const Operation& op, std::string_view name) {
  const Token* value = find_token(op.attributes, name);
  return value != nullptr && value->text != "false";
}

std::vector<Extents> read_groups(const Conversion& c, const GroupRules& rules) {
  const Strategy strategy = strategy_of(c, rules.has_global_ids);
  const Numbering numbering(manual_of(c), strategy);
  const Token* start = find_token(c.op.attributes, "replica_groups");
  if (start == nullptr) fail("expected the attribute replica_groups, found none");
  std::vector<Extents> rows = start->text == "#" ? c.scope.context().shardy.groups(*start)
                                                 : read_table(c.lexer, *start, "replica_groups");
  if (rows.empty()) {
    if (!rules.may_be_empty) fail("replica_groups may not be empty");
    if (strategy == Strategy::FlattenedIds) fail("use_global_device_ids needs replica_groups");
    rows = {numbering.all()};
  }
  std::set<int64_t> seen;
  for (Extents& row : rows) {
    std::erase(row, -1);  // these pad short rows
    if (row.empty()) fail("one of the replica_groups is empty");
    numbering.check(row);
    for (const int64_t id : row) {
      if (!seen.insert(id).second) fail("replica_groups name {} {} twice", numbering.noun(), id);
    }
    if (!rules.may_differ && row.size() != rows[0].size()) {
      fail("the replica_groups [{}] and [{}] differ in size", join(rows[0]), join(row));
    }
  }
  for (const int64_t id : numbering.all()) {
    if (rules.may_leave_out || seen.contains(id)) continue;
    fail("replica_groups leave out {} {}", numbering.noun(), id);
  }
  return numbering.ranks_of(rows);
}

std::vector<Extents> read_pairs(const Conversion& c) {
  const Numbering numbering(manual_of(c), strategy_of(c, false));
  const Token* start = find_token(c.op.attributes, "source_target_pairs");
  if (start == nullptr) fail("expected the attribute source_target_pairs, found none");
  const std::vector<Extents> rows = read_table(c.lexer, *start, "source_target_pairs");
  std::set<int64_t> sources;
  std::set<int64_t> targets;
  for (const Extents& row : rows) {
    if (row.size() != 2 || !sources.insert(row[0]).second || !targets.insert(row[1]).second) {
      fail("expected pairs of devices in which no source and no target repeats");
    }
    numbering.check(row);
  }
  return numbering.ranks_of(rows);
}

bool has_pairs(Lexer& lexer, const Operation& op) {
  const Token* start = find_token(op.attributes, "source_target_pairs");
  return start != nullptr && !read_table(lexer, *start, "source_target_pairs").empty();
}

}  // namespace meshloom::stablehlo
