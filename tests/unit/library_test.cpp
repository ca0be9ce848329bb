#include <gtest/gtest.h>

#include "core/hash.hpp"
#include "core/parallel.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "doctor/setup.hpp"
#include "kernels/formats.hpp"
#include "library/fmoe.h"
#include "runtime/code_cache.hpp"
#include "scratch.hpp"
#include "selection/saved.hpp"
#include "suites/ops/layer_case.hpp"

namespace fmoe::library_test {
namespace {

// The interface is a promise: a field may be added at the end, and none may move.
static_assert(offsetof(fmoe_load_options, python) == 16 && offsetof(fmoe_align_args, num_post_pad) == 48);
static_assert(offsetof(fmoe_router_args, logits) == 48 && offsetof(fmoe_router_args, ids) == 104);
static_assert(offsetof(fmoe_experts_args, x) == 56 && offsetof(fmoe_experts_args, y) == 128);

void fail(DeviceRecord& known, const std::string& key) {
  for (Outcome& outcome : known.outcomes) {
    if (outcome.implementation.key() == key) outcome.failures.push_back({.status = Status::fail});
  }
}

class Library : public testing::Test {
 protected:
  void SetUp() override { setenv("FMOE_STATE_DIR", m_state.root.c_str(), 1); }
  void TearDown() override {
    fmoe_detach(device);
    fmoe_unload(record);
    for (const char* name : {"FMOE_STATE_DIR", "FMOE_ROUTER_IMPL", "FMOE_EXPERTS_BF16_IMPL"}) unsetenv(name);
  }

  // Saves a record in which everything passed, as `change` leaves it. Returns the first failure.
  fmoe_status attach(const std::function<void(Record&, DeviceRecord&)>& change = [](Record&, DeviceRecord&) {
  }) {
    const RecordStore store(m_state.root, host_name());
    fs::create_directories(store.directory());
    store.update("cpu", "", [&](Record& saved) {
      saved = {.fingerprint = current_fingerprint(probe_host({})),
               .python = PythonEnvironment{},
               .views = {{view_key(device_masks()), {{"cpu"}}}},
               .implementations = builtin_implementations()};
      const auto cpu = open_device({.backend = "cpu"});
      DeviceRecord& known = saved.devices["cpu"] = {.device = {.arch = cpu->info().arch}, .complete = true};
      for (const Program& program : kernel_programs())
        known.device.code[program.name]["hash"] = cpu->load(program, 0)->origin().hash;
      for (const Implementation& own : saved.implementations) {
        if (own.role == Role::own)
          known.outcomes.push_back({.implementation = own, .passed = 2, .replayed = 1});
      }
      change(saved, known);
    });
    store.save_last_run({"cpu", "none"});
    fmoe_detach(std::exchange(device, nullptr));
    fmoe_unload(record);
    const fmoe_status loaded = fmoe_load(nullptr, &record);
    return loaded != FMOE_OK ? loaded : fmoe_attach(record, 0, &device);
  }

  template <typename Args>
  void run(const Args& args, fmoe_status (*measure)(fmoe_device*, const Args*, size_t*),
           fmoe_status (*launch)(fmoe_device*, const Args*, void*, size_t, void*)) {
    size_t bytes = 0;
    ASSERT_EQ(measure(device, &args, &bytes), FMOE_OK) << fmoe_last_error();
    // Misaligned, dirty, and with no byte to spare.
    std::vector<uint8_t> workspace(bytes + 1, 0xFF);
    if (bytes > 0) {
      EXPECT_EQ(launch(device, &args, &workspace[1], bytes - 1, nullptr), FMOE_INVALID_ARGUMENT);
    }
    ASSERT_EQ(launch(device, &args, workspace.data() + 1, bytes, nullptr), FMOE_OK) << fmoe_last_error();
  }

  void run_align(const Json& s, const Addresses& at) {
    run(fmoe_align_args{sizeof(fmoe_align_args), s["tokens"], s["top_k"], s["experts"], s["block"],
                        at.get<int>("ids"), at.get<int>("sorted_ids"), at.get<int>("expert_ids"),
                        at.get<int>("num_post_pad")},
        fmoe_align_workspace, fmoe_align);
  }

  void run_router(const Json& s, const Addresses& at) {
    const std::string kind = s["kind"];
    run(fmoe_router_args{sizeof(fmoe_router_args), kind.c_str(), s["tokens"], s["top_k"], s["experts"],
                         s["groups"], s["top_groups"], s["vocabulary"], s["renormalize"] == false ? 1 : 0,
                         s["scale"], at.get<float>("logits"), at.get<float>("bias"),
                         at.get<float>("expert_scale"), at.get<int>("token_ids"), at.get<int>("table"),
                         at.get<int>("real_tokens"), at.get<float>("weights"), at.get<int>("ids")},
        fmoe_router_workspace, fmoe_router);
  }

