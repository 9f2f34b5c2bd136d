//! Ensembles of decision trees. All rows walk down all trees together, a few levels in each `Map`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tk_ir::{DType, Dim, ReduceKind, Result, Tensor, ensure};

use super::predictors::{Classes, Transform, as_rows, numbers};
use super::{ML, Operator, items, one};
use crate::Attribute;
use crate::build::{Builder, Ex, Val};
use crate::call::Call;
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    one(
        "TreeEnsemble",
        "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs \
         nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits \
         nodes_trueleafs nodes_truenodeids post_transform tree_roots",
        ensemble,
    )
    .of(ML),
    items(
        "TreeEnsembleClassifier",
        "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights class_weights_as_tensor \
         classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids nodes_hitrates \
         nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids \
         nodes_truenodeids nodes_values nodes_values_as_tensor post_transform",
        classifier,
    )
    .of(ML),
    one(
        "TreeEnsembleRegressor",
        "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids \
         nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids \
         nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids target_nodeids \
         target_treeids target_weights target_weights_as_tensor",
        regressor,
    )
    .of(ML),
];

const LEVELS_IN_A_MAP: usize = 4;

/// The comparisons in the order of their numbers, each with whether it holds below, at and above the split.
const COMPARISONS: [(&str, [bool; 3]); 6] = [
    ("BRANCH_LEQ", [true, true, false]),
    ("BRANCH_LT", [true, false, false]),
    ("BRANCH_GTE", [false, true, true]),
    ("BRANCH_GT", [false, false, true]),
    ("BRANCH_EQ", [false, true, false]),
    ("BRANCH_NEQ", [true, false, true]),
];
const NOT_EQUAL: usize = 5;
const MEMBER: usize = 6;

/// The ways to combine the trees, in the order of their numbers.
const AGGREGATES: [&str; 4] = ["AVERAGE", "SUM", "MIN", "MAX"];

#[derive(Clone, Default)]
struct Node {
    feature: i64,
    split: f64,
    /// The next node for a feature that is below the split, at it, above it, or NaN. A leaf leads to itself.
    next: [usize; 4],
    /// A leaf's weight for each target that it counts toward.
    weights: BTreeMap<usize, f64>,
}

impl Node {
    fn leaf(position: usize) -> Self {
        Self { next: [position; 4], ..Self::default() }
    }

    fn branch(feature: i64, split: f64, mode: usize, [yes, no]: [usize; 2], missing_is_true: bool) -> Result<Self> {
        let (_, holds) = COMPARISONS.get(mode).ok_or_else(|| invalid!("{mode} is not a mode of a node"))?;
        let [below, at, above] = *holds;
        let next = [below, at, above, missing_is_true || mode == NOT_EQUAL].map(|holds| if holds { yes } else { no });
        Ok(Self { feature, split, next, ..Self::default() })
    }
}

struct Forest {
    nodes: Vec<Node>,
    roots: Vec<usize>,
}

/// Lists of integers that must be given, and have this length.
fn columns<const N: usize>(n: &Call, names: [&str; N], length: usize) -> Result<[Vec<i64>; N]> {
    let mut columns = [const { Vec::new() }; N];
    for (column, name) in columns.iter_mut().zip(names) {
        *column = n.needs(name)?.ints(name)?.unwrap_or_default();
        ensure!(column.len() == length, "{name} has {} values, but must have {length}", column.len());
    }
    Ok(columns)
}

fn missing_is_true(n: &Call) -> Result<impl Fn(usize) -> bool> {
    let flags = n.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    Ok(move |node: usize| flags.get(node).is_some_and(|&flag| flag != 0))
}

fn position(number: i64, count: usize, what: &str) -> Result<usize> {
    usize::try_from(number).ok().filter(|&at| at < count).ok_or_else(|| invalid!("there is no {what} {number}"))
}

