// Transposes a square matrix, of which each rank has some of the rows, in two ways.
//   farwire run -n 4 -- ./transpose
#include <algorithm>
#include <cstdio>
#include <farwire/farwire.hpp>
#include <numeric>
#include <vector>

constexpr size_t rows = 64;  // Of each rank.

int main() try {
  farwire::Group group;
  const size_t side = rows * group.size(), first = rows * group.rank();
  std::vector<double> matrix(rows * side);
  std::iota(matrix.begin(), matrix.end(), first * side);

  // One-sided: each square block goes straight to its place, with its two strides swapped.
  auto result = group.allocate<double>(rows * side);
  const farwire::Shape turned(1, {{rows, 1, side}, {rows, side, 1}});
  for (int rank = 0; rank < group.size(); ++rank) {
    group.peer(rank).put(result.at(rank) + first, std::span(matrix).subspan(rows * rank), turned);
  }
  group.barrier();

  // Collective: a rank's block is some whole columns, and what arrives is the same for its rows.
  std::vector<double> columns(matrix.size());
  for (size_t i = 0; i < columns.size(); ++i) columns[i] = matrix[i % rows * side + i / rows];
  const std::vector<double> blocks = group.all_to_all(columns);

  size_t wrong = 0;
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < side; ++column) {
      const auto expected = static_cast<double>(column * side + first + row);
      if (result[row * side + column] != expected) ++wrong;
      if (blocks[(column / rows * rows + row) * rows + column % rows] != expected) ++wrong;
    }
  }
  if (group.all_reduce(wrong) != 0) throw std::logic_error("the result is wrong");
  if (group.rank() == 0) std::printf("%d ranks: transposed %zu rows\n", group.size(), side);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
