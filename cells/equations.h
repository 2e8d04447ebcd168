// The cells' element-wise maths, written once for the CPU and CUDA.
//
// V is a scalar on the GPU and a SIMD vector on the CPU. `Math` is a type of the backend's own,
// which keeps instruction sets from sharing a symbol. On the GPU it gives Activate its Sigmoid and
// Tanh, where the CPU activates a whole row at a time. Norms need a whole row, so the backends
// apply them between these functions.
#ifndef LN_CELLS_EQUATIONS_H_
#define LN_CELLS_EQUATIONS_H_

#ifdef __CUDACC__
#define LN_EQUATION __device__ __forceinline__
#else
#define LN_EQUATION inline __attribute__((always_inline))
#endif

namespace ln {

template <class Math, class V>
struct LstmGates {
  V i, f, g, q;

  static LN_EQUATION LstmGates Activate(V i, V f, V g, V q) {
    return {Math::Sigmoid(i), Math::Sigmoid(f), Math::Tanh(g), Math::Sigmoid(q)};
  }

  // The cell state before its norm.
  LN_EQUATION V Raw(V c) const { return f * c + i * g; }

  // `squashed` is the tanh of the normalised cell state.
  LN_EQUATION V Output(V squashed) const { return q * squashed; }

  // The gradient that reaches the normalised cell state through the output.
  LN_EQUATION V NormGradient(V squashed, V doutput) const {
    return doutput * q * (1 - squashed * squashed);
  }

  // Gradients of Activate's four arguments. That of `c` is draw * f.
  LN_EQUATION LstmGates Backward(V c, V squashed, V doutput, V draw) const {
    return {draw * g * i * (1 - i), draw * c * f * (1 - f), draw * i * (1 - g * g),
            doutput * squashed * q * (1 - q)};
  }
};

template <class Math, class V>
struct GruGates {
  V z, r, n;

  // Gradients of Activate's four arguments, and of `h`.
  struct Gradients {
    V z, r, input_n, recurrent_n, h;
  };

  // What `n` is the tanh of.
  static LN_EQUATION V Candidate(V input_n, V r, V recurrent_n) {
    return input_n + r * recurrent_n;
  }

  // `z` and `r` are sums of the input and recurrent sides; `n` needs its two sides apart.
  static LN_EQUATION GruGates Activate(V z, V r, V input_n, V recurrent_n) {
    const V reset = Math::Sigmoid(r);
    return {Math::Sigmoid(z), reset, Math::Tanh(Candidate(input_n, reset, recurrent_n))};
  }

  LN_EQUATION V Output(V h) const { return z * h + (1 - z) * n; }

  LN_EQUATION Gradients Backward(V h, V recurrent_n, V doutput) const {
    const V dn = doutput * (1 - z) * (1 - n * n);
    return {doutput * (h - n) * z * (1 - z), dn * recurrent_n * r * (1 - r), dn, dn * r,
            doutput * z};
  }
};

// To ±bound. A NaN stays a NaN.
template <class Math, class V>
LN_EQUATION V Clip(V x, V bound) {
  x = x > bound ? bound : x;
  return x < -bound ? -bound : x;
}

// The gradient of Clip's argument, from that of its result.
template <class Math, class V>
LN_EQUATION V ClipGradient(V x, V bound, V dclipped) {
  return Clip<Math>(x, bound) == x ? dclipped : dclipped * 0;
}

// Exact for weights of 0 and 1, which are all that training uses.
template <class Math, class V>
LN_EQUATION V Zoneout(V weight, V old_h, V new_h) {
  return weight * old_h + (1 - weight) * new_h;
}

}  // namespace ln

#endif  // LN_CELLS_EQUATIONS_H_
