// The only kernels that compute: those of `(torch.ones(n) == x).all()` on a few floats, with which
// a program checks an all-reduce before it times one. The layouts are those of the rig's torch.
#include "values.h"

#include <algorithm>
#include <cstring>

#include "machine.h"

namespace sim {

struct Fill {  // FillFunctor<float>
  float value;
};

struct Comparison {  // AUnaryFunctor of CompareEqFunctor<float>
  enum { EQUAL, UNEQUAL } kind;
  float scalar;
};

struct Reduction {  // ReduceOp<bool> in ATen/native/cuda/Reduce.cuh
  int operation, element_bytes, inputs, outputs;
  char launch_and_strides[960];
  const bool *from;
  bool *to;
};

template <typename Value>
static Value argument(void **arguments, int index) {
  return *static_cast<Value *>(arguments[index]);
}

static std::function<void()> elementwise_effect(const char *name, void **arguments) {
  unsigned count = argument<int>(arguments, 0);
  auto **tensors = static_cast<void **>(arguments[2]);  // the output comes first
  if (count > Group::MESSAGE_FLOATS) return {};
  if (strstr(name, "FillFunctorIfE")) {
    auto *to = static_cast<float *>(tensors[0]);
    return [=, fill = argument<Fill>(arguments, 1)] { std::fill_n(to, count, fill.value); };
  }
  if (strstr(name, "AUnaryFunctorIffb") && strstr(name, "CompareEqFunctorIfE")) {
    auto *to = static_cast<bool *>(tensors[0]);
    auto *from = static_cast<float *>(tensors[1]);
    return [=, test = argument<Comparison>(arguments, 1)] {
      for (unsigned i = 0; i < count; i++)
        to[i] = (from[i] == test.scalar) == (test.kind == Comparison::EQUAL);
    };
  }
  return {};
}

std::function<void()> effect_of_kernel(const char *name, void **arguments) {
  if (strstr(name, "vectorized_elementwise_kernel")) return elementwise_effect(name, arguments);
  if (!strstr(name, "ReduceOpIb") || !strstr(name, "and_kernel_cuda")) return {};
  auto all = argument<Reduction>(arguments, 0);
  if (all.outputs != 1) return {};
  return [all] { *all.to = std::count(all.from, all.from + all.inputs, false) == 0; };
}

}  // namespace sim
