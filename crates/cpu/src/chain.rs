//! Runs a chain of image layers a band of lines at a time.
//!
//! Each tensor between two layers lives in the thread's scratch memory, which holds only the lines
//! that the next layer needs now. Its base address is shifted so that those lines fall into it.

use std::ops::Range;

use tk_ir::{Op, Result, Sizes};
use tk_passes::Kernel;

use crate::fuse::MOST_LINKS;
use crate::simd::MAX_LANES;
use crate::stage::{Frame, Machine, Stage, share};
use crate::strided::{evaluate, evaluate_shape};

/// The floats that all the bands of a chain should fit in.
const BAND_FLOATS: usize = 32 << 10;

struct Link {
    stages: Vec<Stage>,
    /// The output's buffer, its lines in one image, and the floats of a line.
    buffer: usize,
    height: usize,
    line_floats: usize,
    /// Output line `y` reads the input's lines `y * step + taps`.
    step: usize,
    taps: Range<isize>,
    /// Where the output's band starts in the scratch memory.
    band: usize,
}

impl Link {
    fn new(kernel: &Kernel, sizes: &Sizes) -> Result<Self> {
        let shape = evaluate_shape(&kernel.outputs[0].shape, sizes)?;
        let (step, taps) = match &kernel.op {
            Op::Conv { window, .. } | Op::Pool { window, .. } => {
                let first = -evaluate(&window.pads[0], sizes)?;
                (window.strides[0], first..first + ((window.kernel[0] - 1) * window.dilations[0] + 1) as isize)
            }
            _ => (1, 0..1),
        };
        let buffer = kernel.outputs[0].buffer.0;
        Ok(Self { stages: Vec::new(), buffer, height: shape[2], line_floats: shape[1] * shape[3], step, taps, band: 0 })
    }

    /// The lines of an input of this height that some output lines read.
    fn reads(&self, lines: &Range<usize>, height: usize) -> Range<usize> {
        let line = |y: usize, tap: isize| ((y * self.step) as isize + tap).clamp(0, height as isize) as usize;
        if lines.is_empty() { 0..0 } else { line(lines.start, self.taps.start)..line(lines.end - 1, self.taps.end) }
    }
}

struct Chain {
    links: Vec<Link>,
    /// The last layer's lines in all images, and in one band.
    lines: usize,
    band_lines: usize,
    tasks: usize,
    band_floats: usize,
}

/// Gives the links their bands for this many lines of the last, and returns the floats of all.
fn place_bands(links: &mut [Link], mut lines: usize) -> usize {
    let mut floats = 0;
    for next in (1..links.len()).rev() {
        lines = (lines - 1) * links[next].step + links[next].taps.len();
        links[next - 1].band = floats;
        floats += (lines * links[next - 1].line_floats).next_multiple_of(MAX_LANES);
    }
    floats
}

/// One stage for the kernels' stages, or those as they are where bands would not pay at these sizes.
pub fn join(kernels: &[&Kernel], stages: Vec<Vec<Stage>>, sizes: &Sizes, machine: &Machine) -> Result<Vec<Stage>> {
    /// A task should be this many times as high as the lines that its neighbour computes too.
    const LINES_PER_OVERLAP: usize = 6;
    let mut links = kernels.iter().map(|kernel| Link::new(kernel, sizes)).collect::<Result<Vec<_>>>()?;
    let images = evaluate(&kernels[0].outputs[0].shape[0], sizes)? as usize;
    let last = links.len() - 1;
    let lines = images * links[last].height;
    let threads = machine.threads;
    let overlap = links[1..].iter().map(|link| link.taps.len().saturating_sub(link.step)).sum::<usize>();
    if stages.iter().any(Vec::is_empty) || (images < threads && lines < threads * (LINES_PER_OVERLAP * overlap).max(2))
    {
        return Ok(stages.into_iter().flatten().collect());
    }
    let band_lines =
        (1..=links[last].height).take_while(|&lines| place_bands(&mut links, lines) <= BAND_FLOATS).count().max(1);
    let band_floats = place_bands(&mut links, band_lines);
    let scratch = band_floats + stages.iter().flatten().map(Stage::scratch_bytes).max().unwrap_or(0) / size_of::<f32>();
    links.iter_mut().zip(stages).for_each(|(link, stages)| link.stages = stages);
    let tasks = threads * (lines / threads / (4 * LINES_PER_OVERLAP * overlap).max(4)).clamp(1, 8);
    let chain = Chain { links, lines, band_lines, tasks, band_floats };
    // SAFETY: only `Stage::run` calls it, whose caller vouches for the frame.
    Ok(vec![Stage::new(tasks, scratch, move |task, frame| unsafe { chain.run(task, frame) })])
}

impl Chain {
    unsafe fn run(&self, task: usize, frame: &Frame) {
        let links = &self.links;
        let last = self.links.len() - 1;
        let Range { mut start, end } = share(self.lines, self.tasks, task);
        let height = links[last].height;
        let mut held = [const { 0..0 }; MOST_LINKS];
        while start < end {
            let image = start / height;
            let line = start % height;
            if line == 0 {
                held.fill(0..0);
            }
            // From the last layer back: the lines that each must compute, and where its band then lies.
            let mut missing = [const { 0..0 }; MOST_LINKS];
            let mut bands = [(0, 0); MOST_LINKS];
            missing[last] = line..height.min(line + self.band_lines.min(end - start));
            for (at, link) in links[..last].iter().enumerate().rev() {
                let needed = links[at + 1].reads(&missing[at + 1], link.height);
                let band = frame.scratch.add(link.band);
                let kept =
                    if held[at].contains(&needed.start) { held[at].end.min(needed.end) - needed.start } else { 0 };
                if kept > 0 {
                    band.copy_from(
                        band.add((needed.start - held[at].start) * link.line_floats),
                        kept * link.line_floats,
                    );
                }
                let base = band.wrapping_sub((image * link.height + needed.start) * link.line_floats);
                bands[at] = (link.buffer, base as usize);
                missing[at] = needed.start + kept..needed.end;
                held[at] = needed;
            }
            let frame = Frame { bands: &bands[..last], ..frame.after(self.band_floats) };
            for (link, lines) in links.iter().zip(&missing) {
                link.stages.iter().for_each(|stage| stage.run_lines(image, lines.clone(), &frame));
            }
            start += missing[last].len();
        }
    }
}
