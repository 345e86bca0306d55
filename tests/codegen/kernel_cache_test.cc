#include "codegen/kernel_cache.h"

#include <filesystem>

#include "compiler_fixture.h"

namespace meshloom {
namespace {

namespace fs = std::filesystem;
using runtime::ScopedVariable;

class KernelCache : public CompilerFixture {
 protected:
  // Whether the value had to be built.
  static bool misses(const std::string& key) {
    const std::string value = std::string("\0code\n", 6) + key;
    bool built = false;
    EXPECT_EQ(cached(key,
                     [&] {
                       built = true;
                       return std::string(value);
                     }),
              value);
    return built;
  }

  fs::path only_entry() const { return fs::directory_iterator(cache)->path(); }
};

TEST_F(KernelCache, BuildsEachKeyOnce) {
  EXPECT_TRUE(misses("a"));
  EXPECT_TRUE(misses("b"));
  EXPECT_FALSE(misses("a"));
  EXPECT_EQ(std::distance(fs::directory_iterator(cache), {}), 2);
}

TEST_F(KernelCache, IsPrivateToTheUser) {
  misses("a");
  EXPECT_EQ(fs::status(cache).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(only_entry()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(only_entry(), fs::perms::others_write, fs::perm_options::add);
  EXPECT_TRUE(misses("a"));
}

TEST_F(KernelCache, ReplacesAnEntryThatIsCutOrChanged) {
  misses("key");
  const std::string entry = read_file(only_entry()).value_or("");
  for (size_t i = 0; i < entry.size(); ++i) {
    std::string changed = entry;
    changed[i] ^= 1;
    for (const std::string& damaged : {changed, entry.substr(0, i)}) {
      ASSERT_TRUE(write_file(only_entry(), damaged));
      ASSERT_TRUE(misses("key")) << "at byte " << i;
    }
  }
  EXPECT_FALSE(misses("key"));
}

TEST_F(KernelCache, AnUnusableFolderOnlyCostsTime) {
  ASSERT_TRUE(write_file(folder.file("caches"), "a file, where a folder should be"));
  EXPECT_TRUE(misses("a"));
  EXPECT_TRUE(misses("a"));
}

TEST_F(KernelCache, FallsBackToXdgAndThenToHome) {
  const ScopedVariable unset("MESHLOOM_CACHE_DIR", std::nullopt);
  const ScopedVariable home("HOME", folder.path());
  const ScopedVariable xdg("XDG_CACHE_HOME", folder.file("xdg"));
  misses("a");
  EXPECT_TRUE(fs::exists(folder.file("xdg/meshloom")));
  const ScopedVariable relative("XDG_CACHE_HOME", "relative");
  misses("a");
  EXPECT_TRUE(fs::exists(folder.file(".cache/meshloom")));
}

}  // namespace
}  // namespace meshloom