impl Forest {
    /// The older operators name each node by its tree and its id. `role` begins the names of the leaves' attributes.
    fn from_ids(n: &Call, role: &str, targets: usize) -> Result<Self> {
        let read = |value: &Attribute| if let Attribute::Texts(modes) = value { Some(modes.clone()) } else { None };
        let modes = n.needs("nodes_modes")?.attribute("nodes_modes", "names", read)?.unwrap_or_default();
        let names = ["nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids"];
        let [trees, ids, features, yes, no] = columns(n, names, modes.len())?;
        let splits = numbers(n, "nodes_values")?;
        ensure!(splits.len() == modes.len(), "nodes_values does not have a value for each node");
        let missing_is_true = missing_is_true(n)?;
        let positions: HashMap<(i64, i64), usize> = trees.iter().copied().zip(ids).zip(0..).collect();
        let find = |tree: i64, id: i64| {
            positions.get(&(tree, id)).copied().ok_or_else(|| invalid!("tree {tree} has no node {id}"))
        };

        let mut nodes = Vec::new();
        let mut roots = BTreeMap::new();
        for (at, mode) in modes.iter().enumerate() {
            roots.entry(trees[at]).or_insert(at);
            nodes.push(match COMPARISONS.iter().position(|(name, _)| name.as_bytes() == mode) {
                Some(mode) => {
                    let children = [find(trees[at], yes[at])?, find(trees[at], no[at])?];
                    Node::branch(features[at], splits[at], mode, children, missing_is_true(at))?
                }
                None if mode == "LEAF" => Node::leaf(at),
                None => return Err(unsupported!("the mode {:?} of a node", String::from_utf8_lossy(mode))),
            });
        }

        let weights = numbers(n, &format!("{role}_weights"))?;
        let names = ["treeids", "nodeids", "ids"].map(|name| format!("{role}_{name}"));
        let [trees, ids, owners] = columns(n, names.each_ref().map(String::as_str), weights.len())?;
        for (at, weight) in weights.into_iter().enumerate() {
            let leaf = &mut nodes[find(trees[at], ids[at])?];
            *leaf.weights.entry(position(owners[at], targets, role)?).or_default() += weight;
        }
        Ok(Self { nodes, roots: roots.into_values().collect() })
    }

    /// `TreeEnsemble` lists its branches and its leaves apart, and names them by position.
    fn from_positions(n: &Call, targets: usize) -> Result<Self> {
        let modes = numbers(n, "nodes_modes")?;
        let splits = numbers(n, "nodes_splits")?;
        let weights = numbers(n, "leaf_weights")?;
        ensure!(splits.len() == modes.len(), "nodes_splits does not have a value for each node");
        let names =
            ["nodes_featureids", "nodes_truenodeids", "nodes_trueleafs", "nodes_falsenodeids", "nodes_falseleafs"];
        let [features, yes, yes_is_leaf, no, no_is_leaf] = columns(n, names, modes.len())?;
        let [owners] = columns(n, ["leaf_targetids"], weights.len())?;
        let missing_is_true = missing_is_true(n)?;
        let members = numbers(n, "membership_values")?;
        let mut sets = members.split(|member| member.is_nan());
        let child = |number: i64, is_leaf: i64| match is_leaf {
            0 => position(number, modes.len(), "node"),
            _ => position(number, weights.len(), "leaf").map(|leaf| modes.len() + leaf),
        };

        let roots = n.needs("tree_roots")?.ints("tree_roots")?.unwrap_or_default();
        let roots = roots.into_iter().map(|root| child(root, 0)).collect::<Result<_>>()?;
        let mut forest = Self { nodes: (0..modes.len() + weights.len()).map(Node::leaf).collect(), roots };
        for (leaf, &weight) in weights.iter().enumerate() {
            forest.nodes[modes.len() + leaf].weights.insert(position(owners[leaf], targets, "target")?, weight);
        }
        for (at, &mode) in modes.iter().enumerate() {
            let children = [child(yes[at], yes_is_leaf[at])?, child(no[at], no_is_leaf[at])?];
            forest.nodes[at] = if mode as usize == MEMBER {
                let mut set = sets.next().ok_or_else(|| invalid!("membership_values has too few sets"))?.to_vec();
                set.sort_by(f64::total_cmp);
                let search = forest.add_search(features[at], &set, children);
                let missing = children[usize::from(!missing_is_true(at))];
                Node { feature: features[at], next: [search, search, search, missing], ..Node::default() }
            } else {
                Node::branch(features[at], splits[at], mode as usize, children, missing_is_true(at))?
            };
        }
        Ok(forest)
    }

    /// Adds a binary search through sorted members, and gives its first node.
    fn add_search(&mut self, feature: i64, members: &[f64], [yes, no]: [usize; 2]) -> usize {
        let middle = members.len() / 2;
        let Some(&split) = members.get(middle) else { return no };
        let below = self.add_search(feature, &members[..middle], [yes, no]);
        let above = self.add_search(feature, &members[middle + 1..], [yes, no]);
        self.nodes.push(Node { feature, split, next: [below, yes, above, no], ..Node::default() });
        self.nodes.len() - 1
    }

