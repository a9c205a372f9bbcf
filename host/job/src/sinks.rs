//! Checks the sinks.

use std::path::{Path, PathBuf};

use penstock_core::batch::{CsvDialect, Encoding};
use penstock_core::connector::{FileFormat, SinkSpec, resolved};
use penstock_core::plan::{Consumer, Edge, SinkFormat, SinkNode};
use penstock_formats::Encoder;
use penstock_row::{Field, Type};

use crate::ends::Sink;
use crate::graph::Node;
use crate::planner::Planner;
use crate::stream::{Shape, check_columns, shapes_of};

/// Records that pass unchanged keep their format, where it is known well enough to write.
fn input_format(shapes: &[Shape]) -> FileFormat {
    match shapes {
        [only] if only.columns.is_some() || only.file_format == FileFormat::Text => only.file_format,
        _ => FileFormat::Json,
    }
}

fn common_columns(shapes: &[Shape]) -> Option<Vec<String>> {
    shapes.first()?.columns.clone().filter(|_| shapes.iter().all(|it| it.columns == shapes[0].columns))
}

/// A field may be in only some of the inputs.
fn check_fields(fields: &[String], shapes: &[Shape]) -> Result<(), String> {
    let known =
        shapes.iter().map(|shape| shape.columns.clone()).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    let wanted = Type::Record(fields.iter().map(|field| Field::new(field, Type::Json)).collect());
    known.map_or(Ok(()), |known| check_columns(&known.concat(), &wanted))
}

fn columns(spec: &Sink<'_>, shapes: &[Shape]) -> Option<Vec<String>> {
    let Some(columns) = spec.columns.clone() else {
        let advice = "set `columns`: the input does not have one fixed set of fields";
        return common_columns(shapes).or_else(|| spec.table.refuse("url", advice));
    };
    check_fields(&columns, shapes).map_err(|cause| spec.table.error("columns", cause)).ok().map(|()| columns)
}

fn sink_format(spec: &Sink<'_>, format: FileFormat, shapes: &[Shape]) -> Option<SinkFormat> {
    let usual_delimiter = match format {
        FileFormat::Csv => b',',
        FileFormat::Tsv => b'\t',
        _ if spec.columns.is_some() => {
            return spec.table.refuse("columns", "`columns` is for the formats \"csv\" and \"tsv\"");
        }
        FileFormat::Json => return Some(SinkFormat::Json),
        FileFormat::Text => return Some(SinkFormat::Text),
    };
    let dialect = CsvDialect { delimiter: spec.delimiter.unwrap_or(usual_delimiter), quoted: true };
    Some(SinkFormat::Csv {
        dialect,
        columns: columns(spec, shapes)?,
        header: spec.header,
        escape_formulas: spec.escape_formulas,
    })
}

impl Planner<'_> {
    pub fn add_sink(&mut self, index: usize) -> Option<()> {
        let (spec, mut streams) = (&self.job.sinks[index], Vec::new());
        for wire in self.graph.inputs(Node::Sink(index)) {
            let Some(stream) = self.stream(wire) else { continue };
            if stream.has_changes {
                let problem = "has updates and deletes, which a sink would write as new records";
                self.report.error(wire.name.place, format!("`{}` {problem}", wire.name.value));
            }
            streams.push(stream.clone());
        }
        let shapes = shapes_of(streams.iter());
        let connector = SinkSpec {
            input_format: if spec.columns.is_some() { FileFormat::Csv } else { input_format(&shapes) },
            input_columns: common_columns(&shapes),
            ..spec.connector.clone()?
        };
        let info = spec.table.accept(self.resources.sink(connector))?;
        if let Some(clash) = info.path.as_deref().and_then(|path| self.clash(&resolved(path))) {
            spec.table.error("url", clash);
        }
        if let Some(Err(cause)) = info.framing.as_ref().map(|framing| check_fields(&framing.fields, &shapes)) {
            spec.table.error("input", format!("the sink cannot write this input: {cause}"));
        }
        let has_text = info.framing.as_ref().is_none_or(|framing| framing.has_text);
        let format = if has_text { sink_format(spec, info.format, &shapes)? } else { SinkFormat::Json };
        for known in shapes.iter().filter_map(|shape| shape.format.clone()) {
            if let Err(cause) = Encoder::new(&Encoding::from(known), &format) {
                spec.table.error("input", format!("the sink cannot write this input: {cause}"));
            }
        }
        self.plan.edges.extend(streams.iter().map(|stream| Edge { from: stream.from, to: Consumer::Sink(index) }));
        self.plan.sinks.push(SinkNode { name: spec.table.name.to_owned(), info, format });
        Some(())
    }

    /// Why a sink cannot have this file or folder.
    fn clash(&self, path: &Path) -> Option<String> {
        let would_change = |read: &PathBuf| {
            let (read, is_part) =
                (resolved(read), read.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"part-")));
            path.starts_with(&read) || (is_part && read.parent() == Some(path))
        };
        if let Some(source) = self.plan.sources.iter().find(|source| source.info.paths.iter().any(would_change)) {
            return Some(format!("the source `{}` reads from there", source.name));
        }
        let other =
            self.plan.sinks.iter().find(|sink| sink.info.path.as_deref().is_some_and(|it| resolved(it) == path))?;
        Some(format!("the sink `{}` writes there too; one sink can take a list of inputs", other.name))
    }
}
