#include "cli/environment.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "util/log.hpp"

namespace farwire::cli {
namespace {

namespace fs = std::filesystem;
using List = std::vector<std::string>;

// Preloaded under their real names, the last two keep the loader from opening the system's copies.
constexpr auto preloaded = std::to_array<std::string_view>(
    {"libfarwire-discovery.so", "libfarwire-hooks.so", "libibverbs.so.1", "librdmacm.so.1"});

// The loader splits or expands its lists at these, and has no way to quote them.
constexpr auto loader_syntax =
    std::to_array<std::string_view>({":", ";", "$ORIGIN", "$LIB", "$PLATFORM", "${"});

Result<fs::path> own_path() {
  std::error_code error;
  fs::path path = fs::canonical("/proc/self/exe", error);
  if (error) path = fs::canonical(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), error);
  if (error) return fail(error.value(), "cannot find this executable: {}", error.message());
  return path;
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

List split(std::string_view text, std::string_view separators) {
  List entries;
  for (size_t begin = 0; !text.empty() && begin <= text.size();) {
    const size_t end = std::min(text.find_first_of(separators, begin), text.size());
    entries.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return entries;
}

std::string joined(const List& entries) { return fmt::format("{}", fmt::join(entries, ":")); }

bool is_our_folder(std::string_view folder) { return folder.ends_with("/" FARWIRE_PRIVATE_LIBDIR); }

bool is_our_library(const fs::path& library) {
  return std::ranges::count(preloaded, library.filename().native()) != 0 &&
         (!library.has_parent_path() || is_our_folder(library.parent_path().native()));
}

// The user's entries stay first, where a sanitizer or a wrapper of verbs needs to be.
std::string preload_list(const std::string& folder) {
  List entries = split(variable("LD_PRELOAD"), ": ");
  std::erase_if(entries, [](const std::string& it) { return it.empty() || is_our_library(it); });
  // LD_PRELOAD cannot hold a space, but it can hold bare names for LD_LIBRARY_PATH to find.
  const bool bare = folder.find(' ') != std::string::npos;
  for (const std::string_view name : preloaded) {
    entries.push_back(bare ? std::string(name) : fmt::format("{}/{}", folder, name));
  }
  return joined(entries);
}

// The folder has the links that dlopen("libibverbs.so") needs.
std::string search_path(const std::string& folder) {
  List entries = split(variable("LD_LIBRARY_PATH"), ":;");
  std::erase_if(entries, is_our_folder);
  entries.insert(entries.begin(), folder);
  return joined(entries);
}

// AddressSanitizer otherwise refuses to start behind a preloaded library.
std::string asan_options() {
  const std::string_view options = variable("ASAN_OPTIONS");
  if (options.find("verify_asan_link_order") != std::string_view::npos) return std::string(options);
  return fmt::format("verify_asan_link_order=0{}{}", options.empty() ? "" : ":", options);
}

}  // namespace

Result<std::string> find_libraries() {
  auto self = own_path();
  if (!self) return pass_on(self);
  std::string folder = self->parent_path().parent_path() / FARWIRE_PRIVATE_LIBDIR;
  for (const std::string_view syntax : loader_syntax) {
    if (folder.find(syntax) == std::string::npos) continue;
    return fail(EINVAL,
                "the dynamic loader cannot use a path that has '{}' in it, as {} does; move "
                "farwire to another folder",
                syntax, folder);
  }
  for (const std::string_view name : preloaded) {
    const std::string library = fmt::format("{}/{}", folder, name);
    const std::string action = fmt::format("bin/farwire needs {} beside it, but cannot read {}",
                                           FARWIRE_PRIVATE_LIBDIR, library);
    if (access(library.c_str(), R_OK) != 0) return fail_errno(action);
  }
  return folder;
}

std::vector<Variable> loader_variables(const std::string& folder) {
  return {{"LD_PRELOAD", preload_list(folder)},
          {"LD_LIBRARY_PATH", search_path(folder)},
          {"ASAN_OPTIONS", asan_options()}};
}

std::optional<std::string> find_on_path(std::string_view name) {
  for (const std::string& folder : split(variable("PATH"), ":")) {
    const fs::path path = fs::path(folder) / name;
    if (std::error_code closed; fs::is_regular_file(path, closed)) return path;
  }
  return std::nullopt;
}

std::string shell_export(const Variable& variable) {
  const bool is_text = printable(variable.value) == variable.value;
  std::string quoted;
  for (const char letter : variable.value) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '\'') {
      quoted += R"('\'')";
    } else if (is_text || letter == '\n' || (byte >= ' ' && byte <= '~')) {
      quoted += letter;
    } else {
      quoted += fmt::format(R"x('"$(printf '\{:03o}')"')x", byte);
    }
  }
  return fmt::format("export {}='{}'\n", variable.name, quoted);
}

}  // namespace farwire::cli
