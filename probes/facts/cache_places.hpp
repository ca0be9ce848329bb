#pragma once

// Where the installed builders keep their kernels, by the entries of caches.json.

#include "core/names.hpp"
#include "probes/facts/source_sign.hpp"
#include "probes/host/libraries.hpp"

namespace fmoe {

// When a cache has to be writable. One that only receives downloads may be filled beforehand.
enum class Written { rarely, until_filled, always };
FMOE_NAMES(Written, "rarely", "until_filled", "always")

struct CacheKind {
  std::string builder;
  // The module that moves the builder's cache here. The builder's own place counts only while another engine
  // uses it.
  std::string engine;
  std::vector<SourceSign> needs;  // All of them.
  SourceSign unless;
  std::string unless_set;  // A variable.
  std::string only_for = "*";
  // The first that can be spelt out: "$VARIABLE/...", "~/..." or "@module/...".
  std::vector<std::string> folders;
  bool is_path_list = false;  // Its variable may name more folders after a colon, which are only read.
  std::string variable;       // The one that a fix names.
  Written written = Written::always;
  // Globs over what is written inside, with {release} and {gpu}. Those that end in "/" are folders.
  std::vector<std::string> written_inside;
  std::string release_of;  // The distribution whose every release has a folder of its own at the top.
  int depth = 0;           // How many folders down its products lie. 0 when the builder checks them itself.
  std::string lock;        // A glob over the files whose mere presence makes a build wait.
  SourceSign lock_unless;
  // A glob over the products that are loaded by name, whichever GPU they were built for.
  std::string loaded_blindly;
  SourceSign blind_unless;
};

// With `variable`, `lock` and `loaded_blindly` as they apply to this installation.
struct Cache : CacheKind {
  Place folder{};
  bool is_in_package = false;
};

std::vector<Cache> caches_in_use(const Installation& installation, const Json& targets);

}  // namespace fmoe