  void run_experts(const ExpertsShape& s, const ExpertsBuffers& b) {
    const std::string format = name_of(s.format);
    const std::string activation = name_of(s.activation);
    run(fmoe_experts_args{sizeof(fmoe_experts_args),
                          format.c_str(),
                          activation.c_str(),
                          s.tokens,
                          s.top_k,
                          s.experts,
                          s.hidden,
                          s.intermediate,
                          is_clamped(s.activation) ? s.limit : 0,
                          s.weight_on_input,
                          s.drops_routes,
                          s.fnuz,
                          {},
                          b.x,
                          b.weights,
                          b.ids,
                          b.gate_up.data,
                          b.gate_up.scales,
                          b.gate_up.row_terms,
                          b.down.data,
                          b.down.scales,
                          b.down.row_terms,
                          b.y},
        fmoe_experts_workspace, fmoe_experts);
  }

  // The suites' own inputs and judge, with the C interface between them.
  void expect_right(const Case& test) {
    const auto trial = test.prepare(0, test.parameters);
    Addresses at;
    Tensors outputs;
    for (size_t i = 0; i < test.signature.inputs.size(); ++i)
      at.set(test.signature.inputs[i].name, trial->input_sets[0][i].data());
    for (const TensorSpec& spec : test.signature.outputs) {
      std::ranges::fill(outputs.emplace_back(spec.bytes()).as<uint8_t>(), 0xFF);
      at.set(spec.name, outputs.back().data());
    }
    const bool is_layer = test.op.starts_with("experts_");
    if (is_layer) run_experts(test.shape, layer_buffers(at));
    if (test.op == "router") run_router(test.shape, at);
    if (test.op == "moe_align") run_align(test.shape, at);
    EXPECT_EQ(trial->judge(0, outputs, is_layer ? own_rounding(test.shape) : reference::Rounding{}),
              std::nullopt)
        << test.op << " " << test.parameters;
  }

  // Only the portable router has a workspace, which shows the one that would really run.
  std::string running_router() {
    const fmoe_router_args args{.size = sizeof args, .tokens = 1, .top_k = 1, .experts = 2};
    size_t bytes = 0;
    if (fmoe_router_workspace(device, &args, &bytes) != FMOE_OK) return fmoe_last_error();
    return bytes > 0 ? "portable" : "tuned";
  }

  fmoe_record* record = nullptr;
  fmoe_device* device = nullptr;

