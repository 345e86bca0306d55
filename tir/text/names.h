// The names that are in scope at a point of a kernel's text.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/lexer.h"
#include "tir/kernel.h"

namespace meshloom::tir {

class Names {
 public:
  // A buffer, an iterator, or a let of that type.
  using Meaning = std::variant<Buffer, Iter, DType>;

  // Forgets, when it ends, the names that were defined while it lasted.
  class Frame {
   public:
    explicit Frame(Names& names) : names_(names), size_(names.order_.size()) {}
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame();

   private:
    Names& names_;
    size_t size_;
  };

  // All of these throw a located Error on a name that is taken, or unknown.
  void define(const Token& name, Meaning meaning);
  const Buffer& buffer(const Token& name) const;           // of a Word
  std::optional<DType> let_type(const Token& name) const;  // of a Local; nothing for an iterator
  void check_index(const Token& name) const;               // a symbol, an iterator or an i64 let

 private:
  const Meaning& find(const Token& name) const;

  std::map<std::string_view, Meaning> meanings_;
  std::vector<std::string_view> order_;
};

}  // namespace meshloom::tir
