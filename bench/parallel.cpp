// Times two ranks of the C++ API, and prints the seconds for one operation:
// bench-parallel KIND BYTES COUNT. `allreduce` and `accumulate` are those of bench-mpi. `shape` and
// `packed` transpose a square into the other rank, by a Shape and by hand.
#include <atomic>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "farwire/farwire.hpp"
#include "process.hpp"

int main(int argc, char** argv) try {
  using namespace farwire;
  if (argc != 4) throw std::invalid_argument("usage: bench-parallel KIND BYTES COUNT");
  const std::string kind = argv[1];
  const size_t size = std::stoul(argv[2]) / sizeof(double);
  const int count = std::stoi(argv[3]);
  const auto side = static_cast<size_t>(std::sqrt(size));
  Group group;
  std::vector<double> data(size), packed(size);
  const auto target = group.allocate<double>(size);
  const auto rounds_done = group.allocate<int>(1);
  Connection& other = group.peer(1 - group.rank());

  const std::map<std::string, std::function<void()>> steps{
      {"allreduce", [&] { group.all_reduce(data); }},
      {"accumulate", [&] { other.accumulate(target.at(1), data); }},
      {"shape",
       [&] {
         other.put(target.at(1), data, Shape(1, {{side, side, 1}, {side, 1, side}}));
       }},
      {"packed", [&] {
         for (size_t row = 0; row < side; ++row) {
           for (size_t at = 0; at < side; ++at) packed[row * side + at] = data[at * side + row];
         }
         other.put(target.at(1), packed);
       }}};
  const std::function<void()>& step = steps.at(kind);
  const bool is_one_sided = kind != "allreduce";
  double seconds = 0;
  for (const int round : {1, 2}) {
    group.barrier();
    if (is_one_sided && group.rank() == 1) {
      while (kind == "accumulate" && std::atomic_ref(rounds_done[0]) != round) continue;
      continue;
    }
    const double start = bench::wall_seconds();
    for (int left = round == 1 ? count / 10 + 1 : count; left != 0; --left) {
      step();
      if (is_one_sided) other.flush();
    }
    seconds = (bench::wall_seconds() - start) / count;
    if (is_one_sided) other.put(rounds_done.at(1), round);
  }
  group.barrier();
  if (group.rank() == 0) std::printf("%g\n", seconds);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench-parallel: %s\n", error.what());
  return 1;
}
