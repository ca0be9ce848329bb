#include "probes/rules/rules.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "core/random.hpp"
#include "core/version.hpp"

namespace fmoe {
namespace {

TEST(Version, ReadsEverySpellingFromTheField) {
  const std::vector<const char*> rising = {"0.1.dev2+g933876c38",
                                           "0.1.1+cu130.g30aa89115",
                                           "0.2.0-beta.13",
                                           "0.6.15.post1",
                                           "0.22.1rc2+rocm722",
                                           "2.9.0a0+git1c57644",
                                           "2.11.0+rocm7.13.0a20260506",
                                           "2.11.0.2+rocm10.0.0",
                                           "3.8.0+git4cff872c.rocm10.0.0",
                                           "6.4.0-123",
                                           "7.2.53211-158bd99533",
                                           "7.14.60850",
                                           "10.1.0a20260909",
                                           "V13.1.115",
                                           "550.90.07",
                                           "r580",
                                           "580.126.09"};
  for (size_t i = 1; i < rising.size(); ++i)
    EXPECT_TRUE(Version::parse(rising[i - 1]).value() < Version::parse(rising[i]).value()) << rising[i];
  for (const char* text : {"", "None", "-1", ".5", "99999999999999999999"})
    EXPECT_FALSE(Version::parse(text)) << text;
}

TEST(Version, OrdersAsItsNumbersDo) {
  Random random(0);
  for (int round = 0; round < 2000; ++round) {
    const auto draw = [&] { return std::array{random.below(12), random.below(12), random.below(3)}; };
    const auto spell = [&](const std::array<int, 3>& parts) {
      const std::string last = parts[2] == 0 && random.below(2) == 0 ? "" : fmt::format(".{:02}", parts[2]);
      return Version::parse(fmt::format("{}.{}{}{}", parts[0], parts[1], last,
                                        std::array{"", "+cu130", ".dev5", "-9"}.at(random.below(4))))
          .value();
    };
    const auto a = draw();
    const auto b = draw();
    EXPECT_TRUE((spell(a) <=> spell(b)) == (a <=> b));
  }
}

std::vector<Finding> findings_for(const char* facts) {
  return apply_rules(load_rules({}), Json::parse(facts)).findings;
}

TEST(Rules, EveryBuiltInPathNamesAFact) {
  for (const Json& rule : load_rules({})) {
    for (const auto& [path, nearest] : unknown_paths_of(rule))
      ADD_FAILURE() << rule["id"] << ": " << path << " is no fact; the nearest is " << nearest;
  }
}

TEST(Rules, APathIsCheckedWhereverItStands) {
  const Json rule =
      Json::parse(R"({"for_each": "/target", "probe": "/triton/folds", "refuted_by": "/behavior/cuda_works",
      "when": [{"fact": "nme", "is": "{/torch/verison}"}, {"fact": "name", "is": "{/packages/any/version}"}],
      "message": "{/name} {torch/version} {/packages/vllm/versio}", "workaround": "{/pci/gpus/0/lanes}",
      "worse": {"when": [{"fact": "/nvidia/libcuda/stubs", "is": true}], "message": "{/system/wls}"}})");
  std::map<std::string, std::string> unknown = unknown_paths_of(rule);
  EXPECT_EQ(unknown.erase("/triton/folds") + unknown.erase("/pci/gpus/0/lanes"), 2U);
  EXPECT_EQ(Json(unknown),
            Json::parse(R"({"/target": "/targets", "/behavior/cuda_works": "/behaviour/cuda_works",
      "nme": "name", "/torch/verison": "/torch/version", "/name": "name", "torch/version": "/torch/version",
      "/packages/vllm/versio": "/packages/vllm/version", "/nvidia/libcuda/stubs": "/nvidia/libcuda/stub",
      "/system/wls": "/system/wsl"})"));
}

TEST(Rules, BehaviourOutranksVersionsInBothDirections) {
  const Finding fixed =
      findings_for(R"({"triton": {"version": "3.8.0+git1", "target": "gfx942", "histogram_folds": false}})")
          .at(0);
  EXPECT_EQ(fixed.severity, Severity::note);
  EXPECT_NE(fixed.message.find("fixed here"), std::string::npos);
  const Finding seen =
      findings_for(R"({"triton": {"version": "3.10.0", "target": "gfx942", "histogram_folds": true}})").at(0);
  EXPECT_EQ(seen.severity, Severity::warning);
  EXPECT_NE(seen.message.find("seen outside the known versions"), std::string::npos);
  EXPECT_EQ(
      findings_for(
          R"({"nvidia": {"gpu_count": 1, "libcuda": {"stub": true}}, "behaviour": {"cuda_works": true}})")
          .at(0)
          .severity,
      Severity::note);
}

TEST(Rules, AClosedKfdExplainsItsRenderNodes) {
  std::vector<Finding> findings = findings_for(
      R"({"amd": {"compute_count": 1, "openable_count": 0, "kfd": {"exists": true, "openable": false, "gid": 992},
      "gpus": [{"visible": true, "for_compute": true, "render_node": {"openable": false}}]}})");
  std::ranges::reverse(findings);
  fold_consequences(load_rules({}), findings);
  ASSERT_EQ(findings.size(), 2U);
  EXPECT_NE(findings[0].fix.find("--group-add 992"), std::string::npos);
  EXPECT_EQ(findings[1].caused_by, "kfd-not-openable");
}

// The stand-in driver cannot change what sysfs says under load.
TEST(Rules, ALinkThatStaysSlowUnderLoadIsAWarning) {
  EXPECT_EQ(findings_for(R"({"behaviour": {"devices": [{"link": {"below_speed": true}}]}})").at(0).id,
            "pcie-link-slow");
  EXPECT_TRUE(findings_for(R"({"behaviour": {"devices": [{"link": {"below_speed": false}}]}})").empty());
}

TEST(Rules, ACheckOnCudaSaysThatItLeftAnAmdCardOut) {
  const auto with_cards = [](int count) {
    Json facts = Json::parse(R"({"request": {"command": "check"}, "behaviour": {"cuda_works": true}})");
    facts["amd"]["compute_count"] = count;
    return apply_rules(load_rules({}), facts).findings;
  };
  EXPECT_EQ(with_cards(1).at(0).id, "amd-gpu-not-checked");
  EXPECT_TRUE(with_cards(0).empty());
}

TEST(Rules, ConsequencesOfConsequencesHaveTheSameRoot) {
  std::vector<Finding> findings = {{"engine-path-unbuildable"},
                                   {"nvcc-compile-fails", Severity::warning},
                                   {"nvcc-parts-mismatch", Severity::warning}};
  fold_consequences(load_rules({}), findings);
  EXPECT_EQ(findings.at(0).id, "nvcc-parts-mismatch");
  EXPECT_EQ(findings.at(2).caused_by, "nvcc-parts-mismatch");
}

}  // namespace
}  // namespace fmoe
