#pragma once

#include "common/device/cuda/tuner.h"

namespace weft::cuda {

// One of a convolution's three tensors, made from the other two. All three are channels-last, the weight too.
struct Convolution {
  enum Side : uint8_t { kInput, kWeight, kOutput };

  // With kOutput it is the convolution itself, and otherwise a gradient.
  Side made;
  // By side.
  std::array<Shape, 3> shapes;
  std::array<Place, 3> places;
  Window window;
  // Whether fp32 factors may be cut to TF32's ten bits.
  bool loose = false;

  std::string name() const;
  double products() const;
  Convolution with_stand_ins(const Tuner::StandIn& stand_in) const;
};

// By a matrix product, which takes neither groups nor dilation.
bool can_unfold(const Convolution& convolution);
void convolve_unfolded(Launcher& launcher, const Convolution& convolution);

// Convolutions, by cuDNN's graph interface.
class Convolutions {
 public:
  Convolutions(Tuner& tuner, cudaStream_t stream);
  ~Convolutions();

  // Whether the library has a way that is exact enough and repeats bit for bit.
  bool offers(const Convolution& convolution);
  void convolve(Launcher& launcher, const Convolution& convolution);

  static std::string version();

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace weft::cuda
