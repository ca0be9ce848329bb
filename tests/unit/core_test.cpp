#include <sys/stat.h>

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/random.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"
#include "runtime/code_cache.hpp"
#include "scratch.hpp"

namespace fmoe {
namespace {

TEST(Text, StarCrossesSlashes) {
  EXPECT_TRUE(glob_match("moe_align/*B=16*", "moe_align/tuned/replay/E=128,B=16,ids=skewed"));
  EXPECT_FALSE(glob_match("moe_align/tuned", "moe_align/tuned/replay/E=1"));
}

TEST(Text, AnEscapedIdMatchesOnlyItself) {
  EXPECT_TRUE(glob_match(glob_escape("plugin.a[1]*"), "plugin.a[1]*"));
  EXPECT_FALSE(glob_match(glob_escape("plugin.a[1]*"), "plugin.a1x"));
}

TEST(Text, ShellQuotingIsMinimalAndSafe) {
  EXPECT_EQ(shell_quote("a/b=1,c"), "a/b=1,c");
  EXPECT_EQ(shell_quote("it's $HOME"), "'it'\\''s $HOME'");
  EXPECT_EQ(shell_quote(""), "''");
}

TEST(Sorting, EqualKeysKeepTheirOrderInBothDirections) {
  using Item = std::pair<int, char>;
  std::vector<Item> items = {{2, 'a'}, {1, 'b'}, {3, 'c'}, {1, 'd'}, {2, 'e'}};
  sort_rising(items, &Item::first);
  EXPECT_EQ(items, (std::vector<Item>{{1, 'b'}, {1, 'd'}, {2, 'a'}, {2, 'e'}, {3, 'c'}}));
  sort_falling(items, [](const Item& item) { return item.first; });
  EXPECT_EQ(items, (std::vector<Item>{{3, 'c'}, {2, 'a'}, {2, 'e'}, {1, 'b'}, {1, 'd'}}));
}

// Case inputs must not change between hosts or releases.
TEST(Random, MatchesThePublishedVectors) {
  EXPECT_EQ(Random(0).next(), 0xE220A8397B1DCDAFULL);
  EXPECT_EQ(derive_seed(0, ""), 0xEF46DB3751D8E999ULL);
}

TEST(Files, ReplacingKeepsTheLinkAndTheMode) {
  const Scratch scratch;
  const fs::path target = scratch.add("target", "old");
  chmod(target.c_str(), 0640);
  fs::create_symlink("target", scratch.root / "link");
  write_file(scratch.root / "link", "new");
  EXPECT_TRUE(fs::is_symlink(scratch.root / "link"));
  EXPECT_EQ(read_file(target), "new");
  EXPECT_EQ(fs::status(target).permissions(), static_cast<fs::perms>(0640));
  EXPECT_EQ(list_directory(scratch.root).size(), 2U);
}

TEST(Files, AFifoIsRefusedWithoutBlocking) {
  const Scratch scratch;
  mkfifo((scratch.root / "fifo").c_str(), 0600);
  EXPECT_THROW(read_file(scratch.root / "fifo"), UsageError);
}

TEST(Parallel, RethrowsAfterAllHaveStopped) {
  const auto body = [](size_t i) {
    if (i == 7) throw std::runtime_error("seven");
  };
  EXPECT_THROW(parallel_for(100, 4, body), std::runtime_error);
}

TEST(CodeCache, RebuildsOnlyWhatIsMissingOrDamaged) {
  const Scratch scratch;
  int builds = 0;
  const auto code = [&](const std::string& key) {
    return cached_code(scratch.root, key, [&] {
      ++builds;
      return "code for " + key;
    });
  };
  EXPECT_EQ(code("a"), "code for a");
  EXPECT_EQ(code("a"), "code for a");
  EXPECT_EQ(builds, 1);
  const fs::path entry = list_directory(scratch.root).at(0);
  const std::string whole = read_file(entry);
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() - 1), whole + "x"}) {
    write_file(entry, damaged);
    EXPECT_EQ(code("a"), "code for a");
  }
  EXPECT_EQ(builds, 4);
  EXPECT_EQ(code("b"), "code for b");
}

}  // namespace
}  // namespace fmoe
