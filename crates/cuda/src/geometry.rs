//! The part of a launch that follows from the sizes. A model repeats its layers, so with new sizes each geometry is
//! worked out once for all of them: the GPU waits for that arithmetic when its kernels are short.

use std::collections::HashMap;

use tk_engine::plan::Bindings;
use tk_engine::{Address, Error, Result};
use tk_ir::Dim;

use crate::launch::{Format, Launch, Pointer, SHORT_POSITIONS, TensorMap, Traversal};

/// A tensor map without its address.
#[derive(PartialEq, Eq, Hash)]
struct MapGeometry {
    format: Format,
    sizes: Vec<Dim>,
    strides: Vec<Dim>,
    row_bytes: usize,
    traversal: Traversal,
}

#[derive(PartialEq, Eq, Hash)]
struct Geometry {
    blocks: Dim,
    extents: Vec<Dim>,
    offsets: Vec<Dim>,
    sizes: Vec<Dim>,
    maps: Vec<MapGeometry>,
}

#[derive(Clone, Copy)]
pub struct GeometryId(usize);

/// Numbers the distinct geometries of a model.
#[derive(Default)]
pub struct Geometries(HashMap<Geometry, GeometryId>);

fn offset_of(pointer: &Pointer) -> Option<&Dim> {
    if let Pointer::Buffer(_, offset) = pointer { Some(offset) } else { None }
}

impl Geometries {
    pub fn id_of(&mut self, launch: &Launch) -> GeometryId {
        let of_map = |map: &TensorMap| {
            let TensorMap { base: _, format, sizes, strides, row_bytes, traversal } = map.clone();
            MapGeometry { format, sizes, strides, row_bytes, traversal }
        };
        let geometry = Geometry {
            blocks: launch.blocks.clone(),
            extents: launch.extents.clone(),
            offsets: launch.memory().map(|pointer| offset_of(pointer).cloned().unwrap_or_default()).collect(),
            sizes: launch.sizes.clone(),
            maps: launch.maps.iter().map(of_map).collect(),
        };
        let next = GeometryId(self.0.len());
        *self.0.entry(geometry).or_insert(next)
    }
}

pub const TENSOR_MAP_WORDS: usize = 16;
pub type EncodedMap = [u64; TENSOR_MAP_WORDS];

/// A geometry at one set of sizes. If there are no blocks, the rest means nothing.
pub struct Evaluated {
    bindings: Bindings,
    /// False until the values are complete for `bindings`.
    is_valid: bool,
    pub blocks: u32,
    /// In bytes, by [`Launch::memory`].
    pub offsets: Vec<i64>,
    pub sizes: Vec<i64>,
    /// Each map as it was last encoded, with the address that it had.
    pub maps: Vec<Option<(Address, EncodedMap)>>,
}

impl Evaluated {
    fn with_room_for(launch: &Launch) -> Self {
        Self {
            bindings: Bindings::default(),
            is_valid: false,
            blocks: 0,
            offsets: vec![0; launch.memory().count()],
            sizes: vec![0; launch.sizes.len()],
            maps: vec![None; launch.maps.len()],
        }
    }

    fn evaluate(&mut self, launch: &Launch, bindings: &Bindings) -> Result<()> {
        for extent in &launch.extents {
            let elements = bindings.capacity(extent)?;
            tk_ir::ensure!(
                elements <= SHORT_POSITIONS as usize,
                "a tensor of {elements} elements needs an engine whose profile names shapes this large"
            );
        }
        let blocks = bindings.capacity(&launch.blocks)?;
        let too_many = |_| Error::Device(format!("a layer needs {blocks} thread blocks, more than a GPU can launch"));
        self.blocks = i32::try_from(blocks).map_err(too_many)? as u32;
        if blocks == 0 {
            return Ok(());
        }
        for (value, pointer) in self.offsets.iter_mut().zip(launch.memory()) {
            *value = offset_of(pointer).map_or(Ok(0), |offset| bindings.value(offset))?;
        }
        for (value, size) in self.sizes.iter_mut().zip(&launch.sizes) {
            *value = bindings.value(size)?;
        }
        self.maps.fill(None);
        Ok(())
    }
}

/// The latest values of one model's geometries. It allocates only when it first meets one.
#[derive(Default)]
pub struct Evaluations(Vec<Option<Evaluated>>);

impl Evaluations {
    /// `id` is that of the launch's geometry.
    pub fn of(&mut self, id: GeometryId, launch: &Launch, bindings: &Bindings) -> Result<&mut Evaluated> {
        if self.0.len() <= id.0 {
            self.0.resize_with(id.0 + 1, || None);
        }
        let evaluated = self.0[id.0].get_or_insert_with(|| Evaluated::with_room_for(launch));
        if !evaluated.is_valid || evaluated.bindings != *bindings {
            evaluated.is_valid = false;
            evaluated.evaluate(launch, bindings)?;
            evaluated.bindings.clone_from(bindings);
            evaluated.is_valid = true;
        }
        Ok(evaluated)
    }
}
