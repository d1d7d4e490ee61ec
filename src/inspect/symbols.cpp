#include "inspect/symbols.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <elfutils/libdwfl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "util/bytes.hpp"
#include "util/cancellation.hpp"
#include "util/mutex.hpp"
#include "util/suppressions.hpp"

namespace farwire::inspect {
namespace {

constexpr size_t most_frames_shown = 12;

struct Place {
  const char* function = nullptr;
  const char* file = nullptr;
  int line = 0;
};

class Symbolizer {
 public:
  // Null without the library.
  static Symbolizer* load() {
    void* library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
    return library != nullptr ? new Symbolizer(library) : nullptr;
  }

  Mutex& lock() { return lock_; }

  Place find(uintptr_t address) {
    Dwfl_Module* module = module_at_(session_, address);
    if (module == nullptr) {  // It may have been loaded since the last look.
      begin_report_(session_);
      report_process_(session_, getpid());
      end_report_(session_, nullptr, nullptr);
      module = module_at_(session_, address);
    }
    if (module == nullptr) return {};
    Place place{name_at_(module, address)};
    if (Dwfl_Line* line = line_at_(module, address)) {
      place.file = read_line_(line, nullptr, &place.line, nullptr, nullptr, nullptr);
    }
    return place;
  }

 private:
  explicit Symbolizer(void* library) : library_(library) {}

  template <class Function>
  Function* call(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library_, name));
  }

#define FARWIRE_DW_CALL(member, name) decltype(name)* member = call<decltype(name)>(#name)
  void* library_;
  FARWIRE_DW_CALL(begin_, dwfl_begin);
  FARWIRE_DW_CALL(find_elf_, dwfl_linux_proc_find_elf);
  FARWIRE_DW_CALL(begin_report_, dwfl_report_begin_add);
  FARWIRE_DW_CALL(report_process_, dwfl_linux_proc_report);
  FARWIRE_DW_CALL(end_report_, dwfl_report_end);
  FARWIRE_DW_CALL(module_at_, dwfl_addrmodule);
  FARWIRE_DW_CALL(name_at_, dwfl_module_addrname);
  FARWIRE_DW_CALL(line_at_, dwfl_module_getsrc);
  FARWIRE_DW_CALL(read_line_, dwfl_lineinfo);
#undef FARWIRE_DW_CALL
  // libdw's own search for separate debug files may ask a server.
  Dwfl_Callbacks callbacks_{
      .find_elf = find_elf_,
      .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                           GElf_Word, char**) { return -1; }};
  Dwfl* session_ = begin_(&callbacks_);
  Mutex lock_;
};

// A child of fork gets one of its own, and leaves the parent's alone.
std::vector<Symbolizer*>& symbolizers() {
  static auto* const all = new std::vector<Symbolizer*>{nullptr};
  return *all;
}

std::string demangled(const char* name) {
  const std::unique_ptr<char, decltype(&std::free)> plain(
      std::string_view(name).starts_with("_Z")
          ? __cxxabiv1::__cxa_demangle(name, nullptr, nullptr, nullptr)
          : nullptr,
      std::free);
  return plain ? plain.get() : name;
}

std::string_view folder_of(const Dl_info& object) {
  const std::string_view path = object.dli_fname != nullptr ? object.dli_fname : "";
  return path.substr(0, path.rfind('/'));
}

Dl_info object_at(uintptr_t address) {
  Dl_info object{};
  dladdr(as_pointer(address), &object);
  return object;
}

// The engine and its facades.
bool is_ours(const Dl_info& object) {
  return folder_of(object) == folder_of(object_at(reinterpret_cast<uintptr_t>(&is_ours)));
}

void add_frame(Trace& trace, uintptr_t address, const Dl_info& object) {
  Place place;
  std::unique_lock<Mutex> lock;
  if (Symbolizer* symbolizer = symbolizers().back()) {
    lock = std::unique_lock(symbolizer->lock());
    place = symbolizer->find(address);
  }
  const char* function = place.function != nullptr ? place.function : object.dli_sname;
  const std::string name = function != nullptr ? demangled(function) : "?";
  const std::string_view file = object.dli_fname != nullptr ? object.dli_fname : "?";
  trace.frames.push_back(
      place.file != nullptr ? fmt::format("{} at {}:{}", name, place.file, place.line)
                            : fmt::format("{} in {}+{:#x}", name, file,
                                          address - reinterpret_cast<uintptr_t>(object.dli_fbase)));
  const std::string bare(bare_function_name(name));
  const std::string_view library = file.substr(file.rfind('/') + 1);
  if (function != nullptr) trace.places.push_back(bare);
  trace.places.emplace_back(library);
  // An inline function of verbs.h tells no caller from another, and nor does `main`.
  const bool is_inline =
      bare.starts_with("ibv_") || bare.starts_with("__ibv_") || bare.starts_with("rdma_post_");
  if (trace.origin.empty() && !is_inline)
    trace.origin = function != nullptr && bare != "main" ? bare : library;
}

}  // namespace

void load_symbolizer() { symbolizers().push_back(Symbolizer::load()); }

bool is_call_of_the_api(const Stack& stack) {
  for (const uintptr_t returns_to : stack) {
    const Dl_info object = object_at(returns_to - 1);
    if (is_ours(object)) continue;
    return object.dli_fname != nullptr &&
           std::strstr(object.dli_fname, "/libfarwire.so") != nullptr;
  }
  return false;
}

Trace trace_of(std::string title, const Stack& stack) {
  const NoCancellation no_cancellation;
  Trace trace{std::move(title)};
  for (const uintptr_t returns_to : stack) {
    const Dl_info object = object_at(returns_to - 1);
    if (is_ours(object)) continue;
    add_frame(trace, returns_to - 1, object);
    if (trace.frames.back().starts_with("main ") || trace.frames.size() == most_frames_shown) break;
  }
  return trace;
}

}  // namespace farwire::inspect
