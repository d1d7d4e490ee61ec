#pragma once

#include <string>
#include <string_view>

namespace farwire::cli {

enum class Verdict { ok, limited, broken };

struct Finding {
  Verdict verdict;
  std::string fact;
  std::string advice;
};

// What `farwire doctor` prints: findings in three columns, then a conclusion.
class Report {
 public:
  void add(std::string_view subject, const Finding& finding);
  void conclude(std::string_view if_usable, std::string_view if_not);

  const std::string& text() const { return text_; }
  bool usable() const { return usable_; }  // Nothing is broken.

 private:
  std::string text_;
  bool usable_ = true;
};

}  // namespace farwire::cli
