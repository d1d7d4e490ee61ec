// Heat spreads round a ring-shaped plate, of which each rank has some columns.
//   farwire run -n 4 -- ./halo
#include <algorithm>
#include <cstdio>
#include <farwire/farwire.hpp>
#include <numeric>
#include <vector>

constexpr size_t rows = 16, columns = 8, steps = 40;

// A grid has a column more on each side than `width`: the halo.
void spread(std::span<double> grid, size_t width) {
  const size_t pitch = width + 2;
  const std::vector<double> old(grid.begin(), grid.end());
  for (size_t row = 0; row < rows; ++row) {
    const size_t above = (row + rows - 1) % rows * pitch, below = (row + 1) % rows * pitch;
    for (size_t column = 1; column <= width; ++column) {
      const size_t here = row * pitch + column;
      grid[here] =
          (old[here] + old[here - 1] + old[here + 1] + old[above + column] + old[below + column]) /
          5;
    }
  }
}

std::vector<double> on_one_rank(size_t width) {
  std::vector<double> grid(rows * (width + 2));
  grid[1] = 1000;
  for (size_t step = 0; step < steps; ++step) {
    for (size_t start = 0; start < grid.size(); start += width + 2) {
      grid[start] = grid[start + width];
      grid[start + width + 1] = grid[start + 1];
    }
    spread(grid, width);
  }
  return grid;
}

int main() try {
  constexpr size_t pitch = columns + 2;
  farwire::Group group;
  const int left = (group.rank() + group.size() - 1) % group.size();
  const int right = (group.rank() + 1) % group.size();
  auto grid = group.allocate<double>(rows * pitch);
  if (group.rank() == 0) grid[1] = 1000;

  const farwire::Shape column(1, {{.count = rows, .local = pitch, .remote = pitch}});
  for (size_t step = 0; step < steps; ++step) {
    group.peer(left).put(grid.at(left) + columns + 1, grid.span().subspan(1), column);
    group.peer(right).put(grid.at(right), grid.span().subspan(columns), column);
    group.barrier();  // Every halo has arrived.
    spread(grid, columns);
    group.barrier();  // Every halo has been used.
  }

  const size_t width = columns * group.size();
  const std::vector<double> expected = on_one_rank(width);
  double heat = 0;
  for (size_t row = 0; row < rows; ++row) {
    const auto mine = grid.span().subspan(row * pitch + 1, columns);
    const double* same = &expected[row * (width + 2) + 1 + columns * group.rank()];
    if (!std::equal(mine.begin(), mine.end(), same)) throw std::logic_error("the result differs");
    heat = std::accumulate(mine.begin(), mine.end(), heat);
  }
  const std::vector<double> all = group.all_gather(heat);
  if (group.rank() == 0) {
    std::printf("%d ranks, %zu steps: heat %.3f, as on one rank\n", group.size(), steps,
                std::accumulate(all.begin(), all.end(), 0.0));
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