 private:
  Scratch m_state;
};

Case bf16_layer(const LayerSpec& spec) {
  return layer_case("experts_bf16", spec, Level::quick, Reach::everywhere);
}

TEST_F(Library, PassesTheSuitesQuickCases) {
  ASSERT_EQ(attach(), FMOE_OK) << fmoe_last_error();
  EXPECT_STREQ(fmoe_verdict(record), "safe");
  std::vector<Suite> offered = {align_suite(), router_suite()};
  for (const Format format : own_formats()) offered.push_back(experts_suite(format));
  int count = 0;
  for (const Suite& suite : offered) {
    for (const Case& test : suite.cases({})) {
      if (test.level != Level::quick) continue;
      expect_right(test);
      ++count;
    }
  }
  EXPECT_GE(count, 35);
  expect_right(bf16_layer({.E = 4, .T = 6, .k = 2, .H = 64, .I = 32, .weight_on_input = true}));
  expect_right(bf16_layer({.E = 4, .T = 6, .k = 3, .H = 64, .I = 32, .ids = Routing::dropped}));
  expect_right(
      bf16_layer({.E = 4, .T = 6, .k = 2, .H = 64, .I = 32, .act = Activation::silu_clamp, .limit = 0.5F}));
}

TEST_F(Library, ThreadsShareADevice) {
  ASSERT_EQ(attach(), FMOE_OK);
  parallel_for(4, 4, [&](size_t i) {
    expect_right(bf16_layer({.E = 3, .T = static_cast<int>(i) + 1, .k = 2, .H = 16, .I = 16}));
  });
}

TEST_F(Library, RunsOnlyWhatPassed) {
  ASSERT_EQ(attach(), FMOE_OK);
  EXPECT_EQ(running_router(), "tuned");
  const auto tuned_fails = [](Record&, DeviceRecord& known) { fail(known, "router/tuned"); };
  ASSERT_EQ(attach(tuned_fails), FMOE_OK);
  EXPECT_EQ(running_router(), "portable");
  EXPECT_STREQ(fmoe_verdict(record), "degraded");

  setenv("FMOE_ROUTER_IMPL", "tuned", 1);
  ASSERT_EQ(attach(tuned_fails), FMOE_OK);
  EXPECT_TRUE(glob_match("no implementation of router*is forced; tuned failed 1 case", running_router()));
  EXPECT_EQ(fmoe_selected(record, "router"), nullptr);
  EXPECT_EQ(fmoe_device_selected(device, "router"), nullptr);
  // The verdict is the host's; the other operations remain.
  EXPECT_STREQ(fmoe_verdict(record), "unsafe");
  EXPECT_STREQ(fmoe_device_selected(device, "moe_align"), "tuned");

  setenv("FMOE_ROUTER_IMPL", "portable", 1);
  ASSERT_EQ(attach(), FMOE_OK);
  EXPECT_EQ(running_router(), "portable");
  setenv("FMOE_ROUTER_IMPL", "fastest", 1);
  EXPECT_EQ(attach(), FMOE_INVALID_ARGUMENT);
  EXPECT_TRUE(glob_match("*valid: tuned, portable", fmoe_last_error()));
}

TEST_F(Library, AShapeFallsBackOnlyToWhatPassedAndIsNotOverruled) {
  ASSERT_EQ(attach(), FMOE_OK);
  expect_right(bf16_layer({.E = 2, .T = 3, .k = 1, .H = 67, .I = 35}));
  const fmoe_experts_args odd{
      .size = sizeof odd, .tokens = 3, .top_k = 1, .experts = 2, .hidden = 67, .intermediate = 35};
  size_t bytes = 0;
  // The portable experts call it.
  ASSERT_EQ(attach([](Record&, DeviceRecord& known) { fail(known, "moe_align/portable"); }), FMOE_OK);
  EXPECT_EQ(fmoe_experts_workspace(device, &odd, &bytes), FMOE_UNSUPPORTED);
  setenv("FMOE_EXPERTS_BF16_IMPL", "tuned", 1);
  ASSERT_EQ(attach(), FMOE_OK);
  EXPECT_EQ(fmoe_experts_workspace(device, &odd, &bytes), FMOE_UNSUPPORTED);
  EXPECT_TRUE(glob_match("*multiples of 8", fmoe_last_error()));
}

TEST_F(Library, WithNoValidRecordSelectsNothing) {
  EXPECT_EQ(fmoe_load(nullptr, &record), FMOE_NO_RECORD);
  const auto expect_refusal = [&](fmoe_status status, const char* reason,
                                  const std::function<void(Record&, DeviceRecord&)>& change) {
    EXPECT_EQ(attach(change), status) << reason;
    EXPECT_TRUE(glob_match(reason, fmoe_last_error())) << fmoe_last_error();
    EXPECT_EQ(fmoe_device_selected(device, "router"), nullptr);
    EXPECT_EQ(running_router(), "no device is attached, so nothing is selected");
  };
  expect_refusal(FMOE_STALE_RECORD, "*code of router that passed is missing*",
                 [](Record&, DeviceRecord& known) { known.device.code["router"]["hash"] = digest("other"); });
  expect_refusal(FMOE_STALE_RECORD, "*was checked as sm_90*",
                 [](Record&, DeviceRecord& known) { known.device.arch = "sm_90"; });
  const auto expect_nothing = [&](auto... arguments) {
    expect_refusal(arguments...);
    EXPECT_STREQ(fmoe_verdict(record), "unverified");
    EXPECT_EQ(fmoe_selected(record, "router"), nullptr);
  };
  expect_nothing(FMOE_STALE_RECORD, "*stale: fmoe-doctor: 0.0.1 -> *",
                 [](Record& saved, DeviceRecord&) { saved.fingerprint["fmoe-doctor"] = "0.0.1"; });
  expect_nothing(FMOE_INCOMPLETE_RECORD, "*incomplete*",
                 [](Record&, DeviceRecord& known) { known.complete = false; });
  expect_nothing(FMOE_INCOMPLETE_RECORD, "*device 0*incomplete*", [](Record& saved, DeviceRecord& known) {
    saved.devices["other"] = known;
    known.complete = false;
  });
  expect_nothing(FMOE_NO_RECORD, "device 0*has no record*", [](Record& saved, DeviceRecord& known) {
    saved.devices = {{"other", known}};
  });
  expect_nothing(FMOE_NO_RECORD, "*was not checked: no context",
                 [](Record&, DeviceRecord& known) { known.device.not_run = "no context"; });

  ASSERT_EQ(attach([](Record&, DeviceRecord& known) { known.device.wedged = true; }), FMOE_OK);
  EXPECT_EQ(fmoe_selected(record, "router"), nullptr);
  EXPECT_TRUE(glob_match("*survived SIGKILL", running_router()));
}

TEST_F(Library, OneUncheckedDeviceLeavesNoCommonChoice) {
  ASSERT_EQ(
      attach([](Record& saved, DeviceRecord&) { saved.views.begin()->second.uuids.emplace_back("new"); }),
      FMOE_OK);
  EXPECT_EQ(fmoe_selected(record, "router"), nullptr);
  EXPECT_EQ(running_router(), "tuned");
}

TEST_F(Library, TakesALaterHeadersStructureUnlessItSetsANewField) {
  struct {
    fmoe_align_args known{
        .size = sizeof(fmoe_align_args) + 8, .tokens = 3, .top_k = 2, .experts = 3, .block = 4};
    int64_t added = 0;
  } later;
  size_t capacity = 0;
  EXPECT_EQ(fmoe_align_capacity(&later.known, &capacity), FMOE_OK);
  EXPECT_EQ(capacity, 18U);
  later.added = 1;
  EXPECT_EQ(fmoe_align_capacity(&later.known, &capacity), FMOE_UNSUPPORTED);
  later.known.size = 0;
  EXPECT_EQ(fmoe_align_capacity(&later.known, &capacity), FMOE_INVALID_ARGUMENT);
  EXPECT_EQ(fmoe_align_capacity(nullptr, &capacity), FMOE_INVALID_ARGUMENT);
  EXPECT_EQ(fmoe_load(nullptr, nullptr), FMOE_INVALID_ARGUMENT);
}

// Under UBSan this also shows that no size overflows.
TEST_F(Library, AnySizeIsMeasuredOrRefusedAndNoneRunsWithoutBuffers) {
  ASSERT_EQ(attach(), FMOE_OK);
  Random random(1);
  const auto any = [&] {
    constexpr std::array kSizes = {INT32_MIN, -1,  0,    1,    1,       2,       8,        32,
                                   32,        256, 4096, 4097, 1 << 17, 1 << 24, INT32_MAX};
    return kSizes.at(random.below(kSizes.size()));
  };
  std::map<fmoe_status, int> seen;
  const auto attempt = [&](const auto& args, auto measure, auto launch) {
    size_t bytes = 0;
    ++seen[measure(device, &args, &bytes)];
    EXPECT_LT(bytes, size_t{1} << 35);
    if (args.tokens != 0) {
      EXPECT_NE(launch(device, &args, nullptr, 0, nullptr), FMOE_OK);
    }
  };
  for (int i = 0; i < 3000; ++i) {
    attempt(fmoe_align_args{sizeof(fmoe_align_args), any(), any(), any(), any()}, fmoe_align_workspace,
            fmoe_align);
    attempt(fmoe_router_args{sizeof(fmoe_router_args), "grouped_max", any(), any(), any(), any(), any()},
            fmoe_router_workspace, fmoe_router);
    attempt(fmoe_experts_args{sizeof(fmoe_experts_args), i % 2 == 0 ? "q4_0" : "bf16", nullptr, any(), any(),
                              any(), any(), any()},
            fmoe_experts_workspace, fmoe_experts);
  }
  EXPECT_GT(seen[FMOE_OK], 300);
  EXPECT_EQ(seen[FMOE_OK] + seen[FMOE_INVALID_ARGUMENT] + seen[FMOE_UNSUPPORTED], 9000);
}

TEST(KeptCode, OutlastsTheCacheAndIsOnlyWhatPassed) {
  const Scratch cache;
  const Scratch state;
  for (const char* code : {"old", "new", "other"})
    cached_code(cache.root, code, [&] { return std::string(code); });
  const fs::path kept = state.root / "code";
  keep_code({digest("old")}, cache.root, kept);
  EXPECT_EQ(kept_code(kept, digest("old")), "old");
  keep_code({digest("new"), digest("embedded")}, cache.root, kept);
  EXPECT_EQ(list_directory(kept), std::vector{kept / digest("new")});
  write_file(kept / digest("new"), "damaged");
  EXPECT_EQ(kept_code(kept, digest("new")), std::nullopt);
  keep_code({digest("new")}, cache.root, kept);
  keep_code({digest("new")}, "", kept);
  EXPECT_EQ(kept_code(kept, digest("new")), "new");
}

}  // namespace
}  // namespace fmoe::library_test
