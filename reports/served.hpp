#pragma once

#include "reports/document.hpp"

namespace fmoe {

// Whether the report is about one engine's layer alone, and not about the host.
bool is_of_a_layer(const Report& report);

// Such as "vllm, qwen3-30b-a3b, TP 4".
std::string layout_name(const Served& result);

// Such as "triton without graphs (default)".
std::string served_name(const Served& result);

TableCell served_status_cell(ServedStatus status);

// The worst verdict on that result's engine, over all devices.
Verdict layer_verdict(const Report& report, const Served& result);

// Such as "vllm 0.36.0, qwen3-30b-a3b, TP 4, on NVIDIA H100". Empty when no layer was tried.
std::string served_headline(const Report& report);

Table served_table(const Report& report);

// What to add to that engine's command, if anything.
std::string served_advice(const Report& report, const std::string& engine);

// The table for a terminal. Back ends that the engine refuses share one line.
std::string served_lines(const Report& report, bool colour);

}  // namespace fmoe
