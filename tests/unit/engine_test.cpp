// The Python worker and FreeToken's adapter, against a stand-in package on CPU tensors.

#include "engine_fixture.hpp"
#include "python/embedded_worker.hpp"
#include "scratch.hpp"

namespace fmoe {
namespace {

class Engine : public EngineFixture {
 protected:
  void TearDown() override { unsetenv("FREETOKEN_MOE_ALIGN_IMPL"); }

  void check(const char* behaviours, const std::string& op) {
    run(STAND_INS, {"freetoken"}, behaviours, op + "/freetoken.*");
  }
};

TEST_F(Engine, AHealthyOneIsSafeAndQuiet) {
  check("", "*");
  EXPECT_EQ(first_failure(), "");
  EXPECT_EQ(decision.judgement.verdict, Verdict::safe) << decision.judgement.reason;
  EXPECT_EQ(decision.choices.size(), 9U);
  EXPECT_TRUE(results.findings.empty());
}

TEST_F(Engine, OfTheCallsThatAreQueuedTogetherTheFirstFaultIsReported) {
  for (const auto& [behaviours, failure] :
       {std::pair("third-is-wrong,fourth-raises", "*: call 3: token *"),
        std::pair("third-is-wrong,fourth-finds-the-disk-full", "*: call 3: token *"),
        std::pair("third-changes-its-input", "*: call 3: the input logits does not hold*"),
        std::pair("fourth-raises", "*: call 4: ValueError: the fourth*")}) {
    run(STAND_INS, {"freetoken"}, behaviours, "router/freetoken.topk/eager/*");
    EXPECT_TRUE(glob_match(failure, first_failure())) << first_failure();
  }
}

TEST_F(Engine, AQueuedCallThatLacksMemoryIsMadeAgain) {
  run(STAND_INS, {"freetoken"}, "fourth-lacks-memory", "router/freetoken.topk/eager/*");
  ASSERT_FALSE(results.cases.empty());
  for (const CaseResult& result : results.cases) {
    EXPECT_FALSE(result.failed()) << result.detail;
    EXPECT_NE(result.detail, "the fourth");
  }
}

// Its hybrid layer has a lane of its own, which makes two.
class ForkedEngine : public EngineFixture {
 protected:
  void TearDown() override { unsetenv("STAND_IN_IMPORTS"); }

  size_t imports_of_check(const char* behaviours) {
    const Scratch scratch;
    const fs::path imports = scratch.add("imports");
    setenv("STAND_IN_IMPORTS", imports.c_str(), 1);
    target.may_share = true;
    run(STAND_INS, {"freetoken"}, behaviours, "moe_align/freetoken.*", "hybrid/freetoken.*");
    return read_file(imports).size();
  }

  std::set<Status> statuses_of(const std::string& impl) const {
    std::set<Status> statuses;
    for (const CaseResult& result : results.cases) {
      if (result.impl == impl) statuses.insert(result.status);
    }
    return statuses;
  }
};

TEST_F(ForkedEngine, IsImportedOnceAndAWorkersCrashIsItsOwn) {
  EXPECT_EQ(imports_of_check("abort"), 1U);
  EXPECT_TRUE(glob_match("moe_align/freetoken.dispatch/*died of signal 6*", first_failure()))
      << first_failure();
  EXPECT_EQ(statuses_of("freetoken.staged"), std::set{Status::pass});
  EXPECT_TRUE(std::ranges::any_of(results.footprint.files, [](const std::string& file) {
    return file.ends_with("freetoken/moe/fused.py");
  }));
}

TEST_F(ForkedEngine, IsStartedAsUsualIfAForkCannotInheritItsImport) {
  for (const char* behaviour : {"starts-a-thread", "breaks-in-a-fork"}) {
    EXPECT_GE(imports_of_check(behaviour), 3U) << behaviour;
    EXPECT_EQ(statuses_of("freetoken.dispatch"), std::set{Status::pass}) << behaviour;
    EXPECT_EQ(std::ranges::count(results.findings, "engine-unusable", &Finding::id), 0) << behaviour;
  }
}

TEST_F(Engine, AFoldWithNoSwitchIsUnsafe) {
  setenv("FREETOKEN_MOE_ALIGN_IMPL", "torch", 1);
  check("fold", "moe_align");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unsafe);
  EXPECT_EQ(decision.choices.at(0).impl, std::nullopt);
  EXPECT_EQ(results.findings.at(0).id, "engine-switch-ignored");
}

TEST_F(Engine, AFoldWithASwitchGetsTheWorkaround) {
  check("fold,switch", "moe_align");
  const Choice& choice = decision.choices.at(0);
  EXPECT_EQ(choice.verdict, Verdict::degraded);
  EXPECT_EQ(choice.variables, (Variables{{"FREETOKEN_MOE_ALIGN_IMPL", "torch"}}));
  EXPECT_FALSE(choice.plain_start_safe);
}

TEST_F(Engine, ForcingTheFoldedPathIsUnsafe) {
  setenv("FREETOKEN_MOE_ALIGN_IMPL", " Triton ", 1);
  check("fold,switch", "moe_align");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unsafe);
  EXPECT_TRUE(decision.choices.at(0).forced);
}

