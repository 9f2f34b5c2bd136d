//! Times runs as trtexec does: events around each one, and the next enqueued before waiting.

use std::time::{Duration, Instant};

use tensorkiln::{Context, Device, DeviceBuffer, Engine, Event, PinnedBuffer, Result, RunOptions, Stream, Tensor};

/// The runs that one context has under way at once.
const DEPTH: usize = 2;

#[derive(Clone)]
pub struct Schedule {
    pub iterations: usize,
    /// Infinite runs until the process is interrupted.
    pub seconds: f64,
    pub warm_up_ms: f64,
    pub idle: Duration,
    pub transfers: bool,
    pub overlap: bool,
    pub spin: bool,
    pub threads: bool,
}

/// A start, in milliseconds since inference began, and a length.
#[derive(Debug, Clone, Copy, Default)]
pub struct Span {
    pub start: f64,
    pub ms: f64,
}

impl Span {
    pub fn end(self) -> f64 {
        self.start + self.ms
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Trace {
    pub enqueue: Span,
    pub upload: Span,
    pub compute: Span,
    pub download: Span,
}

impl Trace {
    pub fn latency(&self) -> f64 {
        self.upload.ms + self.compute.ms + self.download.ms
    }
}

/// The events around one run's upload, computation and download.
struct Slot {
    events: [[Event; 2]; 3],
    /// The host's time in the enqueue call, while the run is under way.
    pending: Option<Span>,
}

/// An input or output on both sides.
struct Mirror {
    host: PinnedBuffer,
    device: DeviceBuffer,
    bytes: usize,
}

impl Mirror {
    fn new(device: &Device, bytes: usize) -> Result<Self> {
        Ok(Self { host: device.allocate_pinned(bytes)?, device: device.allocate(bytes)?, bytes })
    }
}

/// One context with its own buffers. The streams come first, since dropping them waits for their work.
pub struct Lane {
    /// For uploads, computation and downloads.
    streams: [Stream; 3],
    pub context: Context,
    inputs: Vec<Mirror>,
    outputs: Vec<Mirror>,
    slots: Vec<Slot>,
    next: usize,
}

/// When inference began, for the host and the device.
struct Origin(Instant, Event);

impl Origin {
    fn host_ms(&self) -> f64 {
        self.0.elapsed().as_secs_f64() * 1e3
    }
}

impl Lane {
    /// Uploads the inputs and runs once, so that all memory is in place before any timing.
    pub fn new(engine: &Engine, profile: usize, inputs: &[Tensor], spin: bool) -> Result<Self> {
        let device = engine.device();
        let pair = || -> Result<_> { Ok([device.create_event(spin)?, device.create_event(spin)?]) };
        let slot = |_| Ok(Slot { events: [pair()?, pair()?, pair()?], pending: None });
        let mut lane = Self {
            streams: [device.create_stream()?, device.create_stream()?, device.create_stream()?],
            context: engine.create_context(profile)?,
            inputs: Vec::new(),
            outputs: engine.outputs().iter().map(|_| Mirror::new(device, 0)).collect::<Result<_>>()?,
            slots: (0..DEPTH).map(slot).collect::<Result<_>>()?,
            next: 0,
        };
        for (input, tensor) in engine.inputs().iter().zip(inputs) {
            lane.context.set_input_shape(&input.name, tensor.shape())?;
            let stored = input.pack(tensor)?;
            let mut mirror = Mirror::new(device, stored.bytes().len())?;
            mirror.host.copy_from_slice(stored.bytes());
            lane.context.set_tensor_address(&input.name, mirror.device.address())?;
            lane.inputs.push(mirror);
        }
        lane.upload(1)?;
        lane.compute(None)?;
        lane.streams[1].synchronize()?;
        Ok(lane)
    }

    fn upload(&self, stream: usize) -> Result<()> {
        // SAFETY: both sides have this size, and outlive the streams.
        self.inputs
            .iter()
            .try_for_each(|input| unsafe { self.streams[stream].upload(input.device.address(), &input.host) })
    }

    fn compute(&mut self, layer_ms: Option<&mut Vec<f32>>) -> Result<()> {
        let streams = &self.streams;
        let outputs = &mut self.outputs;
        let engine = self.context.engine().clone();
        let mut allocate = |output: usize, _: &[usize], bytes: usize| {
            if bytes > outputs[output].device.bytes() {
                streams.iter().try_for_each(Stream::synchronize)?;
                outputs[output] = Mirror::new(engine.device(), bytes)?;
            }
            outputs[output].bytes = bytes;
            Ok(Some(outputs[output].device.address()))
        };
        let mut options = RunOptions::default();
        options.allocator = Some(&mut allocate);
        options.layer_ms = layer_ms;
        // SAFETY: each buffer fits its tensor and outlives the streams, and the context keeps to one stream.
        unsafe { self.context.enqueue_with(streams[1].handle(), options) }
    }

    fn download(&mut self, stream: usize) -> Result<()> {
        for Mirror { host, device, bytes } in &mut self.outputs {
            // SAFETY: both sides hold this many bytes and outlive the streams; the host side is read only after a wait.
            unsafe { self.streams[stream].download(&mut host[..*bytes], device.address()) }?;
        }
        Ok(())
    }

    /// Enqueues one run, then collects the oldest that is under way.
    fn step(&mut self, schedule: &Schedule, origin: &Origin) -> Result<Option<Trace>> {
        let slot = self.next;
        let mut enqueue = Span::default();
        for stage in if schedule.transfers { 0..3 } else { 1..2 } {
            let stream = if schedule.overlap { stage } else { 1 };
            if schedule.transfers && stage > 0 {
                self.streams[stream].wait_for(&self.slots[slot].events[stage - 1][1])?;
            }
            self.streams[stream].record(&mut self.slots[slot].events[stage][0])?;
            match stage {
                0 => self.upload(stream)?,
                1 => {
                    enqueue.start = origin.host_ms();
                    self.compute(None)?;
                    enqueue.ms = origin.host_ms() - enqueue.start;
                }
                _ => self.download(stream)?,
            }
            self.streams[stream].record(&mut self.slots[slot].events[stage][1])?;
        }
        self.slots[slot].pending = Some(enqueue);
        self.collect(schedule, origin)
    }

    fn collect(&mut self, schedule: &Schedule, origin: &Origin) -> Result<Option<Trace>> {
        self.next = (self.next + 1) % DEPTH;
        let Slot { events, pending } = &mut self.slots[self.next];
        let Some(enqueue) = pending.take() else { return Ok(None) };
        events[if schedule.transfers { 2 } else { 1 }][1].wait()?;
        let span = |[start, end]: &[Event; 2]| -> Result<_> {
            Ok(Span { start: start.milliseconds_since(&origin.1)?.into(), ms: end.milliseconds_since(start)?.into() })
        };
        let compute = span(&events[1])?;
        let (upload, download) = match schedule.transfers {
            true => (span(&events[0])?, span(&events[2])?),
            false => (Span { ms: 0.0, ..compute }, Span { start: compute.end(), ms: 0.0 }),
        };
        Ok(Some(Trace { enqueue, upload, compute, download }))
    }

    /// The outputs of the last run.
    pub fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.download(1)?;
        self.streams.iter().try_for_each(Stream::synchronize)?;
        let engine = self.context.engine().clone();
        let outputs = engine.outputs().iter().zip(&self.outputs).map(|(output, mirror)| {
            let shape: Vec<_> = self.context.tensor_shape(&output.name)?.into_iter().flatten().collect();
            output.unpack(&shape, mirror.host[..mirror.bytes].to_vec())
        });
        outputs.collect()
    }

    /// Runs layer by layer, and gives each run's times.
    pub fn layer_times(&mut self, iterations: usize, seconds: f64) -> Result<Vec<Vec<f32>>> {
        const MOST_RUNS: usize = 1000;
        self.compute(Some(&mut Vec::new()))?;
        let start = Instant::now();
        let mut runs = Vec::new();
        while runs.len() < iterations.max(1) || (runs.len() < MOST_RUNS && start.elapsed().as_secs_f64() < seconds) {
            let mut times = Vec::new();
            self.compute(Some(&mut times))?;
            runs.push(times);
        }
        Ok(runs)
    }
}

/// Steps the lanes in turn until each has had its runs and its time.
fn drive(lanes: &mut [Lane], schedule: &Schedule, origin: &Origin) -> Result<Vec<Trace>> {
    let mut traces = Vec::new();
    let mut timed = 0;
    loop {
        let now = origin.host_ms();
        if timed >= schedule.iterations.max(1) && now >= schedule.warm_up_ms + schedule.seconds * 1e3 {
            break;
        }
        timed += usize::from(now >= schedule.warm_up_ms);
        for lane in lanes.iter_mut() {
            traces.extend(lane.step(schedule, origin)?.filter(|_| schedule.seconds.is_finite()));
        }
        if !schedule.idle.is_zero() {
            std::thread::sleep(schedule.idle);
        }
    }
    for lane in lanes {
        for _ in 0..DEPTH {
            traces.extend(lane.collect(schedule, origin)?);
        }
    }
    Ok(traces)
}

/// The warm-up runs and the timed runs, each in the order in which they were enqueued.
pub fn measure(lanes: &mut [Lane], schedule: &Schedule) -> Result<(Vec<Trace>, Vec<Trace>)> {
    let mut start = lanes[0].context.engine().device().create_event(true)?;
    lanes[0].streams[1].record(&mut start)?;
    start.wait()?;
    let origin = &Origin(Instant::now(), start);
    let mut traces = if schedule.threads {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                lanes.chunks_mut(1).map(|lane| scope.spawn(|| drive(lane, schedule, origin))).collect();
            let results = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            results.collect::<Result<Vec<_>>>()
        })?
        .concat()
    } else {
        drive(lanes, schedule, origin)?
    };
    traces.sort_by(|a, b| a.enqueue.start.total_cmp(&b.enqueue.start));
    Ok(traces.into_iter().partition(|trace| trace.enqueue.start < schedule.warm_up_ms))
}
