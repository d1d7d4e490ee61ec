#include "cli/command_check.hpp"

#include <elf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "cli/environment.hpp"
#include "cli/status.hpp"

namespace farwire::cli {
namespace {

template <class T>
bool read_at(std::ifstream& file, uint64_t offset, T& value) {
  return file.seekg(static_cast<std::streamoff>(offset))
      .read(reinterpret_cast<char*>(&value), sizeof value)
      .good();
}

// The loader itself has no interpreter either, but it can be run as a command and then loads one.
bool is_static(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Elf64_Ehdr header{};
  if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || path.find("/ld-") != std::string::npos) {
    return false;
  }
  for (unsigned index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    if (!read_at(file, header.e_phoff + index * sizeof segment, segment)) return false;
    if (segment.p_type == PT_INTERP) return false;
  }
  return true;
}

}  // namespace

void warn_if_out_of_reach(std::string_view command) {
  const std::string path = command.find('/') == std::string_view::npos
                               ? find_on_path(command).value_or("")
                               : std::string(command);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const char* kind = nullptr;
  if (is_static(path)) kind = "statically linked";
  if ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) kind = "set-group-ID";
  if ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) kind = "set-user-ID";
  if (kind == nullptr) return;
  complain({EINVAL, fmt::format("'{}' is {}, so it will not see the device", command, kind)},
           success);
}

}  // namespace farwire::cli
