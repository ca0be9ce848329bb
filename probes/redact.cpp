#include "probes/redact.hpp"

#include <unistd.h>

#include <fmt/format.h>

#include "core/environment.hpp"
#include "core/files.hpp"
#include "core/text.hpp"
#include "spec/packages.hpp"

namespace fmoe {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

// These identify nobody, and replacing them would garble the paths and messages around them.
bool is_generic(const std::string& name) {
  return name.size() < 2 || name.find_first_not_of("0123456789") == std::string::npos ||
         contains(std::array{"root", "user", "host", "home", "localhost", "gpu", "cpu", "dev", "sys", "lib",
                             "opt", "nvidia", "amd", "cuda", "rocm", "hip", "python", "ubuntu", "debian"},
                  lower(name)) ||
         contains(shown_packages(Shown::always), lower(name));
}

// Without NSS, which would load libraries into the process.
std::optional<std::string> account_name() {
  for (const std::string& line : split(try_read_file("/etc/passwd").value_or(""), '\n')) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() > 2 && fields[2] == std::to_string(getuid())) return fields[0];
  }
  return std::nullopt;
}

std::string_view run_after(std::string_view text, size_t at, std::string_view characters) {
  text.remove_prefix(at);
  return text.substr(0, text.find_first_not_of(characters));
}

}  // namespace

Redactor::Redactor() {
  add_host(host_name());
  for (const auto& name : {account_name(), variable("USER"), variable("LOGNAME"), variable("SUDO_USER")})
    add_word(name.value_or(""), "user");
}

void Redactor::add_host(const std::string& name) {
  add_word(name, "host");
  add_word(name.substr(0, name.find('.')), "host");
}

void Redactor::add_serial(const std::string& serial) {
  constexpr size_t kLeadingDigits = 8;
  if (serial.size() < kLeadingDigits || serial.starts_with("pci-")) return;
  const std::string stand_in = fmt::format("{:08}", m_serials.size() + 1);
  m_words[serial] = m_serials.emplace(serial.substr(0, kLeadingDigits), stand_in).first->second;
}

void Redactor::add_word(const std::string& word, const std::string& stand_in) {
  if (!is_generic(word)) m_words.emplace(word, stand_in);
}

// Other people's homes, and the serials of masks.
void Redactor::learn_from(std::string_view text) {
  constexpr std::string_view kName = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@";
  for (const std::string_view before : {"/home/", "/Users/", "GPU-", "MIG-"}) {
    for (size_t at = text.find(before); at != std::string::npos; at = text.find(before, at + 1)) {
      if (before.starts_with('/')) {
        add_word(std::string(run_after(text, at + before.size(), kName)), "user");
      } else {
        add_serial(std::string(run_after(text, at + before.size(), "0123456789abcdefABCDEF-")));
      }
    }
  }
}

std::string Redactor::operator()(std::string_view text) {
  learn_from(text);
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const auto stands_here = [&](const auto& entry) {
      const size_t end = at + entry.first.size();
      return (at == 0 || !is_word_character(text[at - 1])) && text.substr(at).starts_with(entry.first) &&
             (end == text.size() || !is_word_character(text[end]));
    };
    // Backwards, so that a name comes before its own beginning.
    const auto found = std::find_if(m_words.rbegin(), m_words.rend(), stands_here);
    result += found == m_words.rend() ? text.substr(at, 1) : found->second;
    at += found == m_words.rend() ? 1 : found->first.size();
  }
  return result;
}

Json Redactor::of_json(const Json& value) {
  if (value.is_string()) return (*this)(value.get<std::string>());
  if (!value.is_structured()) return value;
  Json result = value.is_array() ? Json::array() : Json::object();
  for (const auto& [key, item] : value.items()) {
    // Any other key is a name of ours.
    const bool is_data = contains(key, ' ');
    value.is_array() ? result.push_back(of_json(item))
                     : void(result[is_data ? (*this)(key) : key] = of_json(item));
  }
  return result;
}

}  // namespace fmoe
