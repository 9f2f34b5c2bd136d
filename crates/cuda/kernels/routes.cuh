// What the two kernels of a routed product share.

// The matrix that a row chose.
DEVICE int choice_of(const Args& a, idx row) { return int(greatest<i64>(least<i64>(a.choices[row], a.matrices() - 1), 0)); }
