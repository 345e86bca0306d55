// Native code loaded at run time.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace meshloom::runtime {

class SharedLibrary {
 public:
  // Opens a path, or a name on the loader's search path, for the rest of the process: vendors'
  // libraries do not expect to be unloaded. On failure, `problem` gets the loader's message.
  static std::optional<SharedLibrary> open(const std::string& name, std::string& problem);
  // Loads a shared object from memory, until the last copy of the result is gone.
  static SharedLibrary from_image(std::string_view image);

  // The folder of the library or program that holds the runtime.
  static std::string own_folder();

  // Throws an Error if there is no such symbol.
  template <typename Pointer>
  void bind(Pointer& pointer, const std::string& symbol) const {
    pointer = reinterpret_cast<Pointer>(find(symbol));
  }

 private:
  SharedLibrary(std::string name, std::shared_ptr<void> handle);
  void* find(const std::string& symbol) const;

  std::string name_;
  std::shared_ptr<void> handle_;
};

}  // namespace meshloom::runtime
