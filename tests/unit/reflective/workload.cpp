#include "workload.hpp"

#include <map>
#include <stdexcept>

#include "cluster.hpp"

namespace simulation {
namespace {

constexpr int most_lives = 3;
constexpr size_t words = 12;
using Area = std::array<uint32_t, words>;

// Each area lies across the end of a page.
constexpr size_t place_of(size_t index) { return (index + 1) * 4096 - sizeof(Area) / 2; }
constexpr size_t locked_area = place_of(0);
constexpr size_t token_word = 0;                          // Passed on by flushing.
constexpr size_t word_of(int id) { return 64 + 4 * id; }  // Written by each life of a member.
constexpr size_t area_of(int id, int life) { return place_of(1 + id * most_lives + life); }

void require(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(promise);
}

template <class T>
T read(Node& node, size_t offset) {
  T value;
  node.replica().read(offset, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// Each write has its number in all of its words, so the highest tells the state.
uint32_t highest(const Area& area) {
  uint32_t number = 0;
  for (const uint32_t word : area) number = std::max(number, word);
  return number;
}

struct Tenure {
  std::vector<Area> states;  // As it found the area, and after each write.
  bool stands = false;
  bool is_released = false;
  bool knew_of_loss = false;
};

// The threads of one process.
struct Program {
  struct Flush {
    Stamp stamp;
    uint32_t written;
    Members listed;
    bool has_token;
  };
  enum class Locking { no, waiting, holding, releasing };

  std::map<size_t, uint32_t> seen;  // By area.
  Members listed = 0;               // As its events have it.
  std::vector<Flush> flushes;
  Locking locking = Locking::no;
  Ballot tenure = 0;
  uint32_t own_word = 0;
  bool may_lose_own_word = false;  // It was written under the lock.
};

class Workload {
 public:
  Workload(unsigned seed, Tally& tally, Bug bug)
      : tally_(tally),
        has_partitions_(seed % 8 != 0),
        has_restarts_(seed % 4 == 1),
        needs_majority_(seed % 8 != 2),
        count_(2 + static_cast<int>(seed / 8 % 4)),
        cluster_(seed, count_, area_of(count_, 0),
                 needs_majority_ ? Quorum::majority : Quorum::each_side),
        programs_(count_),
        lives_(count_) {
    cluster_.has_true_dates = seed / 32 % 2 == 0;
    if (bug == Bug::older_side_wipes) cluster_.on_meeting = [&](Node& a, Node& b) { wipe(a, b); };
  }

  void run() {
    while (living() == 0) disturb();
    for (int turn = 0; turn < 600; ++turn) {
      if (cluster_.one_in(turn < 20 ? 2 : 25)) disturb();
      cluster_.step();
      each_running([&](Node& node) {
        for (size_t calls = cluster_.below(3); calls != 0; --calls) act(node);
        follow(node);
      });
    }
    cluster_.heal();
    settle();
    check_survivors();
    if (needs_majority_ && !has_restarts_) check_tenures();
  }

 private:
  using Locking = Program::Locking;

  template <class Visit>
  void each_running(Visit visit) {
    for (int id = 0; id < count_; ++id) {
      Node* node = cluster_.node(id);
      if (node != nullptr && !node->is_stopped && node->replica().has_joined()) visit(*node);
    }
  }
  Members living() {
    Members set = 0;
    for (int id = 0; id < count_; ++id) set |= cluster_.node(id) != nullptr ? bit(id) : 0;
    return set;
  }

  void disturb() {
    const int id = static_cast<int>(cluster_.below(count_));
    const int other = static_cast<int>(cluster_.below(count_));
    Node* node = cluster_.node(id);
    const size_t choice = cluster_.below(10);
    if (node == nullptr) {
      if (lives_[id] >= (has_restarts_ ? most_lives : 1)) return;
      cluster_.start(id);
      programs_[id] = {.listed = bit(id)};
      states_[area_of(id, lives_[id]++)] = {Area{}};
    } else if (choice == 0) {
      if (std::popcount(living()) > 1) kill(id);
    } else if (choice <= 3 || !has_partitions_) {
      cluster_.heal();
    } else if (choice <= 5) {
      node->is_stopped = true;
    } else if (choice <= 7) {
      cluster_.block(id, other);
      if (choice == 7) cluster_.block(other, id);
    } else {
      const Members side = cluster_.below(bit(count_));
      for (const int from : Each(side)) {
        for (const int to : Each(~side & (bit(count_) - 1))) {
          cluster_.block(from, to);
          cluster_.block(to, from);
        }
      }
    }
  }

  void kill(int id) {
    cluster_.kill(id);
    for (const int survivor : Each(living())) {
      is_anyone_joining_ |= (cluster_.node(survivor)->replica().members() & living()) != living();
    }
  }

  // When two members meet for the first time, the one with the higher id loses its copy.
  void wipe(Node& one, Node& other) {
    const int younger = std::max(one.id, other.id);
    if (!cluster_.node(younger)->replica().has_joined() || std::exchange(has_wiped_, true)) return;
    cluster_.start(younger);
    programs_[younger].listed = bit(younger);
    programs_[younger].flushes.clear();
    programs_[younger].locking = Locking::no;
  }

  void write(Node& node, size_t offset, Bytes data) {
    ++tally_.writes;
    if (cluster_.one_in(2)) return node.replica().write(offset, data, Replica::Source::elsewhere);
    std::memcpy(&node.copy()[offset], data.data(), data.size());
    node.replica().write(offset, node.copy().subspan(offset, data.size()),
                         Replica::Source::the_copy);
  }

  void write_to_area(Node& node, size_t area, std::vector<Area>& states, uint32_t number) {
    const size_t first = cluster_.below(words);
    Area& state = states.emplace_back(Area(states.back()));
    const auto part = std::span(state).subspan(first, 1 + cluster_.below(words - first));
    std::ranges::fill(part, number);
    write(node, area + first * 4, part);
  }

  // Reads an area, which must have all of its writes up to some point, and says which.
  uint32_t look(Node& node, size_t area) {
    const auto found = read<Area>(node, area);
    const uint32_t number = highest(found);
    require(found == states_.at(area).at(number), "a read sees whole writes, in order");
    require(number >= std::exchange(programs_[node.id].seen[area], number),
            "a read never goes back");
    return number;
  }

  void act(Node& node) {
    Replica& replica = node.replica();
    Program& program = programs_[node.id];
    const size_t own = area_of(node.id, lives_[node.id] - 1);
    std::vector<Area>& states = states_.at(own);
    const auto written = static_cast<uint32_t>(states.size() - 1);
    const size_t choice = cluster_.below(24);
    // Under the lock, a write to the member's own area might be refused.
    const bool may_write = replica.has_room() && !replica.lock().refuses_writes();
    const bool is_holder = program.locking == Locking::holding ||
                           (program.locking == Locking::waiting && replica.lock().is_granted());
    if (choice < 6) {
      const size_t word = word_of(static_cast<int>(cluster_.below(count_)));
      const auto value = read<uint32_t>(node, word);
      require(value >= std::exchange(program.seen[word], value) || !cluster_.has_true_dates ||
                  word == word_of(node.id),
              "an earlier life's write never replaces a later one's");
      (void)look(node, std::next(states_.begin(), cluster_.below(states_.size()))->first);
    } else if (choice < 9) {
      use_lock(node);
    } else if (!may_write || (is_holder && program.locking != Locking::holding)) {
      return;
    } else if (is_holder && choice == 19 && has_restarts_) {
      write(node, word_of(node.id), program.own_word = ++last_word_);
      program.may_lose_own_word = true;
    } else if (is_holder) {
      write_to_area(node, locked_area, tenures_[program.tenure].states, ++locked_writes_);
    } else if (choice < 19) {
      write_to_area(node, own, states, written + 1);
      require(look(node, own) == written + 1, "a writer has its own write at once");
    } else if (choice < 20) {
      write(node, word_of(node.id), program.own_word = ++last_word_);
      program.may_lose_own_word = false;
    } else if (choice < 22) {
      replica.notify(~bit(node.id), written * most_lives + lives_[node.id] - 1);
    } else if (program.flushes.size() < 2) {
      const bool has_token = token_holder_ == node.id && !has_restarts_;
      if (has_token) {
        require(read<uint32_t>(node, token_word) == token_, "a flush hands a byte over");
        write(node, token_word, ++token_);
        token_holder_ = -1;
      }
      program.flushes.push_back({replica.start_flush(), written, replica.members(), has_token});
      replica.advance();
    }
  }

  void use_lock(Node& node) {
    Program& program = programs_[node.id];
    Lock& lock = node.replica().lock();
    if (program.locking == Locking::no && lock.is_idle() && cluster_.one_in(2)) {
      lock.request();
      program.locking = Locking::waiting;
    } else if (program.locking == Locking::holding && cluster_.one_in(2)) {
      tenures_[program.tenure].is_released = true;
      lock.release();
      program.locking = Locking::releasing;
    } else if (program.locking == Locking::waiting && !lock.is_granted() && cluster_.one_in(10)) {
      lock.release();
      program.locking = Locking::no;
    }
    node.replica().advance();
  }

  void follow(Node& node) {
    follow_lock(node);
    follow_flushes(node);
    Replica& replica = node.replica();
    while (!replica.notifications().empty()) {
      const Notification taken = replica.notifications().take();
      ++tally_.notifications;
      require(look(node, area_of(taken.source, static_cast<int>(taken.value % most_lives))) >=
                  taken.value / most_lives,
              "a notification comes after the writes before it");
    }
    Members& listed = programs_[node.id].listed;
    while (!replica.events().empty()) {
      using Kind = ReflectiveEvent::Kind;
      const ReflectiveEvent event = replica.events().take();
      if (event.kind == Kind::lock_lost && programs_[node.id].may_lose_own_word)
        programs_[node.id].own_word = 0;
      if (event.kind == Kind::joined || event.kind == Kind::left) listed ^= bit(event.member);
      if (event.kind == Kind::left && !has_partitions_ && !has_restarts_)
        check_agreement(node, event.member);
      require(event.kind != Kind::conflict || has_restarts_ || !needs_majority_,
              "one writer at a time makes no conflict");
    }
    require(listed == replica.members(), "the events add up to members()");
  }

  void check_agreement(Node& node, int lost) {
    // One that the others do not know yet may bring more of its writes.
    if (is_anyone_joining_) return;
    const uint32_t ours = look(node, area_of(lost, 0));
    for (const int id : Each(living() & node.replica().members())) {
      require(look(*cluster_.node(id), area_of(lost, 0)) == ours,
              "survivors agree on a killed writer once it has left");
    }
  }

  void follow_lock(Node& node) {
    Program& program = programs_[node.id];
    Lock& lock = node.replica().lock();
    if (program.locking == Locking::waiting && lock.is_granted()) {
      program.locking = Locking::holding;
      program.tenure = lock.tenure();
      tenures_[program.tenure] = {.states = {read<Area>(node, locked_area)},
                                  .knew_of_loss = lock.lost_holder().has_value()};
      ++tally_.tenures;
      tally_.lost_holders += lock.lost_holder().has_value();
    } else if (program.locking == Locking::waiting && lock.was_replaced()) {
      lock.release();
      program.locking = Locking::no;
    } else if (program.locking == Locking::releasing && lock.is_idle()) {
      tenures_[program.tenure].stands = !lock.was_replaced();
      tally_.replaced += lock.was_replaced();
      program.locking = Locking::no;
    }
  }

  void follow_flushes(Node& node) {
    std::erase_if(programs_[node.id].flushes, [&](const Program::Flush& flush) {
      if (!node.replica().is_flushed(flush.stamp)) return false;
      ++tally_.flushes;
      const Members present = flush.listed & node.replica().members() & living();
      if (has_restarts_) return true;
      for (const int id : Each(present)) {
        require(look(*cluster_.node(id), area_of(node.id, 0)) >= flush.written,
                "after a flush every present member has the writes");
        if (flush.has_token && (token_holder_ < 0 || cluster_.one_in(2))) token_holder_ = id;
      }
      tally_.handovers += flush.has_token && token_holder_ != node.id;
      return true;
    });
  }

  // Everyone meets, and with a quorum gets the lock once more.
  void settle() {
    const Members all = living();
    const auto holds_for_all = [&](auto condition) {
      each_running([&](Node& node) { follow(node); });
      bool holds = true;
      for (const int id : Each(all)) holds &= condition(*cluster_.node(id), programs_[id]);
      return holds;
    };
    const auto have_met = [&](Node& node, Program& /*program*/) {
      return node.replica().has_joined() && node.replica().members() == all;
    };
    const auto is_done = [&](Node& node, Program& program) {
      if (program.locking == Locking::holding) use_lock(node);
      return program.locking == Locking::no && program.flushes.empty();
    };
    has_quorum_ = !needs_majority_ || std::popcount(all) > count_ / 2;
    cluster_.run_until([&] { return holds_for_all(have_met); }, "all to meet");
    if (has_quorum_) {
      cluster_.run_until([&] { return holds_for_all(is_done); }, "every call to return");
    }
    for (int quiet = 0; quiet < 200; ++quiet) cluster_.step();
    require(holds_for_all(have_met), "members that can reach each other stay together");
  }

  void check_survivors() {
    Node& first = *cluster_.node(*Each(living()));
    for (const int id : Each(living())) {
      Node& node = *cluster_.node(id);
      tally_.rejoins += node.replica().rejoins();
      std::vector<std::byte> all(node.copy().size());
      node.replica().read(0, all);
      require(std::memcmp(all.data(), node.copy().data(), all.size()) == 0,
              "plain loads agree with read");
      for (const auto& entry : states_) (void)look(node, entry.first);
      // With no quorum, a holder's writes may never be decided.
      if (node.replica().lock().holds_writes() || first.replica().lock().holds_writes()) continue;
      require(std::memcmp(all.data(), first.copy().data(), all.size()) == 0,
              "all copies end equal");
      const size_t own = area_of(id, lives_[id] - 1);
      require(look(first, own) + 1 == states_.at(own).size(),
              "no write of a living member is lost");
      const uint32_t own_word = programs_[id].own_word;
      require(own_word == 0 || read<uint32_t>(first, word_of(id)) == own_word,
              "a member's writes outrank those of its earlier lives");
    }
  }

  // Each holder finds what the last one found, with the first part of that one's writes.
  void check_tenures() {
    if (has_quorum_) {
      tenures_[UINT64_MAX] = {.states = {read<Area>(*cluster_.node(*Each(living())), locked_area)},
                              .knew_of_loss = true};
    }
    const Tenure* last = nullptr;
    for (const auto& [ballot, tenure] : tenures_) {
      if (last != nullptr) {
        const Area& found = tenure.states.front();
        require(std::ranges::count(last->states, found) != 0,
                "a replaced holder's writes are refused");
        require(!last->stands || found == last->states.back(), "writes under the lock stand");
        require(last->is_released || tenure.knew_of_loss, "the next holder hears of a lost one");
      }
      last = &tenure;
    }
  }

  Tally& tally_;
  const bool has_partitions_, has_restarts_, needs_majority_;
  const int count_;
  Cluster cluster_;
  std::vector<Program> programs_;
  std::vector<int> lives_;
  std::map<size_t, std::vector<Area>> states_;  // Of each writer's area, after each write.
  std::map<Ballot, Tenure> tenures_;
  uint32_t locked_writes_ = 0, last_word_ = 0, token_ = 0;
  int token_holder_ = 0;
  bool has_quorum_ = false, has_wiped_ = false, is_anyone_joining_ = false;
};

}  // namespace

void run_workload(unsigned seed, Tally& tally, Bug bug) { Workload(seed, tally, bug).run(); }

}  // namespace simulation
