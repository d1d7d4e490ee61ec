#include "abi/rsocket/poll_set.hpp"

namespace farwire::rsocket {

class PollSet::EntryWatch final : public Socket::Poll {
 public:
  EntryWatch(int descriptor, std::shared_ptr<Socket> watched, const Entry& entry)
      : Poll(*watched, static_cast<short>(entry.event.events & (EPOLLIN | EPOLLOUT | EPOLLRDHUP))),
        fd(descriptor),
        socket(std::move(watched)),
        reported_at_(entry.reported_at) {}

  bool look() override {
    Poll::look();
    if (activity == reported_at_) found = 0;
    return found != 0;
  }

  const int fd;
  const std::shared_ptr<Socket> socket;

 private:
  std::optional<uint64_t> reported_at_;
};

class PollSet::ChangeWatch final : public Watch {
 public:
  explicit ChangeWatch(PollSet& set) : set_(set), seen_(set.changes_) {}

  bool look() override {
    const std::lock_guard lock(set_.lock_);
    return set_.changes_ != seen_;
  }
  Instant start_sleeping(int alarm, std::vector<pollfd>& /*descriptors*/) override {
    const std::lock_guard lock(set_.lock_);
    set_.sleepers_.add(alarm);
    return never;
  }
  void stop_sleeping(int alarm, std::span<const pollfd> /*descriptors*/) override {
    const std::lock_guard lock(set_.lock_);
    set_.sleepers_.remove(alarm);
  }

 private:
  PollSet& set_;
  uint64_t seen_;
};

int PollSet::control(int operation, int fd, const std::shared_ptr<Socket>& socket,
                     epoll_event* event) {
  if (!socket) return epoll_ctl(descriptor(), operation, fd, event) == 0 ? 0 : -errno;
  if (operation != EPOLL_CTL_DEL && event == nullptr) return -EFAULT;
  const std::lock_guard lock(lock_);
  // An entry may be left from a closed socket that had this number.
  const auto found = entries_.find(fd);
  const bool is_there = found != entries_.end() && found->second.socket.lock() == socket;
  if (operation != EPOLL_CTL_ADD && operation != EPOLL_CTL_MOD && operation != EPOLL_CTL_DEL) {
    return -EINVAL;
  }
  if (is_there == (operation == EPOLL_CTL_ADD)) return is_there ? -EEXIST : -ENOENT;
  if (operation == EPOLL_CTL_DEL) {
    entries_.erase(found);
  } else {
    entries_[fd] = {socket, *event};
  }
  ++changes_;
  sleepers_.wake();
  return 0;
}

int PollSet::wait(std::span<epoll_event> events, Instant deadline) {
  for (;;) {
    std::unique_lock lock(lock_);
    ChangeWatch changes(*this);
    std::deque<EntryWatch> entries;
    std::vector<Watch*> watches{&changes};
    std::erase_if(entries_, [](const auto& entry) { return entry.second.socket.expired(); });
    for (const auto& [fd, entry] : entries_) {
      auto socket = entry.socket.lock();
      if (socket && !entry.is_spent) watches.push_back(&entries.emplace_back(fd, socket, entry));
    }
    lock.unlock();

    pollfd kernels{descriptor(), POLLIN};
    const int error = await_any(watches, {&kernels, 1}, deadline);
    if (error != 0) return error == ETIMEDOUT ? 0 : -error;
    // Each kind gets a share of a short list.
    const int share = static_cast<int>(events.size() + (turn_ % 2)) / 2;
    const int ordinary =
        kernels.revents == 0 || share == 0 ? 0 : epoll_wait(descriptor(), events.data(), share, 0);
    if (ordinary < 0) return -errno;
    const size_t count = ordinary + report(entries, events.subspan(ordinary));
    if (count != 0) return static_cast<int>(count);
  }
}

size_t PollSet::report(const std::deque<EntryWatch>& watches, std::span<epoll_event> events) {
  const std::lock_guard lock(lock_);
  size_t count = 0;
  const size_t first = turn_++;
  for (size_t step = 0; step < watches.size() && count < events.size(); ++step) {
    const EntryWatch& watch = watches[(first + step) % watches.size()];
    const auto found = entries_.find(watch.fd);
    if (watch.found == 0 || found == entries_.end()) continue;
    Entry& entry = found->second;
    if ((watch.found & POLLNVAL) != 0) {
      entries_.erase(found);
      continue;
    }
    const uint32_t ready =
        static_cast<uint16_t>(watch.found) & (entry.event.events | EPOLLERR | EPOLLHUP);
    if (ready == 0 || entry.is_spent || entry.reported_at == watch.activity) continue;
    events[count++] = {ready, entry.event.data};
    entry.is_spent = (entry.event.events & EPOLLONESHOT) != 0;
    if ((entry.event.events & EPOLLET) != 0) entry.reported_at = watch.activity;
  }
  return count;
}

}  // namespace farwire::rsocket
