// A stable merge sort, on keys that compare as unsigned integers.

struct alignas(16) Record { u64 key; i64 position; };

template <class T> DEVICE u64 sort_key(T x) { return (u64)x ^ (u64)((T)-1 < (T)0) << 63; }

// Adding zero makes the two zeros equal. NaN comes last.
DEVICE u64 sort_key(f64 x) {
  const i64 bits = __double_as_longlong(x + 0.0);
  return x != x ? ~0ull : bits < 0 ? ~(u64)bits : (u64)bits ^ 1ull << 63;
}

DEVICE u64 sort_key(f32 x) { return sort_key((f64)x); }

// Each record counts, by bisection, those of the neighbouring run that come before it.
DEVICE void merge_runs(const Record* from, Record* to, i64 item, i64 length, i64 run) {
  const i64 at = item % length, row = item - at, pair = at - at % (2 * run);
  const bool is_left = at < pair + run;
  const i64 other = is_left ? minimum(pair + run, length) : pair;
  const Record own = read(from + item);
  i64 low = other, high = minimum(other + run, length);
  while (low < high) {
    const i64 middle = (low + high) / 2;
    const u64 key = read(&from[row + middle].key);
    if (is_left ? key < own.key : key <= own.key) low = middle + 1;
    else high = middle;
  }
  write(to + row + pair + at % run + (low - other), own);
}
