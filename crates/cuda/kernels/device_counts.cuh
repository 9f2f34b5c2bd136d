// What the entry point of a kernel needs whose sizes follow from a count in the GPU's memory.

// Divides as the host's sizes do: toward minus infinity, and a zero divisor gives zero.
DEVICE i64 floor_of_quotient(i64 dividend, i64 divisor) {
  if (divisor == 0) return 0;
  const bool is_rounded_up = dividend % divisor != 0 && (dividend < 0) != (divisor < 0);
  return dividend / divisor - is_rounded_up;
}

template <class T> DEVICE T from_words(const i64* words) {
  T value;
  memcpy(&value, words, sizeof(T));
  return value;
}