TEST_F(Engine, ItsOwnAllocationsHaveGuards) {
  check("overrun", "moe_align");
  EXPECT_TRUE(glob_match("*wrote past the end of the engine's*", first_failure())) << first_failure();
  check("underrun", "moe_align");
  EXPECT_TRUE(glob_match("*wrote before the start of the engine's*", first_failure())) << first_failure();
}

TEST_F(Engine, ItsOutputsMayBeStrided) {
  check("strided", "moe_align");
  EXPECT_EQ(first_failure(), "");
  EXPECT_EQ(decision.judgement.verdict, Verdict::safe) << decision.judgement.reason;
}

TEST_F(Engine, ItMayNotChangeItsInputsOrWeights) {
  check("changes-ids", "moe_align");
  EXPECT_TRUE(glob_match("*the input ids does not hold what*", first_failure())) << first_failure();
  check("changes-weights", "handshake");
  EXPECT_TRUE(glob_match("*stress=slow_gpu: the input down does not hold what*", first_failure()))
      << first_failure();
}

TEST_F(Engine, ItsOwnAllocationsArePoisoned) {
  check("skips-last-token", "experts_bf16");
  EXPECT_TRUE(glob_match("*y?3??0? is *nan*", first_failure())) << first_failure();
}

TEST_F(Engine, ACrashCostsOnlyItsImplementation) {
  check("abort", "moe_align");
  EXPECT_TRUE(glob_match("*dispatch*signal 6*", first_failure())) << first_failure();
  EXPECT_EQ(results.cases.back().impl, "freetoken.staged");
  EXPECT_EQ(results.cases.back().status, Status::pass);
}

TEST_F(Engine, ItsSynchronisationIsRecorded) {
  check("no-flags", "cpu_experts_bf16");
  EXPECT_EQ(decision.choices.at(0).reason, "freetoken.executor passed 4 cases (plain)");
  check("no-flags", "handshake");
  EXPECT_TRUE(glob_match("*synchronised by host callbacks*", decision.choices.at(0).reason));
}

TEST_F(Engine, AStaleAnswerPastSixteenSizesIsCaught) {
  check("sixteen-slots", "handshake");
  EXPECT_TRUE(glob_match("*call 2: batch size 17, layer 0*", first_failure())) << first_failure();
  EXPECT_EQ(decision.judgement.verdict, Verdict::unsafe) << "it is wrong without graphs too";
}

TEST_F(Engine, ItsWatchdogIsHeard) {
  check("watchdog", "cpu_experts_bf16");
  EXPECT_TRUE(glob_match("*the watchdog fired*", first_failure())) << first_failure();
}

TEST_F(Engine, ABrokenImportIsUnverified) {
  check("broken-import", "*");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unverified);
  ASSERT_EQ(results.findings.size(), 1U);
  EXPECT_TRUE(glob_match("*libcudart.so.13*", results.findings[0].message));
}

TEST_F(Engine, APathThatItLacksIsAGap) {
  check("", "experts_q4_0");
  EXPECT_TRUE(results.cases.empty());
  ASSERT_EQ(results.unrun.size(), 1U);
  EXPECT_TRUE(glob_match("*ggml's kernels*", results.unrun[0].why));
  EXPECT_FALSE(results.unrun[0].leaves_unverified);
  EXPECT_TRUE(results.footprint.files.contains(STAND_INS "/freetoken/moe/fused.py"));
  EXPECT_TRUE(results.footprint.variables.contains("STAND_IN"));
}

TEST(EngineWorker, FindsTheProgramsBesideItsInterpreter) {
  EXPECT_EQ(engine_worker_command("/env/bin/python").variables["PATH"],
            "/env/bin:" + variable("PATH").value_or(""));
}

TEST_F(Engine, AnUnknownSignatureIsUnverified) {
  check("new-signature", "router");
  EXPECT_EQ(decision.judgement.verdict, Verdict::unverified);
  EXPECT_EQ(results.findings.at(0).id, "engine-entry-unknown");
  EXPECT_TRUE(std::ranges::any_of(results.unrun, &Unrun::leaves_unverified));
}

}  // namespace
}  // namespace fmoe
