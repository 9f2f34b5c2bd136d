//! How a kernel's coordinates address its tensors.

use std::ops::Range;

use tk_ir::Dim;
use tk_passes::View;

use super::{Source, VECTOR_BYTES};

/// Joins neighbours in `axes` (outermost first) that every view walks as one axis. `pinned` axes stay
/// alone, and those of size 1 vanish.
pub fn coalesce(axes: impl IntoIterator<Item = usize>, views: &[View], pinned: &[usize]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for axis in axes.into_iter().filter(|&axis| !views[0].shape[axis].is(1)) {
        let joins = |outer: usize| {
            let merges = views.iter().all(|view| view.merged_stride([outer, axis].into_iter()).is_some());
            merges && !pinned.contains(&outer) && !pinned.contains(&axis)
        };
        match groups.last_mut() {
            Some(group) if joins(group[group.len() - 1]) => group.push(axis),
            _ => groups.push(vec![axis]),
        }
    }
    groups
}

/// The widest access of at most `lanes` elements and [`VECTOR_BYTES`] that divides every one of `multiples`.
pub fn access_width<'a>(view: &View, lanes: usize, multiples: impl IntoIterator<Item = &'a Dim>) -> usize {
    let mut width = lanes.min(VECTOR_BYTES / view.dtype.size());
    for dim in multiples.into_iter().map(Dim::clone).chain([view.offset.clone()]) {
        while !dim.proves_multiple(width as i64) {
            width /= 2;
        }
    }
    width
}

/// The coordinates of a `Place`: one for each group of axes.
#[derive(Clone)]
pub struct Domain {
    pub shape: Vec<Dim>,
    pub groups: Vec<Vec<usize>>,
    /// The group along which a thread's run of results lies. It may be empty.
    pub lane_group: usize,
    pub lanes: usize,
    /// Runs start at multiples of `lanes` within stretches of this length.
    pub stretch: Dim,
}

impl Domain {
    /// With runs along the last group.
    pub fn new(shape: &[Dim], mut groups: Vec<Vec<usize>>, lanes: usize) -> Self {
        if groups.is_empty() {
            groups.push(Vec::new());
        }
        let lane_group = groups.len() - 1;
        let stretch = Dim::product(groups[lane_group].iter().map(|&axis| &shape[axis]));
        Self { shape: shape.to_vec(), groups, lane_group, lanes, stretch }
    }

    pub fn size(&self, group: usize) -> Dim {
        Dim::product(self.groups[group].iter().map(|&axis| &self.shape[axis]))
    }

    /// The places that these groups span together. The lane group counts runs, which must be whole.
    pub fn steps(&self, groups: Range<usize>) -> Dim {
        let steps = |group: usize| self.size(group).floor_div(if group == self.lane_group { self.lanes } else { 1 });
        groups.fold(Dim::ONE, |count, group| count * steps(group))
    }

    pub fn stride(&self, view: &View, group: usize) -> Dim {
        let innermost = self.groups[group].iter().rfind(|&&axis| !view.shape[axis].is(1));
        innermost.map_or(Dim::ZERO, |&axis| view.strides[axis].clone())
    }

    pub fn lane_stride(&self, view: &View) -> Dim {
        self.stride(view, self.lane_group)
    }

    /// How many lanes one access to the view can take.
    pub fn width(&self, view: &View) -> usize {
        let others = (0..self.groups.len()).filter(|&group| group != self.lane_group);
        let multiples: Vec<Dim> = others.map(|group| self.stride(view, group)).chain([self.stretch.clone()]).collect();
        if self.lane_stride(view).is(1) { access_width(view, self.lanes, &multiples) } else { 1 }
    }

    /// The offset in the view of the place `p`.
    pub fn offset(&self, source: &mut Source, view: &View) -> String {
        let strides =
            (0..self.groups.len()).map(|group| (group, self.stride(view, group))).filter(|(_, stride)| !stride.is(0));
        let terms: Vec<String> =
            strides.map(|(group, stride)| format!("p.at[{group}] * {}", source.size(stride))).collect();
        if terms.is_empty() { "0".into() } else { format!("({})", terms.join(" + ")) }
    }

    /// Statements that spread the variable `rest` over the coordinates of `groups`. The lane group
    /// counts whole runs.
    pub fn spread(&self, source: &mut Source, rest: &str, groups: Range<usize>) -> String {
        let mut code = String::new();
        for group in groups.clone().rev() {
            let step = if group == self.lane_group { self.lanes } else { 1 };
            let digit = match group == groups.start {
                true => rest.to_string(),
                false => format!("take_digit({rest}, {})", source.size(self.size(group).ceil_div(step))),
            };
            code += &format!("  p.at[{group}] = {digit} * {step};\n");
        }
        code
    }

    /// The lanes of the run that starts at `position` in its stretch.
    pub fn count(&self, source: &mut Source, position: &str) -> String {
        match self.stretch.proves_multiple(self.lanes as i64) {
            true => self.lanes.to_string(),
            false => format!("int(least<idx>({}, {} - {position}))", self.lanes, source.size(&self.stretch)),
        }
    }

    /// The position along `axis` of lane `l`, for an axis that has its group to itself.
    pub fn position(&self, axis: usize, lane: &str) -> String {
        match self.groups.iter().position(|group| group.contains(&axis)) {
            Some(group) if group == self.lane_group => format!("(p.at[{group}] + {lane})"),
            Some(group) => format!("p.at[{group}]"),
            None => "0".into(),
        }
    }

    pub fn is_lane_axis(&self, axis: usize) -> bool {
        self.groups[self.lane_group].contains(&axis)
    }

    pub fn declare(&self, source: &mut Source) {
        source.line(&format!("using Place = PlaceOf<{}>;", self.groups.len()));
    }
}
