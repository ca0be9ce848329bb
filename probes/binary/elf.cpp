#include "probes/binary/elf.hpp"

#include <gelf.h>

#include <bit>
#include <memory>

#include "core/text.hpp"

namespace fmoe {
namespace {

constexpr size_t kLargestTable = size_t{1} << 20;
constexpr size_t kLongestName = 4096;

void require_elf(bool succeeded) {
  if (!succeeded) throw Unreadable(std::string("a damaged ELF file: ") + elf_errmsg(-1));
}

using OpenElf = std::unique_ptr<Elf, int (*)(Elf*)>;

OpenElf open_elf(const FileBytes& file) {
  elf_version(EV_CURRENT);
  OpenElf elf(elf_begin(file.descriptor(), ELF_C_READ, nullptr), elf_end);
  if (!elf || elf_kind(elf.get()) != ELF_K_ELF) throw Unreadable("not an ELF file");
  return elf;
}

GElf_Shdr header_of(Elf_Scn* section) {
  GElf_Shdr header{};
  require_elf(gelf_getshdr(section, &header) != nullptr);
  return header;
}

// libelf would load the whole table, which is tens of megabytes in torch.
std::string name_in(const FileBytes& file, const GElf_Shdr& table, uint64_t offset) {
  const std::string bytes = offset < table.sh_size ? file.at(table.sh_offset + offset, kLongestName) : "";
  return bytes.substr(0, bytes.find('\0'));
}

void read_dynamic(const FileBytes& file, Elf* elf, Elf_Scn* section, ElfFile& result) {
  constexpr int kMostEntries = 1024;
  const GElf_Shdr names = header_of(elf_getscn(elf, header_of(section).sh_link));
  Elf_Data* data = elf_getdata(section, nullptr);
  std::map<int64_t, std::string> paths;
  GElf_Dyn entry{};
  for (int i = 0; i < kMostEntries && gelf_getdyn(data, i, &entry) != nullptr && entry.d_tag != DT_NULL;
       ++i) {
    if (entry.d_tag == DT_NEEDED) result.needed.push_back(name_in(file, names, entry.d_un.d_val));
    if (entry.d_tag == DT_RPATH || entry.d_tag == DT_RUNPATH)
      paths[entry.d_tag] = name_in(file, names, entry.d_un.d_val);
  }
  result.run_path_comes_first = !paths.contains(DT_RUNPATH);
  result.run_path = split(paths[result.run_path_comes_first ? DT_RPATH : DT_RUNPATH], ':');
}

// Both tables are chains, in which an entry holds the distance to the next.
constexpr int kMostVersions = 256;

void read_defined_versions(const FileBytes& file, Elf_Data* data, const GElf_Shdr& names,
                           SymbolVersions& result) {
  GElf_Verdef entry{};
  GElf_Verdaux name{};
  for (uint32_t at = 0, count = 0;
       count < kMostVersions && gelf_getverdef(data, static_cast<int>(at), &entry) != nullptr;
       at += entry.vd_next, ++count) {
    if (gelf_getverdaux(data, static_cast<int>(at + entry.vd_aux), &name) != nullptr)
      result.defined.insert(name_in(file, names, name.vda_name));
    if (entry.vd_next == 0) break;
  }
}

void read_needed_versions(const FileBytes& file, Elf_Data* data, const GElf_Shdr& names,
                          SymbolVersions& result) {
  GElf_Verneed library{};
  GElf_Vernaux version{};
  int count = 0;
  for (uint32_t at = 0;
       ++count < kMostVersions && gelf_getverneed(data, static_cast<int>(at), &library) != nullptr;
       at += library.vn_next) {
    std::set<std::string>& needed = result.needed[name_in(file, names, library.vn_file)];
    for (uint32_t inner = at + library.vn_aux;
         ++count < kMostVersions && gelf_getvernaux(data, static_cast<int>(inner), &version) != nullptr;
         inner += version.vna_next) {
      if ((version.vna_flags & VER_FLG_WEAK) == 0) needed.insert(name_in(file, names, version.vna_name));
      if (version.vna_next == 0) break;
    }
    if (library.vn_next == 0) break;
  }
}

int declared_x86_level(std::string_view note) {
  constexpr size_t kFirstProperty = 16;
  constexpr uint32_t kIsaNeeded = 0xC0008002;
  for (size_t at = kFirstProperty; at + 12 <= note.size();
       at += 8 + (size_t{word_at<uint32_t>(note, at + 4)} + 7) / 8 * 8) {
    if (word_at<uint32_t>(note, at) == kIsaNeeded)
      return static_cast<int>(std::bit_width(word_at<uint32_t>(note, at + 8) & 0xF));
  }
  return 0;
}

}  // namespace

ElfFile read_elf(const FileBytes& file) {
  const OpenElf elf = open_elf(file);
  size_t count = 0;
  size_t names_index = 0;
  require_elf(elf_getshdrnum(elf.get(), &count) == 0 && elf_getshdrstrndx(elf.get(), &names_index) == 0);
  // The table of sections is at the end.
  if (count == 0) throw Unreadable("an ELF file that is cut short, or has no sections");
  const GElf_Shdr names = header_of(elf_getscn(elf.get(), names_index));
  ElfFile result;
  bool has_dynamic = false;
  for (size_t index = 1; index < std::min<size_t>(count, SHN_LORESERVE); ++index) {
    Elf_Scn* section = elf_getscn(elf.get(), index);
    const GElf_Shdr header = header_of(section);
    if (header.sh_type == SHT_NOBITS) continue;
    result.sections[name_in(file, names, header.sh_name)] = {header.sh_offset, header.sh_size};
    if (header.sh_type == SHT_DYNAMIC && header.sh_size <= kLargestTable && !std::exchange(has_dynamic, true))
      read_dynamic(file, elf.get(), section, result);
  }
  if (const auto note = result.sections.find(".note.gnu.property"); note != result.sections.end())
    result.x86_level =
        declared_x86_level(file.at(note->second.offset, std::min(note->second.size, kLongestName)));
  return result;
}

// libelf refuses such a file without saying why, so the headers are read directly.
bool ends_inside_a_segment(const FileBytes& file) {
  const std::string start = file.at(0, sizeof(Elf64_Ehdr));
  if (!std::string_view(ELFMAG).starts_with(start.substr(0, SELFMAG))) return false;
  if (start.size() < sizeof(Elf64_Ehdr)) return true;
  const auto header = word_at<Elf64_Ehdr>(start, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return false;
  const size_t table_bytes = header.e_phnum * sizeof(Elf64_Phdr);
  const std::string table = file.at(header.e_phoff, table_bytes);
  if (table.size() < table_bytes) return true;
  for (size_t at = 0; at < table_bytes; at += sizeof(Elf64_Phdr)) {
    const auto segment = word_at<Elf64_Phdr>(table, at);
    if (segment.p_type == PT_LOAD && segment.p_filesz > 0 &&
        file.at(segment.p_offset + segment.p_filesz - 1, 1).empty())
      return true;
  }
  return false;
}

SymbolVersions read_symbol_versions(const FileBytes& file) {
  const OpenElf elf = open_elf(file);
  SymbolVersions result;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    const GElf_Shdr header = header_of(section);
    if ((header.sh_type != SHT_GNU_verdef && header.sh_type != SHT_GNU_verneed) ||
        header.sh_size > kLargestTable)
      continue;
    const auto read = header.sh_type == SHT_GNU_verdef ? read_defined_versions : read_needed_versions;
    read(file, elf_getdata(section, nullptr), header_of(elf_getscn(elf.get(), header.sh_link)), result);
  }
  return result;
}

void visit_symbols(const FileBytes& file, const std::function<void(std::string_view, bool)>& visit) {
  constexpr size_t kLargestSymbolTable = size_t{64} << 20;
  const OpenElf elf = open_elf(file);
  Elf_Scn* section = elf_nextscn(elf.get(), nullptr);
  while (section != nullptr && header_of(section).sh_type != SHT_DYNSYM)
    section = elf_nextscn(elf.get(), section);
  if (section == nullptr) throw Unreadable("an ELF file that is cut short, or has no dynamic symbols");
  const GElf_Shdr symbols = header_of(section);
  if (std::max(symbols.sh_size, header_of(elf_getscn(elf.get(), symbols.sh_link)).sh_size) >
      kLargestSymbolTable)
    throw Unreadable("a symbol table larger than 64 MiB");
  Elf_Data* data = elf_getdata(section, nullptr);
  require_elf(data != nullptr);
  GElf_Sym symbol{};
  for (int i = 1; gelf_getsym(data, i, &symbol) != nullptr; ++i) {
    const char* name = elf_strptr(elf.get(), symbols.sh_link, symbol.st_name);
    require_elf(name != nullptr);
    const bool is_defined = symbol.st_shndx != SHN_UNDEF;
    if (is_defined || GELF_ST_BIND(symbol.st_info) != STB_WEAK)
      visit({name, strnlen(name, kLongestName)}, is_defined);
  }
}

}  // namespace fmoe
