// The adapters for vLLM, SGLang, sgl_kernel, torch and TransformerEngine, against stand-ins on CPU tensors.
// A stand-in aborts on input that the real package's contract forbids.

#include "engine_fixture.hpp"

namespace fmoe {
namespace {

class OtherEngine : public EngineFixture {
 protected:
  void check(const std::string& engine, const char* behaviours, const std::string& op = "*") {
    run(STAND_INS "/engines", {engine, "torch"}, behaviours, op + "/" + engine + ".*");
  }

  void expect_safe(size_t operations) const {
    EXPECT_EQ(first_failure(), "");
    EXPECT_EQ(decision.judgement.verdict, Verdict::safe) << decision.judgement.reason;
    EXPECT_EQ(decision.choices.size(), operations);
    EXPECT_TRUE(results.findings.empty()) << results.findings[0].message;
  }

  void expect_nothing() const {
    EXPECT_TRUE(results.cases.empty());
    EXPECT_TRUE(results.findings.empty()) << results.findings[0].message;
  }

  // The first result whose id matches, as "status: detail".
  void expect_result(const std::string& id, const std::string& pattern) const {
    const auto found = std::ranges::find_if(
        results.cases, [&](const CaseResult& result) { return glob_match(id, result.id); });
    ASSERT_NE(found, results.cases.end()) << id;
    const std::string text = name_of(found->status) + ": " + found->detail;
    EXPECT_TRUE(glob_match(pattern, text)) << found->id << " " << text;
  }
};

TEST_F(OtherEngine, VllmIsJudgedByItsOwnDialect) {
  check("vllm", "");
  expect_safe(3);
  expect_result("moe_align/*ids=invalid", "pass*");
  expect_result("moe_align/*E=2048*", "skip: it is correct up to 992 experts");
}

TEST_F(OtherEngine, AnOldVllmGetsOnlyValidIdsAndOwesNoTail) {
  check("vllm", "old");
  expect_safe(3);
  expect_result("moe_align/*ids=invalid", "skip: this vLLM takes only valid ids");
}

TEST_F(OtherEngine, VllmOwesItsTailAndAnFp32Sum) {
  check("vllm", "zero-tail,bf16-sum");
  expect_result("moe_align/*", "fail: *is 0, expected the -1 that marks an unused block");
  expect_result("experts_bf16/*k=10*", "fail: *outside*");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unsafe);
}

TEST_F(OtherEngine, PoisonDoesNotPassForVllmsTail) {
  check("vllm", "unwritten-tail,keeps-id-E", "moe_align");
  expect_result("*ids=skewed", "fail: *expected the -1 that marks an unused block");
  expect_result("*ids=extra", "fail: *num_post_pad*");
}

TEST_F(OtherEngine, TooLittleRoomFailsBeforeItOverflows) {
  check("vllm", "small-capacity,new-signature");
  expect_result("moe_align/*ids=skewed", "fail: *has room for 2032 *some ids need 2048*");
  ASSERT_EQ(results.findings.size(), 1U);
  EXPECT_EQ(results.findings[0].id, "engine-entry-unknown");
}

TEST_F(OtherEngine, ABrokenImportIsOneFinding) {
  check("vllm", "broken-import", "router");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unverified);
  ASSERT_EQ(results.findings.size(), 1U);
  EXPECT_TRUE(glob_match("vllm is installed*a_missing_dependency*", results.findings[0].message));
}

TEST_F(OtherEngine, SglangIsJudgedByItsOwnDialect) {
  check("sglang", "");
  expect_safe(3);
  expect_result("moe_align/*ids=remote", "pass*");
  expect_result("router/sglang.sigmoid/*", "pass*");
}

TEST_F(OtherEngine, AnOldSglangsPrefillTileIsLaunched) {
  check("sglang", "old,tile-too-large,overrun");
  expect_result("experts_bf16/*T=4,*", "pass*");
  expect_result("experts_bf16/*T=6,*", "fail: *shared memory*");
  expect_result("moe_align/*", "fail: *wrote past the end*");
  EXPECT_TRUE(results.findings.empty());
}

TEST_F(OtherEngine, SglKernelIsCheckedAlone) {
  check("sgl_kernel", "");
  expect_safe(2);
  expect_result("moe_align/*E=2048*", "skip: it is correct up to 1022 experts");
}

TEST_F(OtherEngine, AKernelThatNeverRanIsBlamedAlone) {
  check("sgl_kernel", "launch-rejected,drops-remote");
  expect_result("router/sgl_kernel.softmax/*", "fail: *out of range");
  expect_result("router/sgl_kernel.sigmoid/*", "pass*");
  expect_result("moe_align/*ids=skewed", "pass*");
  expect_result("moe_align/*ids=remote", "fail: *num_post_pad*");
}

TEST_F(OtherEngine, AnSglKernelWithNoRemoteBinIsNotCalled) {
  check("sgl_kernel", "no-remote-bin", "moe_align");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unverified);
  EXPECT_EQ(results.findings.at(0).id, "engine-entry-unknown");
}

TEST_F(OtherEngine, TorchAloneIsChecked) {
  check("torch", "");
  expect_safe(2);
}

TEST_F(OtherEngine, ATorchWithoutTheOperatorIsLeftOut) {
  for (const char* behaviour : {"old", "declines"}) {
    check("torch", behaviour);
    expect_nothing();
  }
}

TEST_F(OtherEngine, ACpuOnlyTorchBesideAGpuIsLeftOut) {
  target.request.backend = "cuda";
  check("torch", "cpu-only");
  expect_nothing();
}

TEST_F(OtherEngine, ATorchThatCannotRunHereIsUnsafe) {
  check("torch", "no-kernel-image", "grouped_lora");
  expect_result("*", "fail: *no kernel image*");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unsafe);
}

TEST_F(OtherEngine, TransformerEngineMeetsTheLoraCases) {
  check("transformer_engine", "");
  expect_safe(1);
  expect_result("*/replay/*splits=host*", "pass*");
  expect_result("*/replay/*splits=device*", "skip: it reads the splits on the host");
}

TEST_F(OtherEngine, AnEmptyGroupsGradientMustBeZero) {
  check("transformer_engine", "empty-group-unwritten");
  expect_result("*rows=gaps*", "fail: *da*in an expert with 0 rows*");
}

TEST_F(OtherEngine, TransformerEngineWithoutTorchIsLeftOut) {
  run(STAND_INS "/engines", {"transformer_engine"}, "", "*/transformer_engine.*");
  expect_nothing();
}

}  // namespace
}  // namespace fmoe
