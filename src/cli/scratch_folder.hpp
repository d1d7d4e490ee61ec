#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace farwire::cli {

// A new temporary folder. Its path is empty, with errno, if it cannot be made.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::error_code ignored;
    path_ = std::filesystem::absolute(
        std::filesystem::temp_directory_path(ignored) / "farwire-XXXXXX", ignored);
    if (mkdtemp(path_.data()) == nullptr) path_.clear();
  }
  ~ScratchFolder() {
    std::error_code ignored;
    if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace farwire::cli
