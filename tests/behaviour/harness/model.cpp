#include "harness/model.hpp"

#include <algorithm>
#include <cstring>
#include <ostream>

namespace behaviour::model {
namespace {

constexpr unsigned every_right = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                 IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr size_t closed_area = area_count - 1;

ibv_wc_opcode completion_of(const Request& request) {
  switch (request.opcode) {
    case IBV_WR_RDMA_READ: return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return IBV_WC_FETCH_ADD;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return IBV_WC_COMP_SWAP;
    default: return request.is_send() ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Batch& batch) {
  for (const Request& it : batch.requests) {
    out << "  side " << batch.actor << " id " << it.id << ": opcode " << it.opcode << ", "
        << it.size << " bytes at " << it.local << ", area " << it.area << " + " << it.offset
        << (it.is_fenced ? ", fenced" : "") << ", mistake " << static_cast<int>(it.mistake) << "\n";
  }
  return out;
}

World::World(unsigned seed) : random_(seed) {
  for (Side& side : sides_) {
    side.memory.resize(memory_size);
    uint64_t word = random_();
    for (uint8_t* at = side.memory.data(); at != side.memory.data() + memory_size; at += 8) {
      word = word * 6364136223846793005 + 1442695040888963407;
      std::memcpy(at, &word, sizeof word);
    }
    for (size_t index = 0; index < area_count; ++index) side.areas[index] = make_area(index);
  }
}

// Near the sizes at which a wire changes its way.
size_t World::some_size() {
  constexpr std::array<size_t, 7> edges{1, 8, 200, 1024, 4096, 16384, slice_size - 3};
  return below(4) == 0 ? below(slice_size) : edges[below(edges.size())] - 1 + below(3);
}

// They overlap, and start and end within pages.
Area World::make_area(size_t index) {
  const size_t size = slice_size + 16 + below(slice_size);
  return {below(open_size - size) / 8 * 8, size,
          index == closed_area ? unsigned{IBV_ACCESS_LOCAL_WRITE} : every_right};
}

Request World::make_request(const Batch& batch, Mistake mistake, bool has_send_with_immediate) {
  constexpr std::array opcodes{
      IBV_WR_RDMA_WRITE,         IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
      IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_SEND,      IBV_WR_SEND_WITH_IMM,
      IBV_WR_RDMA_WRITE_WITH_IMM};
  const Side& target = sides_[1 - batch.actor];
  Request request{.id = ++last_id_,
                  .opcode = opcodes[below(mistake == Mistake::none ? opcodes.size() : 4)],
                  .local = open_size + batch.requests.size() * slice_size,
                  .size = std::max<size_t>(some_size(), mistake == Mistake::none ? 0 : 2),
                  .segments = 1 + below(3),
                  .area = mistake == Mistake::right ? closed_area : below(closed_area),
                  .is_signalled = below(2) == 0,
                  .mistake = mistake};
  if (mistake == Mistake::alignment) request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (mistake == Mistake::long_send) request.opcode = IBV_WR_SEND;
  if (mistake == Mistake::local_key) request.opcode = IBV_WR_RDMA_WRITE;
  if (request.opcode == IBV_WR_SEND_WITH_IMM && !has_send_with_immediate)
    request.opcode = IBV_WR_SEND;
  if (request.is_send()) {
    const size_t room = target.receives.front().size;
    request.size = mistake == Mistake::long_send ? room + 1 : std::min(request.size, room);
  }
  if (request.is_atomic()) request.size = 8, request.segments = 1;
  if (mistake == Mistake::stale_key) request.area = batch.renewed_area.value();

  const Area& area = target.areas[request.area];
  const size_t last_offset = area.size - request.size;
  request.offset = below(4) == 0 ? last_offset : below(last_offset);
  if (request.is_atomic()) request.offset = below(3) * 8;
  if (mistake == Mistake::alignment) request.offset += 4;
  if (mistake == Mistake::bounds)
    request.offset = request.is_atomic() ? area.size / 8 * 8 : last_offset + 1;
  request.operand = random_();
  if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP && mistake == Mistake::none && below(2) == 0) {
    std::memcpy(&request.operand, &target.memory[area.offset + request.offset], 8);
  }
  request.is_inline =
      below(2) == 0 && request.size <= 200 && !request.fetches() && mistake == Mistake::none;

  // Without a fence, what a Read or an atomic finds may already show a later request's change.
  const auto is_fetching_it = [&](const Request& earlier) {
    const size_t ours = area.offset + request.offset;
    const size_t theirs = target.areas[earlier.area].offset + earlier.offset;
    return earlier.fetches() && ours < theirs + earlier.size && theirs < ours + request.size;
  };
  request.is_fenced = std::ranges::any_of(batch.requests, is_fetching_it);
  return request;
}

void World::execute(const Request& request, Batch& batch) {
  Side& target = sides_[1 - batch.actor];
  uint8_t* local = &sides_[batch.actor].memory[request.local];
  uint8_t* remote = &target.memory[target.areas[request.area].offset + request.offset];
  if (request.is_send()) remote = &target.memory[target.receives.front().offset];
  if (request.fetches()) std::memcpy(local, remote, request.size);
  if (!request.fetches()) std::memcpy(remote, local, request.size);
  if (request.is_atomic()) {
    uint64_t word = 0;
    std::memcpy(&word, remote, sizeof word);
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      word += request.operand;
    } else if (word == request.operand) {
      word = ~word;
    }
    std::memcpy(remote, &word, sizeof word);
  }
  if (request.is_send() || request.has_immediate()) {
    batch.targets_completions.push_back(
        {target.receives.front().id, IBV_WC_SUCCESS,
         request.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, request.size,
         request.has_immediate() ? std::optional(request.id) : std::nullopt});
    target.receives.pop_front();
  }
  if (!request.is_signalled) return;
  batch.actors_completions.push_back(
      {request.id, IBV_WC_SUCCESS, completion_of(request),
       request.fetches() ? std::optional(request.size) : std::nullopt});
}

void World::fail(const Request& request, Batch& batch) {
  Side& target = sides_[1 - batch.actor];
  ibv_wc_status status = IBV_WC_REM_ACCESS_ERR;
  if (request.mistake == Mistake::local_key) status = IBV_WC_LOC_PROT_ERR;
  if (request.mistake == Mistake::alignment) status = IBV_WC_REM_INV_REQ_ERR;
  if (request.mistake == Mistake::long_send) {
    status = IBV_WC_REM_INV_REQ_ERR;
    const Receive receive = target.receives.front();
    target.receives.pop_front();
    batch.targets_completions.push_back({receive.id, IBV_WC_LOC_LEN_ERR});
    batch.undefined_offset = receive.offset, batch.undefined_size = receive.size;
  }
  // iWARP places a Write's segments until it meets the one that is out of bounds.
  if (request.mistake == Mistake::bounds && request.opcode == IBV_WR_RDMA_WRITE) {
    batch.undefined_offset = target.areas[request.area].offset + request.offset;
    batch.undefined_size = request.size - 1;
  }
  batch.actors_completions.push_back({request.id, status});
  if (request.mistake == Mistake::local_key) return;
  for (const Receive& receive : target.receives) {
    batch.targets_completions.push_back({receive.id, IBV_WC_WR_FLUSH_ERR});
  }
}

Batch World::next_batch(bool has_send_with_immediate) {
  Batch batch{.actor = static_cast<int>(below(2)),
              .refused_call = static_cast<unsigned>(below(14)),
              .mistake = below(15) == 0 ? static_cast<Mistake>(1 + below(6)) : Mistake::none};
  if (batch.mistake == Mistake::stale_key || below(6) == 0) {
    const size_t index = *(batch.renewed_area = below(closed_area));
    for (Side& side : sides_) side.areas[index] = make_area(index);
  }
  for (auto& receives = sides_[1 - batch.actor].receives; receives.size() < receive_slices;) {
    const size_t slice = most_requests + receives_posted_[batch.actor]++ % receive_slices;
    receives.push_back({++last_id_, open_size + slice * slice_size, some_size(), 1 + below(3)});
    batch.new_receives.push_back(receives.back());
  }

  const size_t count = 1 + below(most_requests);
  const size_t mistaken = batch.mistake == Mistake::none ? count + 1 : below(count);
  for (size_t index = 0; index <= count; ++index) {
    // An empty Read comes last, whose completion shows that all before it has taken effect.
    const Request request =
        index == count ? Request{.id = ++last_id_, .opcode = IBV_WR_RDMA_READ, .is_signalled = true}
                       : make_request(batch, index == mistaken ? batch.mistake : Mistake::none,
                                      has_send_with_immediate);
    batch.requests.push_back(request);
    if (index < mistaken) execute(request, batch);
    if (index == mistaken) fail(request, batch);
    if (index > mistaken) batch.actors_completions.push_back({request.id, IBV_WC_WR_FLUSH_ERR});
  }
  return batch;
}

}  // namespace behaviour::model
