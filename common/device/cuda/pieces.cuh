// How kernels walk over matrices. A card reaches its bandwidth only if each thread moves 16 bytes at a time, so a
// kernel's body is written for a *piece* of a row: four neighbours where sizes and addresses allow, or else one number.
#pragma once

#include <cuda_bf16.h>

#include <bit>

#include "common/device/cuda/grid.cuh"

#define WEFT_FUNCTOR __device__ inline

namespace weft::cuda {

// A card has no instruction that divides whole numbers.
class Divisor {
 public:
  struct Result {
    int64_t quotient, remainder;
  };

  Divisor(int64_t value = 1) : value_(value), inverse_(UINT64_MAX / value) {}

  // Of a number that is not negative.
  WEFT_FUNCTOR Result divide(int64_t number) const {
    const auto guess = static_cast<int64_t>(static_cast<__uint128_t>(static_cast<uint64_t>(number)) * inverse_ >> 64U);
    const int64_t rest = number - guess * value_;
    return rest < value_ ? Result{guess, rest} : Result{guess + 1, rest - value_};
  }

 private:
  int64_t value_;
  uint64_t inverse_;
};

template <int kWidth, class T = float>
struct alignas(kWidth * sizeof(T)) Pack {
  WEFT_FUNCTOR T& operator[](int lane) { return lanes[lane]; }
  WEFT_FUNCTOR T operator[](int lane) const { return lanes[lane]; }

  T lanes[kWidth];
};

template <class Function, int kWidth, class T, class... Others>
WEFT_FUNCTOR auto lanewise(Function function, const Pack<kWidth, T>& first, const Others&... others) {
  Pack<kWidth, decltype(function(first[0], others[0]...))> result;
  for (int lane = 0; lane < kWidth; ++lane) result[lane] = function(first[lane], others[lane]...);
  return result;
}

#define WEFT_PACK_OPERATOR(sign)                                                          \
  template <int kWidth>                                                                   \
  WEFT_FUNCTOR Pack<kWidth> operator sign(const Pack<kWidth>& a, const Pack<kWidth>& b) { \
    return lanewise([](float x, float y) { return x sign y; }, a, b);                     \
  }                                                                                       \
  template <int kWidth>                                                                   \
  WEFT_FUNCTOR Pack<kWidth> operator sign(const Pack<kWidth>& a, float b) {               \
    return lanewise([b](float x) { return x sign b; }, a);                                \
  }
WEFT_PACK_OPERATOR(+)
WEFT_PACK_OPERATOR(-)
WEFT_PACK_OPERATOR(*)
#undef WEFT_PACK_OPERATOR

template <int kWidth>
WEFT_FUNCTOR float total_of(const Pack<kWidth>& pack) {
  float total = pack[0];
  for (int lane = 1; lane < kWidth; ++lane) total += pack[lane];
  return total;
}

// Numbers that may be kept as bfloat16, or "none".
struct Numbers {
  explicit Numbers(const Place& place) : address(place.address), narrow(place.type == DataType::kBFloat16) {}

  WEFT_FUNCTOR explicit operator bool() const { return address != nullptr; }

  void* address;
  bool narrow;
};

template <int kCount>
struct Piece {
  static constexpr int kWidth = kCount;
  using Values = Pack<kWidth>;

  // The same piece of another matrix, or of a list.
  WEFT_FUNCTOR Piece moved_to(int64_t position) const { return {row, column, position}; }
  WEFT_FUNCTOR Piece in_row() const { return moved_to(column); }

  template <class T>
  WEFT_FUNCTOR Pack<kWidth, T> of(const T* numbers) const {
    return *reinterpret_cast<const Pack<kWidth, T>*>(numbers + at);
  }
  WEFT_FUNCTOR Values of(const Numbers& numbers) const {
    if (!numbers.narrow) return of(static_cast<const float*>(numbers.address));
    return lanewise([](__nv_bfloat16 x) { return __bfloat162float(x); },
                    of(static_cast<const __nv_bfloat16*>(numbers.address)));
  }
  WEFT_FUNCTOR Values or_zeros(const float* numbers) const { return numbers != nullptr ? of(numbers) : Values{}; }

  template <class T>
  WEFT_FUNCTOR void put(T* numbers, const Pack<kWidth, T>& values) const {
    *reinterpret_cast<Pack<kWidth, T>*>(numbers + at) = values;
  }
  WEFT_FUNCTOR void put(const Numbers& numbers, const Values& values) const {
    if (!numbers.narrow) return put(static_cast<float*>(numbers.address), values);
    put(static_cast<__nv_bfloat16*>(numbers.address), lanewise([](float x) { return __float2bfloat16_rn(x); }, values));
  }

  // Of its first number: `at` is the position in a dense matrix.
  int64_t row, column, at;
};

// Calls use(a Piece) with the widest kind that suits rows of this many columns.
template <class Use>
void with_widest_piece(const Launcher& launcher, int64_t columns, Use use) {
  launcher.aligned&& columns % 4 == 0 ? use(Piece<4>{}) : use(Piece<1>{});
}

template <class P, class Body>
struct PieceKernel {
  WEFT_FUNCTOR void operator()(int64_t i) const {
    const auto [row, index] = pieces_in_row.divide(i);
    body(P{row, index * P::kWidth, i * P::kWidth});
  }

