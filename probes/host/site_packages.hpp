#pragma once

// What is installed for Python, from files alone.

#include "probes/host/installation.hpp"

namespace fmoe {

struct Distribution {
  std::string version;
  fs::path metadata;  // The file with its requirements.
};

using NamedDistribution = std::pair<std::string, Distribution>;

// As PEP 503 has it: "Flash_Infer.Python" is flash-infer-python.
std::string normalised_name(const std::string& name);
bool bears_on_moe(const std::string& package);

// Every copy of every one, in the path's order. A version is empty where the folder's name does not give it.
std::vector<NamedDistribution> all_distributions(const Installation& installation);

// Those that bear on MoE work, by PEP 503 name. The first on the path wins.
std::map<std::string, Distribution> installed_packages(const Installation& installation);

// The folder that `import a.b` would use, given "a/b", editable installs included. `marker` must be in it:
// another distribution may hold a part of the same namespace.
std::optional<fs::path> find_module(const Installation& installation, const fs::path& name,
                                    const fs::path& marker = "__init__.py");

// With the folders that their .pth files add.
std::vector<std::string> with_path_files(const Tree& tree, const std::vector<std::string>& sites);

// The path of the environment that the variables make active, for a host whose interpreter cannot be asked.
std::vector<std::string> likely_python_path(const Installation& installation);

// The text in a line such as `cuda: Optional[str] = '13.0'`. Nothing for None.
std::optional<std::string> assigned_text(const Tree& tree, const fs::path& file, const std::string& name);

}  // namespace fmoe
