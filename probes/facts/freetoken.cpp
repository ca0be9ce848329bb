// Which way the installed FreeToken goes where its releases differ. Nothing found here may be run, so its
// source is searched for the calls that make each difference.

#include "core/text.hpp"
#include "core/version.hpp"
#include "probes/facts/facts.hpp"
#include "probes/host/site_packages.hpp"

namespace fmoe {
namespace {

struct BorrowedKernels {
  std::string module;
  std::string packages;  // A glob over its modules and distributions.
  std::vector<std::string> other_users;
};

// Whether the function that looks for that module asks about ROCm first.
bool is_guarded_on_rocm(const Tree& tree, const fs::path& backend, const std::string& module) {
  return tree.summarise(
             ("the guard of " + module + " in").c_str(), backend, [&](const fs::path& real) -> Json {
               const std::string source = read_file(real);
               const size_t lookup = source.find("_importable(\"" + module + "\")");
               const size_t function = lookup == std::string::npos ? lookup : source.rfind("def ", lookup);
               return function != std::string::npos && source.find("is_rocm()", function) < lookup;
             }) == true;
}

}  // namespace

bool is_passed_over(const Installation& installation, const std::string& package) {
  static const std::vector<BorrowedKernels> borrowed = {{"sgl_kernel", "sgl*[-_]kernel", {"sglang"}},
                                                        {"flashinfer", "flashinfer*", {"sglang", "vllm"}}};
  const auto kernels = std::ranges::find_if(
      borrowed, [&](const BorrowedKernels& one) { return glob_match(one.packages, package); });
  if (kernels == borrowed.end()) return false;
  const Tree& tree = installation.package_tree;
  const std::optional<fs::path> folder = find_module(installation, "freetoken");
  const std::optional<fs::path> torch = find_module(installation, "torch", "version.py");
  return folder && torch && assigned_text(tree, *torch / "version.py", "hip") &&
         is_guarded_on_rocm(tree, *folder / "kernel/backend.py", kernels->module) &&
         std::ranges::none_of(kernels->other_users, [&](const std::string& engine) {
           return find_module(installation, engine).has_value();
         });
}

Json freetoken_facts(const Installation& installation, const Json& torch, const Json& triton) {
  const std::optional<fs::path> folder = find_module(installation, "freetoken");
  if (!folder) return nullptr;
  const Tree& tree = installation.package_tree;
  const auto has = [&](const char* file, const char* words) { return mentions(tree, *folder / file, words); };
  // From 0.2, on ROCm it passes over sgl_kernel, and under Triton 3.8 it aligns with a kernel that has no
  // histogram.
  const bool on_rocm = text_at(torch, "/vendor") != "nvidia";
  const Version version = Version::parse(text_at(triton, "/version")).value_or(Version());
  const bool avoids_fold = on_rocm && version.part(0) == 3 && version.part(1) == 8 &&
                           has("moe/fused.py", "moe_align_block_size_triton") &&
                           has("moe/fused.py", "(3, 8)");
  // It tries sgl_kernel before it reads the variable, and then never reaches Triton's histogram.
  const bool uses_sgl_kernel =
      find_module(installation, "sgl_kernel") && !(on_rocm && has("kernel/backend.py", "is_rocm()"));
  const bool reaches_histogram = !avoids_fold && !uses_sgl_kernel;
  Json facts = {{"avoids_histogram_fold", avoids_fold},
                {"aligns_with_triton", reaches_histogram},
                {"honours_align_switch",
                 reaches_histogram && has("kernel/triton/moe_align.py", "FREETOKEN_MOE_ALIGN_IMPL")}};
  // 0.2 asks whether host functions replay rightly, and refuses capture if neither they nor stream waits do.
  if (const char* executor = "moe/cpu_executor.py"; tree.exists(*folder / executor))
    facts["has_hip_handshake"] =
        has(executor, "host_func_capture_safe") || has(executor, "memops_use_shared_signal");
  return facts;
}

}  // namespace fmoe
