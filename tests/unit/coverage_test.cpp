// Coverage and reach, on the standard level's real plan with staged results.

#include "doctor/coverage.hpp"

#include "reports/gate.hpp"
#include "staged_check.hpp"

namespace fmoe {
namespace {

class Earned : public WithRecords {
 protected:
  // Every case of ours and of `engine` passes, but for those that match `pattern`.
  static StagedCheck with(const std::string& engine, const std::string& pattern = "",
                          Status status = Status::fail) {
    StagedCheck check;
    std::vector<Implementation> paths = builtin_implementations();
    std::erase_if(paths,
                  [&](const Implementation& path) { return !path.engine.empty() && path.engine != engine; });
    for (const Job& job : plan_jobs(paths, {}, false)) {
      const std::string id = job.test->id(job.implementation.name, job.mode);
      const bool matches = glob_match(pattern, id);
      if (matches || !job.test->models.empty() || job.test->level == Level::quick)
        check.cases.push_back(
            {id, "cuda:0", job.test->op, job.implementation.name, job.mode, matches ? status : Status::pass});
    }
    return check;
  }

  static Report checked(const StagedCheck& check) { return check.run().value_or(Report{}); }
  static std::string verdict_for(const char* model) {
    return name_of(status({}, find_model(model)).report.verdict);
  }
};

TEST_F(Earned, AnEngineCoversOnlyWhatItsOwnPassesDo) {
  const Coverage coverage = checked(with("vllm")).devices.at(0).coverage;
  EXPECT_TRUE(contains(coverage.models, "qwen3-30b-a3b") && contains(coverage.models, "glm-4.5"));
  EXPECT_TRUE(contains(coverage.engines.at(kOwnKernels).models, "deepseek-v3"));
  EXPECT_EQ(coverage.gaps.at("deepseek-v3"), "vllm: no experts_fp8_block case at its shape passed");
  EXPECT_EQ(coverage.gaps.at("gemma-4-26b-a4b"), "vllm: no router case at its shape passed");
  EXPECT_EQ(verdict_for("gpt-oss-20b"), "unverified");
  EXPECT_EQ(verdict_for("mixtral-8x7b"), "safe");
  Model namesake = find_model("mixtral-8x7b");
  namesake.beyond_our_kernels = "its experts are stored otherwise";
  EXPECT_EQ(status({}, namesake).report.verdict, Verdict::unverified);
}

TEST_F(Earned, APathThatIsAbsentOrSkippedLeavesAGap) {
  StagedCheck check = with("freetoken", "experts_bf16/freetoken.decode/replay/*H=2048*", Status::skip);
  std::erase_if(check.cases, [](const CaseResult& result) { return result.impl == "freetoken.gguf"; });
  checked(check);
  EXPECT_EQ(verdict_for("gemma-4-26b-a4b"), "safe");
  EXPECT_EQ(verdict_for("gemma-4-26b-a4b-q4_0"), "unverified");
  EXPECT_EQ(verdict_for("qwen3-30b-a3b"), "unverified");
}

TEST_F(Earned, ALibraryLimitsCoverageOnlyByFailing) {
  checked(with("torch"));
  EXPECT_EQ(verdict_for("gpt-oss-20b"), "safe");
  EXPECT_FALSE(contains(checked(with("torch", "experts_bf16/torch.*H=2048*")).devices.at(0).coverage.models,
                        "mixtral-8x7b"));
}

TEST_F(Earned, AFaultThatNoPresetReachesOnlyDegrades) {
  StagedCheck check = with("vllm", "router/vllm.grouped/*groups=2of32*");
  EXPECT_EQ(checked(check).verdict, Verdict::degraded);
  EXPECT_EQ(status().report.verdict, Verdict::degraded);
  EXPECT_EQ(verdict_for("glm-4.5"), "degraded");
  EXPECT_EQ(verdict_for("gpt-oss-20b"), "unverified");

  Model own = find_model("glm-4.5");
  own.name = "with-32-groups";
  own.router.groups = 32;
  own.router.top_groups = 2;
  check.evidence.model = own;
  EXPECT_EQ(checked(check).verdict, Verdict::unsafe);
  check.evidence.model.reset();
  checked(check);
  EXPECT_EQ(status({}, own).report.verdict, Verdict::unsafe);
}

TEST_F(Earned, AFaultIsUnsafeForTheModelsThatMayReachIt) {
  // At a size that no model has.
  const Report report = checked(with("vllm", "router/vllm.softmax/*E=128,T=9,*"));
  EXPECT_EQ(report.verdict, Verdict::unsafe);
  EXPECT_FALSE(contains(report.devices.at(0).coverage.models, "mixtral-8x7b"));
  EXPECT_EQ(verdict_for("mixtral-8x7b"), "unsafe");
  EXPECT_EQ(verdict_for("glm-4.5"), "degraded");
}

TEST_F(Earned, AWholeFormatThatFailsSparesTheOthers) {
  EXPECT_EQ(checked(with("freetoken", "experts_nvfp4/freetoken.*")).verdict, Verdict::unsafe);
  EXPECT_EQ(verdict_for("glm-4.5-nvfp4"), "unsafe");
  EXPECT_EQ(verdict_for("glm-4.5"), "degraded");
}

TEST_F(Earned, NoModelIsSparedWithoutEvidence) {
  const StagedCheck fault = with("vllm", "router/vllm.grouped/*groups=2of32*");
  std::array checks = {fault, fault, fault, with("vllm", "moe_align/vllm.*/eager/*T=16,*")};
  checks[0].evidence.stopped_at_failures = true;
  std::erase_if(checks[1].cases, std::not_fn(&CaseResult::failed));
  for (CaseResult& result : checks[2].cases) result.intermittent = result.failed();
  for (StagedCheck& check : checks) {
    check.visible = {"GPU-" + std::to_string(&check - checks.data())};
    EXPECT_EQ(checked(check).verdict, Verdict::unsafe) << check.visible[0];
  }
}

TEST_F(Earned, TheGateMissesOnlyAModelThatTheBaselineEarned) {
  const Report report = checked(with("vllm"));
  Report early = report;
  early.devices[0].coverage = {.models = report.devices[0].coverage.engines.at(kOwnKernels).models};
  drop_unearned_models(early);
  EXPECT_TRUE(apply_gate({.baseline = early}, report).value_or(GateResult{}).passed());
  Report poorer = report;
  std::erase(poorer.devices[0].coverage.models, "mixtral-8x7b");
  EXPECT_EQ(apply_gate({.baseline = early}, poorer).value_or(GateResult{}).changes.at(0).message,
            "no longer covered: mixtral-8x7b");
}

}  // namespace
}  // namespace fmoe