    /// The most steps from a root to a leaf, and the leaves under it.
    fn explore(&self, root: usize) -> Result<(usize, BTreeSet<usize>)> {
        let mut seen = BTreeSet::new();
        let mut leaves = BTreeSet::new();
        let mut level = BTreeSet::from([root]);
        let mut depth = 0;
        loop {
            seen.extend(level.iter().copied());
            ensure!(depth < seen.len(), "the nodes of a tree form a cycle");
            let (ends, branches): (Vec<usize>, Vec<usize>) =
                level.iter().partition(|&&at| self.nodes[at].next == [at; 4]);
            leaves.extend(ends);
            if branches.is_empty() {
                return Ok((depth, leaves));
            }
            level = branches.into_iter().flat_map(|at| self.nodes[at].next).collect();
            depth += 1;
        }
    }

    /// The leaf that each row reaches in each tree, as `[rows, trees]`.
    fn walk(&self, b: &mut Builder, x: &Val, depth: usize) -> Result<Val> {
        let features: Vec<i64> = self.nodes.iter().map(|node| node.feature).collect();
        ensure!(
            features.iter().all(|&feature| i32::try_from(feature).is_ok() && feature >= 0),
            "a feature's number is impossible"
        );
        let needed = features.iter().max().map_or(0, |last| last + 1);
        b.require_le(&needed.into(), &x.shape[1], "the trees read more features than the input has")?;
        let features = Val::list(features);
        let splits = table(self.nodes.iter().map(|node| node.split).collect(), x.dtype)?;
        let next = Val::list(self.nodes.iter().flat_map(|node| node.next).map(|at| at as i64).collect());
        let step = |node: Ex| {
            let value = x.at([Ex::index(0), features.at([node.clone()])]);
            let split = splits.at([node.clone()]);
            let side = value.ge(&split).cast(DType::I64) + value.gt(&split).cast(DType::I64);
            next.at([node * 4 + value.is_nan().select(Ex::int(3), side)])
        };
        let shape = [x.shape[0].clone(), self.roots.len().into()];
        let mut nodes = Val::list(self.roots.iter().map(|&root| root as i64).collect());
        for done in (0..depth).step_by(LEVELS_IN_A_MAP) {
            nodes = b.map(&shape, (done..depth).take(LEVELS_IN_A_MAP).fold(nodes.ex(), |node, _| step(node)))?;
        }
        b.expand(&nodes, &shape)
    }

    /// The `[rows, targets]` that the trees give. A target that no leaf counts toward is zero.
    fn scores(&self, b: &mut Builder, x: &Val, targets: usize, aggregate: &str) -> Result<Val> {
        let (kind, neutral) = match aggregate {
            "MIN" => (ReduceKind::Min, f64::INFINITY),
            "MAX" => (ReduceKind::Max, f64::NEG_INFINITY),
            _ => (ReduceKind::Sum, 0.0),
        };
        // Each leaf has a run of weights, one for each target of its tree. Boosted trees have only one target each,
        // so a target reads only its own trees: a list of the tree and the place in that run.
        let mut weights = vec![neutral];
        let mut runs = vec![0; self.nodes.len()];
        let mut voters: BTreeMap<usize, Vec<[i64; 2]>> = BTreeMap::new();
        let mut depth = 0;
        let trees = self.roots.iter().map(|&root| self.explore(root)).collect::<Result<Vec<_>>>()?;
        let shares_leaves = trees.iter().map(|tree| tree.1.len()).sum::<usize>()
            > trees.iter().flat_map(|tree| &tree.1).collect::<BTreeSet<_>>().len();
        for (tree, (own_depth, leaves)) in trees.iter().enumerate() {
            depth = depth.max(*own_depth);
            let owners: BTreeSet<usize> = match shares_leaves {
                true => self.targets(),
                false => leaves.iter().flat_map(|&leaf| self.nodes[leaf].weights.keys().copied()).collect(),
            };
            for (place, &target) in owners.iter().enumerate() {
                voters.entry(target).or_default().push([tree as i64, place as i64]);
            }
            for &leaf in leaves {
                runs[leaf] = weights.len() as i64;
                weights.extend(owners.iter().map(|target| self.nodes[leaf].weights.get(target).unwrap_or(&neutral)));
            }
        }
        let listed = voters.keys().next_back().map_or(1, |last| last + 1);
        let most = voters.values().map(Vec::len).max().unwrap_or(1);
        let padded = (0..listed).flat_map(|target| {
            let own = voters.get(&target).into_iter().flatten().copied();
            own.chain(std::iter::repeat([-1, 0])).take(most).flatten()
        });
        let voters = Val::from(Tensor::new([listed, most, 2], tk_ir::memory::collect(listed * most * 2, padded)?));

        let leaves = self.walk(b, x, depth)?;
        let [tree, place] = [0, 1].map(|part| voters.at([Ex::index(1), Ex::index(2), Ex::int(part)]));
        let run = Val::list(runs).at([leaves.along(1, tree.clone())]);
        let votes = (tree.ge(0) & Ex::index(1).lt(listed)).select(run + place, 0);
        let votes = b.map(&[x.shape[0].clone(), targets.into(), most.into()], table(weights, x.dtype)?.at([votes]))?;
        let total = b.reduce(&votes, kind, [2]).and_then(|total| b.remove_axis(&total, 2))?;
        match aggregate {
            "SUM" => Ok(total),
            "AVERAGE" => b.each(&total / self.roots.len()),
            _ => b.each(total.ex().equals(neutral).select(total.ex().same(0), &total)),
        }
    }

