#include "api/link/dialler.hpp"

#include <algorithm>

namespace farwire::detail {
namespace {

std::string_view name_of(Use use) {
  switch (use) {
    case Use::connection: return "plain connections";
    case Use::reflective: return "a reflective memory";
    default: return "a group";
  }
}

void check_version(const Hello& hello) {
  if (hello.version == protocol_version) return;
  fail(Errc::protocol, "it speaks version {} of farwire's protocol, and this side version {}",
       hello.version, protocol_version);
}

}  // namespace

Greeting::Greeting(Use use, Bytes private_data) : hello{.use = use} {
  if (private_data.size() > max_private_data) {
    fail(Errc::invalid_argument, "private data has at most {} bytes, not {}; send a message",
         max_private_data, private_data.size());
  }
  hello.data_size = static_cast<uint8_t>(private_data.size());
  std::ranges::copy(private_data, hello.data.begin());
}

Instant Dialler::give_up_way(const Error& error) {
  // What a host has answered says more than that another of its addresses has no route.
  if (!best_ || error.code() != Errc::unreachable) best_ = error;
  const bool had_route = std::exchange(has_route_, false);
  should_retry_ |= dialling_.waits_for_listener && (error.code() == Errc::refused || had_route);
  // A real device that reaches the address is never passed over for the engine.
  const std::string address = way().address.text();
  const size_t count = dialling_.ways.size();
  if (++way_ < count && had_route && way().address.text() == address) ++way_;
  if (way_ < count) return {};

  way_ = 0;
  if (!std::exchange(should_retry_, false)) throw Error(*best_);
  return Clock::now() + std::exchange(pause_, std::min<Timeout>(pause_ * 2, 100ms));
}

Error Dialler::explain_rejection(const CmEvent& event) {
  constexpr int by_the_program = 28;  // A reason of the InfiniBand CM.
  const auto hello = Hello::parse(event.private_data);
  if (!hello) {
    return {Errc::refused,
            event.status != by_the_program && event.status != -ECONNRESET
                ? "nobody listens there"
                : "what listens there is closing, or does not use farwire's C++ API"};
  }
  check_version(*hello);
  switch (hello->verdict) {
    case Verdict::busy:
      was_answered_ = should_retry_ = true;
      return {Errc::timed_out, "the listener is busy"};
    case Verdict::other_use:
      fail(Errc::protocol, "that port is for {}, not {}", name_of(hello->use),
           name_of(dialling_.greeting.hello.use));
    case Verdict::stranger:
      fail(Errc::protocol, "what listens there belongs to another set of members");
    default: return {Errc::refused, "the listener is closing, or is out of resources"};
  }
}

Hello Dialler::hello_in(const CmEvent& established) {
  const auto hello = Hello::parse(established.private_data);
  if (!hello) fail(Errc::protocol, "what listens there does not use farwire's C++ API");
  check_version(*hello);
  return *hello;
}

std::string Dialler::why_late() const {
  if (was_answered_) return "the listener has too many connections waiting";
  const bool was_refused = best_ && best_->code() == Errc::refused;
  return fmt::format("{} {:g} s",
                     was_refused ? "nobody has listened there for" : "no answer has come in",
                     std::chrono::duration<double>(dialling_.timeout).count());
}

}  // namespace farwire::detail
