//! Enumerates the wgmma configurations and ranks them by their clocks.

use std::collections::HashMap;

use super::batched::PANEL;
use super::chain::{Next, first_width};
use super::{Config, Follower, Mode, TmaProduct, with_problem};
use crate::families::product::Product;
use crate::families::ranked;

const COLUMNS: [usize; 12] = [16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256];
/// Warpgroups, slabs for each, and whether they alternate.
const TEAMS: [(usize, usize, bool); 7] =
    [(1, 1, false), (2, 1, false), (1, 2, false), (2, 2, false), (2, 1, true), (2, 2, true), (3, 1, false)];

impl TmaProduct<'_> {
    fn modes(&self) -> Vec<Mode> {
        let Some(axes) = self.axes.as_ref().filter(|_| self.row_stride.is_none()) else {
            let mode = if self.batched.is_some() { Mode::Batched } else { Mode::Matrix };
            return self.row_stride.iter().map(|_| mode).collect();
        };
        let overlaps = axes[..2].iter().all(|axis| axis.stride == 1) && (2..=25).contains(&self.plane_taps());
        [Mode::Im2col].into_iter().chain(overlaps.then_some(Mode::Halo)).collect()
    }

    /// The tile shapes that waste little, with their rings still to be sized.
    fn shapes(&self) -> Vec<Config> {
        let needed = (self.channels * self.product.format.size()).next_multiple_of(32);
        let fitting = [128, 64, 32].into_iter().filter(|&bytes| needed.next_multiple_of(bytes) * 3 <= needed * 4);
        let has_panels = self.batched.as_ref().is_some_and(|batched| batched.is_transposed);
        let fitting = fitting.filter(|&bytes| !has_panels || bytes == PANEL * self.product.format.size());
        let keeps_to_a_phase =
            |columns: &usize| self.shifts.is_none_or(|shifts| shifts.columns.is_multiple_of(*columns));
        let widths = COLUMNS
            .into_iter()
            .filter(keeps_to_a_phase)
            .filter(|columns| self.has_wgmma() || columns.is_multiple_of(16))
            .filter(|columns| !has_panels || columns.is_multiple_of(PANEL))
            .filter(|columns| columns.is_multiple_of(self.product.column_multiple()))
            .filter(|&columns| {
                !self.product.shares_matrix() || self.product.lanes(columns) == self.product.widest_lanes()
            });
        let snug = widths.clone().map(|columns| self.columns.next_multiple_of(columns)).min().unwrap_or(0);
        let widths = widths.filter(|&columns| {
            self.columns.next_multiple_of(columns) * 8 <= snug * 9 && (columns != 24 || self.columns <= 24)
        });
        let (widths, nexts): (Vec<usize>, Vec<Option<Next>>) = match self.second {
            Some(second) => (
                first_width(self, second).into_iter().collect(),
                Next::all(second.setting.size(&second.columns)).into_iter().map(Some).collect(),
            ),
            None => (widths.collect(), vec![None]),
        };
        let mut shapes = Vec::new();
        for (mode, columns) in
            self.modes().into_iter().flat_map(|mode| widths.iter().map(move |&columns| (mode, columns)))
        {
            let row_sizes = fitting.clone().take(if mode == Mode::Halo {
                3
            } else if needed.is_multiple_of(128) {
                1
            } else {
                2
            });
            for (row_bytes, (groups, slabs, alternate)) in row_sizes.flat_map(|bytes| TEAMS.map(|team| (bytes, team))) {
                let shape = Config {
                    mode,
                    groups,
                    slabs,
                    alternate,
                    columns,
                    row_bytes,
                    slabs_x: 1,
                    split: 1,
                    stages: 0,
                    resident: false,
                    blocks_per_sm: 1,
                    next: None,
                };
                let across = [1, 2, 3, 4].into_iter().filter(|&slabs_x| {
                    slabs_x == 1 || (mode == Mode::Halo && shape.rows().is_multiple_of(slabs_x * 64))
                });
                let cheapest = across
                    .map(|slabs_x| Config { slabs_x, ..shape.clone() })
                    .min_by_key(|shape| self.tile_count(shape) * self.step_bytes(shape)[0]);
                shapes.extend(cheapest.filter(|shape| {
                    self.sums_fit(shape)
                        && self.patch(shape).is_none_or(|(_, patch)| patch.iter().all(|&size| size <= 256))
                }));
            }
        }
        let joined = |shape: &Config, next: Option<Next>| {
            (next.is_none() || shape.slabs == 1).then(|| Config { next, ..shape.clone() })
        };
        shapes.iter().flat_map(|shape| nexts.iter().filter_map(|&next| joined(shape, next))).collect()
    }

    /// Whether a consumer's registers hold its sums, with room for the epilogue.
    fn sums_fit(&self, shape: &Config) -> bool {
        let most = match shape.groups {
            3 if !self.has_wgmma() => 0,
            _ if !self.has_wgmma() => 256,
            // With more beside a norm, NVRTC 12.4 runs out of registers and serializes the products.
            2 if self.norm.is_some() => 256,
            2 if self.product.tail.operand_bytes() == 0 => 384,
            2 => 320,
            3 => 192,
            _ => 256,
        };
        shape.slabs * shape.columns <= most && (shape.groups < 3 || self.second.is_none())
    }

    pub(super) fn tile_count(&self, config: &Config) -> usize {
        self.product.setting.size(&self.tiles(config)).max(1)
    }

    /// The shape with each split, share of a multiprocessor and way of holding the weights.
    fn variants(&self, shape: &Config) -> Vec<(f64, Config)> {
        let tiles = self.tile_count(shape);
        let steps = self.steps(shape);
        let sms = self.product.setting.arch.multiprocessors;
        let splits = [1, 2, 3, 4, 6, 8].into_iter().filter(|&split| {
            split == 1 || (split <= steps && tiles * split <= sms * 3 / 2 && !shape.alternate && shape.next.is_none())
        });
        let mut found: Vec<(f64, Config)> = Vec::new();
        for (split, blocks_per_sm) in
            splits.flat_map(|split| (1..=shape.register_budget(self).1).map(move |blocks| (split, blocks)))
        {
            let rounds = if split > 1 { 1 } else { tiles.div_ceil(sms * blocks_per_sm) };
            for resident in [false, true].into_iter().take(if rounds > 1 && self.batched.is_none() { 2 } else { 1 }) {
                let deepest = (rounds * steps.div_ceil(split)).min(if rounds > 1 { 8 } else { 18 });
                let configs = (steps.div_ceil(split).min(2)..=deepest).rev().map(|stages| Config {
                    split,
                    blocks_per_sm,
                    resident,
                    stages,
                    ..shape.clone()
                });
                let mut fitting =
                    configs.filter(|config| (self.shared_bytes(config) + 1024) * blocks_per_sm <= self.shared_per_sm());
                let Some(config) = fitting.next().filter(|_| !shape.alternate || rounds > 1) else { continue };
                if !self.suits_norm(&config) {
                    continue;
                }
                let twin = |other: &Config| {
                    rounds == 1
                        && (other.split, other.stages) == (split, config.stages)
                        && tiles <= sms * other.blocks_per_sm
                };
                if !found.iter().any(|(_, other)| twin(other)) {
                    found.push((self.clocks(&config, tiles), config));
                }
            }
        }
        found
    }
}

pub fn candidates(product: &Product, follower: Follower) -> Vec<Config> {
    with_problem(product, follower, |problem| Some(rank(problem))).unwrap_or_default()
}

/// The clocks of the best configuration, by the model.
pub fn estimate(product: &Product, follower: Follower) -> Option<f64> {
    with_problem(product, follower, |problem| {
        problem.shapes().iter().flat_map(|shape| problem.variants(shape)).map(|(clocks, _)| clocks).reduce(f64::min)
    })
}

fn rank(problem: &TmaProduct) -> Vec<Config> {
    let mut estimates: Vec<(f64, Config)> = problem.shapes().iter().flat_map(|shape| problem.variants(shape)).collect();
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The model is rough, so near twins of a better candidate make room for other shapes.
    let mut seen = HashMap::new();
    for (estimate, config) in &mut estimates {
        let twins: &mut i32 = seen
            .entry((
                config.mode,
                config.rows(),
                config.columns,
                config.split > 1,
                config.next.map(|next| next.columns()),
            ))
            .or_default();
        *estimate *= 1.06f64.powi(*twins);
        *twins += 1;
    }
    ranked(estimates)
}
