#pragma once

#include <functional>
#include <map>
#include <set>

#include "probes/binary/bytes.hpp"

namespace fmoe {

struct ElfFile {
  std::vector<std::string> needed;
  std::vector<std::string> run_path;
  bool run_path_comes_first = false;  // DT_RPATH outranks LD_LIBRARY_PATH, and DT_RUNPATH does not.
  int x86_level = 0;                  // Of x86-64-v2 to v4, where the build declares one.
  std::map<std::string, Extent> sections;
};

// Throws Unreadable.
ElfFile read_elf(const FileBytes& file);

// Whether it ends before the last byte that the loader maps. Throws Unreadable.
bool ends_inside_a_segment(const FileBytes& file);

// Such as GLIBC_2.29.
struct SymbolVersions {
  std::set<std::string> defined;
  std::map<std::string, std::set<std::string>> needed;  // By the library that must define them.
};

// Throws Unreadable.
SymbolVersions read_symbol_versions(const FileBytes& file);

// Each dynamic symbol that it defines, or cannot load without. Throws Unreadable.
void visit_symbols(const FileBytes& file,
                   const std::function<void(std::string_view name, bool is_defined)>& visit);

}  // namespace fmoe