  Divisor pieces_in_row;
  Body body;
};

// Calls body(piece) for each piece of a matrix, in any order.
template <class Body>
void for_each_piece(const Launcher& launcher, int64_t rows, int64_t columns, Body body) {
  if (columns == 0) return;
  with_widest_piece(launcher, columns, [&]<class P>(P) {
    for_each(launcher, rows * columns / P::kWidth, PieceKernel<P, Body>{columns / P::kWidth, body});
  });
}

// A crew, and the row that it works on.
template <class P>
struct Row {
  template <class Term>
  WEFT_FUNCTOR float sum(Term term) const {
    return crew.reduce(
        pieces, 0.0F, [&](int64_t i) { return total_of(term(piece(i))); }, [](float a, float b) { return a + b; });
  }

  // Stores compute(piece) for each piece.
  template <class Compute>
  WEFT_FUNCTOR void fill(const Numbers& out, Compute compute) const {
    crew.transform(
        pieces, [&](int64_t i) { return compute(piece(i)); },
        [&](int64_t i, const P::Values& values) { piece(i).put(out, values); });
  }

  WEFT_FUNCTOR P piece(int64_t i) const { return {index, i * P::kWidth, (index * pieces + i) * P::kWidth}; }

  Crew crew;
  int64_t index, pieces;
};

template <class P, class Body>
struct RowKernel {
  WEFT_FUNCTOR void operator()(const Crew& crew, int64_t row) const { body(Row<P>{crew, row, pieces}); }

  int64_t pieces;
  Body body;
};

// Calls body(a Row) for each row of a matrix.
template <class Body>
void for_each_row_of_pieces(const Launcher& launcher, int64_t rows, int64_t columns, Body body) {
  with_widest_piece(launcher, columns, [&]<class P>(P) {
    for_each_row(launcher, rows, columns / P::kWidth, RowKernel<P, Body>{columns / P::kWidth, body});
  });
}

// Two sums that are taken in one pass.
template <class T>
struct Two {
  WEFT_FUNCTOR Two operator+(const Two& other) const { return {first + other.first, second + other.second}; }

  T first, second;
};

template <class T>
WEFT_FUNCTOR Two<T> two(const T& first, const T& second = {}) {
  return {first, second};
}

// The stages of sum_columns.
template <class P, class Term>
struct PieceTerm {
  WEFT_FUNCTOR Two<typename P::Values> operator()(int64_t row, int64_t i) const {
    return term(P{row, i * P::kWidth, row * columns + i * P::kWidth});
  }

  int64_t columns;
  Term term;
};

template <class Finish>
struct PieceFinish {
  template <int kWidth>
  WEFT_FUNCTOR void operator()(int64_t part, int64_t i, const Two<Pack<kWidth>>& sums) const {
    for (int lane = 0; lane < kWidth; ++lane) {
      const int64_t column = i * kWidth + lane;
      if (partial == nullptr) {
        finish(column, sums.first[lane], sums.second[lane]);
      } else {
        partial[part * columns + column] = {sums.first[lane], sums.second[lane]};
      }
    }
  }

  int64_t columns;
  Two<float>* partial;
  Finish finish;
};

struct PartTerm {
  WEFT_FUNCTOR Two<double> operator()(int64_t part, int64_t column) const {
    const Two<float> sums = partial[part * columns + column];
    return {sums.first, sums.second};
  }

  int64_t columns;
  const Two<float>* partial;
};

template <class Finish>
struct PartFinish {
  WEFT_FUNCTOR void operator()(int64_t /*part*/, int64_t column, const Two<double>& sums) const {
    finish(column, sums.first, sums.second);
  }

  Finish finish;
};

// Sums term(piece), a Two of values, over the rows, and calls finish(column, first, second). Blocks first sum some rows
// each, and their sums are then added in double precision. The order is fixed by the sizes and the alignment.
template <class Term, class Finish>
void sum_columns(Launcher& launcher, int64_t rows, int64_t columns, Term term, Finish finish) {
  // As many as an H100 runs at once.
  constexpr int64_t kBlocks = 528;
  // For a thread. Up to the first, a second launch would take longer than it saves.
  constexpr int64_t kRowsInOneStage = 16;
  constexpr int64_t kFewestRows = 4;
  with_widest_piece(launcher, columns, [&]<class P>(P) {
    const int64_t pieces = columns / P::kWidth;
    const auto across = static_cast<int64_t>(std::min<uint64_t>(std::bit_ceil<uint64_t>(pieces), 64 / P::kWidth));
    const int64_t turns = rows / (kBlock / across);
    const int64_t parts =
        turns <= kRowsInOneStage ? 1 : std::clamp<int64_t>(kBlocks / ceil_div(pieces, across), 1, turns / kFewestRows);
    auto* partial = parts > 1 ? launcher.take<Two<float>>(parts * columns) : nullptr;
    for_each_column(launcher, rows, pieces, parts, across, PieceTerm<P, Term>{columns, term},
                    PieceFinish<Finish>{columns, partial, finish});
    if (parts > 1)
      for_each_column(launcher, parts, columns, 1, columns > 512 ? 8 : 2, PartTerm{columns, partial},
                      PartFinish<Finish>{finish});
  });
}

}  // namespace weft::cuda
