// One block's tile of a matrix product. `x(row, depth)` and `y(column, depth)` point to elements,
// so a convolution is a product too. `finish(row, column, sum)` takes each result.

template <class I> struct Tile { I top, left, rows, columns, begin, end; };

// Which of a slab's SPAN by DEPTH cells a thread fetches. Neighbours fetch neighbours in memory.
template <int SPAN, int DEPTH, int THREADS, bool IS_DEPTH_MINOR> struct Share {
  static constexpr int COUNT = SPAN * DEPTH / THREADS;
  static DEVICE int cell(int n) { return threadIdx.x + n * THREADS; }
  static DEVICE int across(int n) { return IS_DEPTH_MINOR ? cell(n) / DEPTH : cell(n) % SPAN; }
  static DEVICE int deep(int n) { return IS_DEPTH_MINOR ? cell(n) % DEPTH : cell(n) / SPAN; }
};

template <class T, class I, class At> DEVICE T padded(At at, I line, I lines, I depth, I end) {
  return line < lines && depth < end ? read(at(line, depth)) : T{};
}

// 16 by 16 threads, each with HIGH by WIDE sums. A slab is fetched while the last is multiplied.
template <class T, int HIGH, int WIDE, bool X_MINOR, bool Y_MINOR, class I, class X, class Y, class F>
DEVICE void multiply_tile(Tile<I> tile, X x, Y y, F finish) {
  constexpr int DEPTH = 16, X_PITCH = 16 * HIGH + 4, Y_PITCH = 16 * WIDE + 1;
  typedef Share<16 * HIGH, DEPTH, 256, X_MINOR> XS;
  typedef Share<16 * WIDE, DEPTH, 256, Y_MINOR> YS;
  SHARED(T, xs, DEPTH * X_PITCH);
  SHARED(T, ys, DEPTH * Y_PITCH);
  const int row = threadIdx.x / 16 * HIGH, column = threadIdx.x % 16;
  T sums[HIGH][WIDE] = {}, next_x[HIGH], next_y[WIDE];
  for (I at = tile.begin;; at += DEPTH) {
#pragma unroll
    for (int n = 0; n < HIGH; ++n)
      next_x[n] = padded<T, I>(x, tile.top + XS::across(n), tile.rows, at + XS::deep(n), tile.end);
#pragma unroll
    for (int n = 0; n < WIDE; ++n)
      next_y[n] = padded<T, I>(y, tile.left + YS::across(n), tile.columns, at + YS::deep(n), tile.end);
    if (at > tile.begin) {
#pragma unroll 4
      for (int k = 0; k < DEPTH; ++k) {
        const auto lefts = read((const Pack<T, HIGH>*)(xs + k * X_PITCH + row));
#pragma unroll
        for (int j = 0; j < WIDE; ++j) {
          const T right = read(ys + k * Y_PITCH + column + 16 * j);
#pragma unroll
          for (int i = 0; i < HIGH; ++i) sums[i][j] = multiply_add(lefts.at[i], right, sums[i][j]);
        }
      }
      __syncthreads();
    }
    if (at >= tile.end) break;
#pragma unroll
    for (int n = 0; n < HIGH; ++n) write(xs + XS::deep(n) * X_PITCH + XS::across(n), next_x[n]);
#pragma unroll
    for (int n = 0; n < WIDE; ++n) write(ys + YS::deep(n) * Y_PITCH + YS::across(n), next_y[n]);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < HIGH; ++i)
#pragma unroll
    for (int j = 0; j < WIDE; ++j) {
      const I m = tile.top + row + i, n = tile.left + column + 16 * j;
      if (m < tile.rows && n < tile.columns) finish(m, n, sums[i][j]);
    }
}

// Tensor cores take 32-bit words: two 16-bit floats, or one f32 rounded to TF32.
template <class T, class I, class At> DEVICE u32 padded_word(At at, I line, I lines, I depth, I end) {
  const T first = padded<T, I>(at, line, lines, depth, end);
  if constexpr (sizeof(T) == 4) return to_tf32_bits(first);
  else return first.bits | (u32)padded<T, I>(at, line, lines, depth + 1, end).bits << 16;
}

DEVICE void mma(f16, f32* sums, const u32* x, const u32* y) { mma_f16(sums, x, y); }
DEVICE void mma(bf16, f32* sums, const u32* x, const u32* y) { mma_bf16(sums, x, y); }
DEVICE void mma(f32, f32* sums, const u32* x, const u32* y) { mma_tf32(sums, x, y); }

// A tile of 64 by 64, of which each of four warps has a quarter.
template <class T, bool X_MINOR, bool Y_MINOR, class I, class X, class Y, class F>
DEVICE void multiply_tile_on_tensor_cores(Tile<I> tile, X x, Y y, F finish) {
  constexpr int WORDS = 16, PITCH = WORDS + 4, PER_WORD = 4 / sizeof(T);
  typedef Share<64, WORDS, 128, X_MINOR> XS;
  typedef Share<64, WORDS, 128, Y_MINOR> YS;
  SHARED(u32, xs, 64 * PITCH);
  SHARED(u32, ys, 64 * PITCH);
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int top = warp / 2 * 32, left = warp % 2 * 32;
  f32 sums[2][4][4] = {};
  u32 next_x[XS::COUNT], next_y[YS::COUNT];
  for (I at = tile.begin;; at += WORDS * PER_WORD) {
#pragma unroll
    for (int n = 0; n < XS::COUNT; ++n) {
      const I x_depth = at + XS::deep(n) * PER_WORD, y_depth = at + YS::deep(n) * PER_WORD;
      next_x[n] = padded_word<T, I>(x, tile.top + XS::across(n), tile.rows, x_depth, tile.end);
      next_y[n] = padded_word<T, I>(y, tile.left + YS::across(n), tile.columns, y_depth, tile.end);
    }
    if (at > tile.begin) {
#pragma unroll
      for (int word = 0; word < WORDS; word += 8)
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const u32* p = xs + (top + 16 * i + group) * PITCH + word + member;
          const u32 lefts[] = {read(p), read(p + 8 * PITCH), read(p + 4), read(p + 8 * PITCH + 4)};
#pragma unroll
          for (int j = 0; j < 4; ++j) {
            const u32* q = ys + (left + 8 * j + group) * PITCH + word + member;
            const u32 rights[] = {read(q), read(q + 4)};
            mma(T{}, sums[i][j], lefts, rights);
          }
        }
      __syncthreads();
    }
    if (at >= tile.end) break;
#pragma unroll
    for (int n = 0; n < XS::COUNT; ++n) {
      write(xs + XS::across(n) * PITCH + XS::deep(n), next_x[n]);
      write(ys + YS::across(n) * PITCH + YS::deep(n), next_y[n]);
    }
    __syncthreads();
  }
#pragma unroll
  for (int cell = 0; cell < 32; ++cell) {
    const int i = cell / 16, j = cell / 4 % 4, k = cell % 4;
    const I m = tile.top + top + 16 * i + group + k / 2 * 8;
    const I n = tile.left + left + 8 * j + 2 * member + k % 2;
    if (m < tile.rows && n < tile.columns) finish(m, n, sums[i][j][k]);
  }
}
