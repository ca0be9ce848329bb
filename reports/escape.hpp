#pragma once

// Text from drivers, compilers and files, made to stay text. Each result is one line of valid UTF-8.

#include <string>
#include <string_view>

namespace fmoe {

// For the text and the quoted attributes of XML and HTML.
std::string escape_markup(std::string_view text);

// For a paragraph or a table cell of GitHub's Markdown.
std::string escape_markdown(std::string_view text);

// For a quoted label value of Prometheus.
std::string escape_prometheus(std::string_view text);

// A Kubernetes label's name or value: at most 63 of `A-Za-z0-9._-`, with a letter or digit at each end.
std::string as_label(std::string_view text);

}  // namespace fmoe
