#pragma once

// Follows the dynamic loader through the libraries that one Python process would load.

#include "probes/binary/elf.hpp"
#include "probes/host/libraries.hpp"
#include "probes/host/loader.hpp"

namespace fmoe {

// With $ORIGIN replaced.
std::vector<LoaderFolder> run_path_of(const fs::path& library, const std::vector<std::string>& entries);

class ProcessImage {
 public:
  explicit ProcessImage(const Installation& installation);

  // Loads a package's libraries, and gives the first fault of each kind: `cut_short`, `lacks_version`,
  // `lacks_library`, `lacks_gpu_library` and `hidden_library`. What an earlier call loaded stays loaded, so
  // torch's must come first.
  Json load(const std::vector<fs::path>& libraries, bool is_torch);

 private:
  struct Loaded {
    Place file;
    std::string source;  // Empty when it was found through a run path.
    fs::path entry;      // What `source` names, to have it found.
    std::set<std::string> versions;
    fs::path hides;  // The copy in the run path of the first to ask, if that is another.
  };

  std::optional<Loaded> find(const fs::path& asker, const ElfFile& elf, const std::string& soname) const;
  std::optional<fs::path> in_run_path(const fs::path& asker, const ElfFile& elf,
                                      const std::string& soname) const;
  bool may_be_preloaded(const std::string& soname) const;
  bool is_owed_by_the_system(const std::string& soname, bool is_linked_by_package,
                             const std::vector<LoaderFolder>& inherited_run_path) const;
  Json version_fault(const fs::path& asker, const std::string& soname, const std::string& version) const;
  void add_lacking_version(const fs::path& asker, const std::string& soname,
                           const std::set<std::string>& needed, Json& faults);
  void add_hidden(const fs::path& asker, const Loaded& used, Json& faults) const;

  const Installation& m_installation;
  std::optional<fs::path> m_interpreters_folder;
  std::vector<Place> m_vendors_folders;
  std::set<fs::path> m_blamed_entries;
  bool m_torch_preloads_wheels = false;
  std::map<std::string, Loaded> m_loaded;  // By soname, which a process loads once.
};

}  // namespace fmoe