    /// The targets that any leaf counts toward.
    fn targets(&self) -> BTreeSet<usize> {
        self.nodes.iter().flat_map(|node| node.weights.keys().copied()).collect()
    }
}

fn table(values: Vec<f64>, dtype: DType) -> Result<Val> {
    Ok(tk_reference::cast(&Tensor::new([values.len()], values), dtype)?.into())
}

fn with_base(b: &mut Builder, scores: Val, base: Vec<f64>) -> Result<Val> {
    if base.is_empty() { Ok(scores) } else { b.map(&scores.shape, &scores + &table(base, scores.dtype)?) }
}

fn ensemble(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = as_rows(b, n.input(0)?)?;
    let targets = n.given_count("n_targets")?;
    let aggregate = AGGREGATES[position(n.int("aggregate_function", 1)?, AGGREGATES.len(), "aggregate_function")?];
    let scores = Forest::from_positions(n, targets)?.scores(b, &x, targets, aggregate)?;
    let scores = Transform::numbered(n.int("post_transform", 0)?)?.apply(b, &scores)?;
    b.cast(&scores, n.input(0)?.dtype)
}

fn regressor(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = as_rows(b, n.input(0)?)?;
    let targets = n.given_count("n_targets")?;
    let aggregate = n.choice("aggregate_function", "SUM AVERAGE MIN MAX")?;
    let scores = Forest::from_ids(n, "target", targets)?.scores(b, &x, targets, aggregate)?;
    let scores = with_base(b, scores, numbers(n, "base_values")?)?;
    let scores = Transform::of(n)?.apply(b, &scores)?;
    b.cast(&scores, DType::F32)
}

fn classifier(b: &mut Builder, n: &Call) -> Result<Vec<Item>> {
    let x = as_rows(b, n.input(0)?)?;
    let classes = Classes::of(n, "classlabels_int64s")?;
    let forest = Forest::from_ids(n, "class", classes.count)?;
    let transform = Transform::of(n)?;
    let base = numbers(n, "base_values")?;
    let scores = forest.scores(b, &x, classes.count, "SUM")?;
    let voted: Vec<usize> = forest.targets().into_iter().collect();
    let (2, &[only]) = (classes.count, &voted[..]) else {
        let scores = with_base(b, scores, base)?;
        let shown = transform.apply(b, &scores)?;
        return classes.outputs(b, &scores, &shown);
    };
    // Two classes with one score: that of the second class. It is a probability if no weight is negative and no
    // logistic function follows, and a margin otherwise.
    let score = b.narrow(&scores, 1, only, Dim::ONE)?;
    let score = with_base(b, score, base.get(only).or(base.first()).copied().into_iter().collect())?;
    let is_positive = forest.nodes.iter().flat_map(|node| node.weights.values()).all(|&weight| weight >= 0.0);
    let first = if is_positive && transform != Transform::Logistic { score.ex().same(1) - &score } else { -&score };
    let scores = b.map(&score.resized(1, 2), Ex::index(1).pick([first, score.ex()]))?;
    let shown = transform.apply(b, &scores)?;
    classes.outputs(b, &scores, &shown)
}
