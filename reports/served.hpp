#pragma once

#include "reports/document.hpp"

namespace fmoe {

// Such as "vllm 0.36.0, qwen3-30b-a3b, TP 4, on NVIDIA H100". Empty unless the report is about a layer.
std::string served_headline(const Report& report);

Table served_table(const Report& report);

// What to add to the command, if anything.
std::string served_advice(const Report& report);

// The table for a terminal. Back ends that the engine refuses share one line.
std::string served_lines(const Report& report, bool colour);

}  // namespace fmoe
