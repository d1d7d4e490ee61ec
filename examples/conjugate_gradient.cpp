// Solves Poisson's equation on a square by conjugate gradients. Each rank has some of the rows.
//   farwire run -n 4 -- ./conjugate_gradient
#include <cmath>
#include <cstdio>
#include <farwire/farwire.hpp>
#include <numeric>
#include <vector>

using Vector = std::vector<double>;
constexpr size_t side = 48;

class Laplacian {
 public:
  explicit Laplacian(farwire::Group& group)
      : group_(group), edges_(group.allocate<double>(2 * side)) {}

  // Each product must be followed by a reduction, so that no rank overwrites edges that are in use.
  Vector times(const Vector& x) {
    const int above = group_.rank() - 1, below = group_.rank() + 1;
    const std::span rows(x);
    if (above >= 0) group_.peer(above).put(edges_.at(above) + side, rows.first(side));
    if (below < group_.size()) group_.peer(below).put(edges_.at(below), rows.last(side));
    group_.barrier();
    Vector y(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const size_t column = i % side;
      const double up = i >= side ? x[i - side] : edges_[column];
      const double down = i + side < x.size() ? x[i + side] : edges_[side + column];
      const double left = column > 0 ? x[i - 1] : 0, right = column + 1 < side ? x[i + 1] : 0;
      y[i] = 4 * x[i] - up - down - left - right;
    }
    return y;
  }

 private:
  farwire::Group& group_;
  farwire::Symmetric<double> edges_;  // The row above this rank's, and the one below.
};

double dot(farwire::Group& group, const Vector& a, const Vector& b) {
  return group.all_reduce(std::inner_product(a.begin(), a.end(), b.begin(), 0.0));
}

int main() try {
  farwire::Group group;
  const size_t first = side * group.rank() / group.size() * side;
  const size_t count = side * (group.rank() + 1) / group.size() * side - first;
  if (count == 0) throw std::invalid_argument("there are more ranks than rows");
  Laplacian matrix(group);

  // The right side is made from a known solution.
  Vector known(count), x(count);
  for (size_t i = 0; i < count; ++i) known[i] = std::sin(0.37 * static_cast<double>(first + i));
  Vector residual = matrix.times(known), direction = residual;
  double norm = dot(group, residual, residual);
  int steps = 0;
  for (; norm > 1e-20 && steps < 1000; ++steps) {
    const Vector image = matrix.times(direction);
    const double length = norm / dot(group, direction, image);
    for (size_t i = 0; i < count; ++i) {
      x[i] += length * direction[i];
      residual[i] -= length * image[i];
    }
    const double last_norm = std::exchange(norm, dot(group, residual, residual));
    for (size_t i = 0; i < count; ++i) direction[i] = residual[i] + norm / last_norm * direction[i];
  }

  double error = 0;
  for (size_t i = 0; i < count; ++i) error = std::max(error, std::abs(x[i] - known[i]));
  error = group.all_reduce(error, farwire::Op::max);
  if (!(norm <= 1e-20 && error < 1e-8)) throw std::logic_error("the solution is wrong");
  if (group.rank() == 0) std::printf("%d ranks: solved in %d steps\n", group.size(), steps);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
