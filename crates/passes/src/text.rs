//! Graphs and programs as text, with the names of their layers, for dumps and snapshots.

use std::fmt::{self, Display, Formatter};

use tk_ir::{Graph, Source};

use crate::{Home, Program, View};

/// A graph with one node a line, as `outputs = op inputs  # name`.
pub struct NamedGraph<'a>(pub &'a Graph);

impl Display for NamedGraph<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self(graph) = self;
        for value in graph.values() {
            match graph.source(value) {
                Source::Input(position) => {
                    writeln!(out, "%{}: {} = input {:?}", value.0, graph.ty(value), graph.inputs()[*position].name)?
                }
                Source::Constant { name, tensor } => writeln!(out, "%{} = constant {name:?} {tensor:?}", value.0)?,
                Source::Node(_) => {}
            }
        }
        for node in graph.nodes() {
            node.outputs.iter().try_for_each(|&value| write!(out, "%{}: {} ", value.0, graph.ty(value)))?;
            write!(out, "= {:?}", node.op)?;
            node.inputs.iter().try_for_each(|value| write!(out, " %{}", value.0))?;
            writeln!(out, "  # {:?}", node.name)?;
        }
        graph.outputs().iter().try_for_each(|port| writeln!(out, "output {:?} %{}", port.name, port.value.0))
    }
}

impl Program {
    fn write_view(&self, out: &mut Formatter, role: &str, view: &View) -> fmt::Result {
        write!(out, "  {role} ")?;
        match self.buffers[view.buffer.0].home {
            Home::Input(position) => write!(out, "input {:?}", self.graph.inputs()[position].name),
            Home::Output(position) => write!(out, "output {:?}", self.graph.outputs()[position].name),
            Home::Constant(value) => write!(out, "constant %{}", value.0),
            Home::Arena => write!(out, "buffer {}", view.buffer.0),
        }?;
        write!(out, " {}{:?} strides {:?}", view.dtype, view.shape, view.strides)?;
        if view.offset.is(0) { writeln!(out) } else { writeln!(out, " offset {}", view.offset) }
    }
}

impl Display for Program {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (position, kernel) in self.kernels.iter().enumerate() {
            writeln!(out, "kernel {position} {:?}: {:?} in {}", kernel.name, kernel.op, kernel.math)?;
            if let Some(epilogue) = &kernel.epilogue {
                writeln!(out, "  epilogue {:?}", epilogue.expr)?;
            }
            kernel.reads().try_for_each(|view| self.write_view(out, "reads", view))?;
            kernel.outputs.iter().try_for_each(|view| self.write_view(out, "writes", view))?;
        }
        Ok(())
    }
}
