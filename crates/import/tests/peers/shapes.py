"""Cases for shapes that a file declares more strictly than its graph needs. Usage: shapes.py [FOLDER]"""

from writing import case, main

case(
    "one_name_for_two_lengths",
    """(float[b,s,4] source, float[b,s,4] target, float[b,1,s] mask) => (y, both) {
    t = Transpose<perm=[0,2,1]>(source) p = MatMul(target, t) m = Add(p, mask) w = Softmax(m) y = MatMul(w, source)
    both = Concat<axis=1>(source, target) }""",
    dict(b=2, s=3),
    dict(b=2, s=3, target=lambda values: values[:, :2]),
)
case(
    "one_time_step_for_a_batch",
    """(float[b,3] x, float[b] step) => (y, z) {
    column = Unsqueeze(step, one) y = Add(x, column) s = Shape<end=1>(x) z = Expand(step, s) }""",
    dict(b=2),
    dict(b=2, step=[0.5]),
)
case(
    "squeezes_without_axes",
    """(float[n,1,3] x, float[n,3] skip, float[2,t,1] series) => (y, z) <int64[2] rows = {2, -1}> {
    a = Squeeze(x) unrelated = Neg(skip) r = Softmax<axis=0>(a) y = Add(r, unrelated)
    b = Squeeze(series) e = Exp(b) z = Reshape(e, rows) }""",
    dict(n=1, t=3),
    dict(n=2, t=1),
)

if __name__ == "__main__":
    main()
