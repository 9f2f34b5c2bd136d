"""Cases for the trees, linear models, SVMs and preprocessing of ai.onnx.ml. Usage: classical.py [FOLDER]"""

import json

import numpy as np
from writing import case, main

RNG = np.random.default_rng(0)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def node(name, **attributes):
    listed = (f"{key}={json.dumps(np.array(value).tolist())}" for key, value in attributes.items())
    return f"ai.onnx.ml.{name}<{', '.join(listed)}>"


def numbers(count):
    return RNG.normal(size=count).round(2)


def forest(role, targets_of_trees, weigh=numbers):
    """Trees of uneven depth with every comparison. Their splits are whole, so that the rows meet them exactly."""
    nodes = []
    leaves = []
    for tree, targets in enumerate(targets_of_trees):
        # Each branch takes the place of a leaf, and brings two more.
        children = [None]
        for _ in range(2 + 2 * tree):
            newest = [at for at, pair in enumerate(children) if not pair][-3:]
            children[RNG.choice(newest)] = (len(children), len(children) + 1)
            children += [None, None]
        for at, pair in enumerate(children):
            mode = MODES[len(nodes) % 6] if pair else "LEAF"
            nodes.append([tree, at, mode, RNG.integers(3), float(RNG.integers(-1, 2)), *(pair or (0, 0)), at % 2])
            leaves += [] if pair else [[tree, at, target, weigh(1)[0]] for target in targets]
    node_names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    names = [f"nodes_{name}" for name in node_names.split()]
    names += [f"{role}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


def whole_with_gaps(values):
    return np.where(np.abs(values) > 1.6, np.nan, values.round())


def regressor(**attributes):
    return node("TreeEnsembleRegressor", n_targets=3, **forest("target", [[0, 1], [1], [0], [1]]), **attributes)


def classifier(labels, targets_of_trees, weigh=numbers, **attributes):
    trees = forest("class", targets_of_trees, weigh)
    return node("TreeEnsembleClassifier", classlabels_int64s=labels, **trees, **attributes)


def shares(count):
    return RNG.uniform(0, 0.5, count).round(2)


ROWS = dict(n=24, x=whole_with_gaps)
case(
    "tree_regressors",
    f"""(float[n,3] x) => (a, b, c, d) {{
    a = {regressor(base_values=[0.5, -1.0, 0.0])}(x)
    b = {regressor(aggregate_function="AVERAGE", post_transform="LOGISTIC", base_values=[0.5, -1.0, 0.0])}(x)
    c = {regressor(aggregate_function="MIN", post_transform="SOFTMAX_ZERO")}(x)
    d = {regressor(aggregate_function="MAX")}(x) }}""",
    ROWS,
)
case(
    "tree_classifiers",
    f"""(float[n,3] x) => (a, sa, b, sb, c, sc, d, sd) {{
    a, sa = {classifier([7, 3, 5], [[0], [1], [2], [0]], post_transform="SOFTMAX", base_values=numbers(3))}(x)
    b, sb = {classifier([4, 9], [[0], [0]], shares)}(x)
    c, sc = {classifier([4, 9], [[0], [0]], post_transform="LOGISTIC", base_values=[0.3])}(x)
    d, sd = {classifier([0, 1], [[0], [0]])}(x) }}""",
    ROWS,
)
case(
    "tree_sets",
    """(double[n,2] x) => (y) {
    y = ai.onnx.ml.TreeEnsemble<n_targets=2, aggregate_function=0, tree_roots=[0, 2], nodes_featureids=[0, 1, 1],
        nodes_modes=uint8[3] {6, 0, 6}, nodes_splits=double[3] {0, 0.5, 0}, nodes_missing_value_tracks_true=[0, 1, 0],
        membership_values=double[8] {1, -1, 4, 7, nan, 0, 1, nan}, nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1], nodes_falsenodeids=[2, 1, 4], nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 0], leaf_weights=double[5] {1, 10, 100, 1000, 10000}>(x) }""",
    ROWS,
    domains={"ai.onnx.ml": 5},
)

THREE = dict(classlabels_ints=[7, 3, 5], coefficients=numbers(9), intercepts=numbers(3))
NAMED = dict(classlabels_strings=["no", "yes"], coefficients=numbers(6), intercepts=numbers(2))
case(
    "linear_models",
    f"""(float[n,3] x) => (a, sa, sb, c, d, e) {{
    a, sa = {node("LinearClassifier", **THREE, multi_class=1, post_transform="SOFTMAX")}(x)
    unread, sb = {node("LinearClassifier", **NAMED, post_transform="LOGISTIC")}(x)
    c = {node("LinearRegressor", targets=2, coefficients=numbers(6), intercepts=numbers(2))}(x)
    d = {node("LinearRegressor", coefficients=numbers(3))}(x)
    e = {node("LinearRegressor", coefficients=[0.1, 0.0, 0.0], intercepts=[0.5], post_transform="PROBIT")}(x) }}""",
    dict(n=6, x=lambda values: np.sign(values) + values / 2),
    tolerance=1e-4,
)


def machine(counts, kernel, gives_probabilities=False):
    pairs = len(counts) * (len(counts) - 1) // 2
    chances = dict(prob_a=-1 - shares(pairs), prob_b=numbers(pairs)) if gives_probabilities else {}
    return node(
        "SVMClassifier",
        classlabels_ints=np.arange(len(counts)) + 5,
        vectors_per_class=counts,
        support_vectors=numbers(3 * sum(counts)),
        coefficients=numbers(sum(counts) * (len(counts) - 1)),
        rho=numbers(pairs) / 4,
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **chances,
    )


VECTORS = dict(n_supports=2, support_vectors=numbers(6), coefficients=numbers(2), kernel_params=[0.3, 0.5, 2.0])
case(
    "support_vector_machines",
    f"""(float[n,3] x) => (a, sa, b, sb, c, sc, d, sd, e, f, g) {{
    a, sa = {machine([2, 1, 3, 2], "RBF")}(x) b, sb = {machine([2, 2], "POLY")}(x)
    c, sc = {machine([1, 2, 2], "SIGMOID", True)}(x) d, sd = {machine([2, 1], "LINEAR", True)}(x)
    e = {node("SVMRegressor", **VECTORS, rho=[0.2], kernel_type="RBF")}(x)
    f = {node("SVMRegressor", **VECTORS, rho=[0.2], kernel_type="SIGMOID", one_class=1)}(x)
    g = {node("SVMRegressor", coefficients=numbers(3), rho=[0.2], kernel_params=[0.0, 0.0, 0.0])}(x) }}""",
    dict(n=6),
)
case(
    "preprocessing",
    """(float[n,3] x, int64[n,2] k) => (a, b, c, d, e, f, g, h, i) {
    a = ai.onnx.ml.Imputer<imputed_value_floats=[5.0, 6.0, 7.0], replaced_value_float=nan>(x)
    b = ai.onnx.ml.Imputer<imputed_value_int64s=[9], replaced_value_int64=2>(k)
    c = ai.onnx.ml.Normalizer(a) d = ai.onnx.ml.Normalizer<norm="L1">(k) e = ai.onnx.ml.Normalizer<norm="L2">(a)
    f = ai.onnx.ml.OneHotEncoder<cats_int64s=[3, 0, 2]>(k)
    g = ai.onnx.ml.LabelEncoder<keys_int64s=[3, -5, 1, 8, 0], values_floats=[0.5, 1.5, 2.5, 3.5, 4.5],
        default_float=9.0>(k)
    h = ai.onnx.ml.LabelEncoder<keys_floats=[1.0, nan, -1.0], values_int64s=[4, 5, 6]>(x)
    i = ai.onnx.ml.FeatureVectorizer<inputdimensions=[2, 3]>(a, d) }""",
    dict(n=12, x=whole_with_gaps, k=lambda values: values % 4),
    domains={"ai.onnx.ml": 4},
)

if __name__ == "__main__":
    main()
