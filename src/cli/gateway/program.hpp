#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/gateway/options.hpp"
#include "gateway/common/subnet.hpp"

// What the programs behind the gateways' commands share. They are apart from the launcher so that
// they use the installed library just as a user's program does.
namespace farwire::cli::gateway {

using farwire::gateway::Subnet;

std::string_view text_of(const Option& option);
[[noreturn]] void refuse(const Option& option, std::string_view text, std::string_view advice);
std::vector<Subnet> read_subnets(const Option& option);

// Leaves `value` alone if the option was not given.
template <class Value, class Parse>
void read(const Option& option, Value& value, Parse parse, Value least, Value most,
          std::string_view advice) {
  const std::string_view text = text_of(option);
  if (text.empty()) return;
  const auto parsed = parse(text);
  if (!parsed || *parsed < least || *parsed > most) refuse(option, text, advice);
  value = static_cast<Value>(*parsed);
}

void write_log(const std::string& line);
void complain(const std::vector<std::string>& lines);
// Gives the exit status: that of `body`, or 2 if it throws std::invalid_argument, or else 1.
int run_program(const std::function<int()>& body);

}  // namespace farwire::cli::gateway
