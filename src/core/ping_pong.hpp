#pragma once

#include <cstdint>

namespace farwire::core {

// Recognises a QP whose program answers each arriving request with one of its own. A transport may
// then keep a completion back until the peer's answer comes.
class PingPong {
 public:
  // The answers in a row that it takes. Each miss doubles the number, so that a program for which
  // the guess is wrong seldom pays for it.
  static constexpr uint16_t shortest_streak = 8;
  static constexpr uint16_t longest_streak = 1024;
  // This many right guesses in a row outweigh the misses before them.
  static constexpr uint16_t hits_to_forgive = 128;

  // The last packet of a Send or Write.
  void note_arrival();
  void note_post();
  // Something was kept back for an answer that did not come in time.
  void note_miss();

  bool is_on() const { return streak_ >= needed_; }
  // Whether nothing has been posted since the last arrival.
  bool awaits_post() const { return awaits_post_; }

 private:
  uint16_t streak_ = 0;
  uint16_t needed_ = shortest_streak;
  bool awaits_post_ = false;
};

}  // namespace farwire::core
