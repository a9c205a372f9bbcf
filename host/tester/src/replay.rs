//! Gives dead letters to the node that refused them, on this machine.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use penstock_core::batch::{Encoding, Format, Meta, Span};
use penstock_core::connector::{Chunk, Records, SourceSpec};
use penstock_core::plan::{Port, Producer};
use penstock_core::text::printable;
use penstock_core::time::now;
use penstock_job::Definition;
use penstock_rig::{Letter, Outcome, Rig};
use serde::Deserialize;
use serde_json::Value;

use crate::{Log, Tester};

#[derive(Deserialize)]
struct DeadLetter {
    node: String,
    position: Option<String>,
    record: Option<String>,
    bytes: Option<String>,
}

pub struct Replayed {
    /// Where the record was first met.
    pub position: String,
    /// Each record that came of it, with its sink.
    pub outcome: Result<Vec<(String, Value)>>,
}

impl Tester<'_> {
    /// State is that of the checkpoint in `state`. Without one, the job's tables are read, and keyed state is empty.
    pub fn replay(&self, job: &Definition, letters: &str, state: Option<&str>, log: Log) -> Result<Vec<Replayed>> {
        let letters = self.json_lines(Path::new(""), letters)?.into_iter().map(serde_json::from_value);
        let letters: Vec<DeadLetter> = letters.collect::<Result<_, _>>().context("these are not dead letters")?;
        let planned = self.plan(job, false)?;
        let mut rig = Rig::new(planned.clone(), now(), log)?;
        if let Some(state) = state {
            rig.restart(planned.clone(), |plan, _| self.copy_state(state, plan))?;
        }
        for (source, spec) in planned.sources.iter().enumerate().filter(|(_, it)| it.is_broadcast && state.is_none()) {
            let may_correct = planned.plan.takes_changes(Producer::Source { source, output: 0 });
            let loaded = self.read(spec.clone(), may_correct, |chunk| rig.send(source, chunk));
            loaded.with_context(|| format!("cannot load `{}`", spec.name))?;
        }
        let replay = |(index, letter): (usize, DeadLetter)| {
            rig.untaken().values_mut().for_each(Vec::clear);
            let position =
                letter.position.as_deref().map(printable).unwrap_or_else(|| format!("dead letter {}", index + 1));
            Replayed {
                position,
                outcome: self
                    .deliver(&mut rig, &letter)
                    .and_then(|()| self.look_up(&mut rig))
                    .and_then(|()| results(&mut rig)),
            }
        };
        Ok(letters.into_iter().enumerate().map(replay).collect())
    }

    /// CSV needs its header, which only the source has.
    fn encoding(&self, spec: Option<&SourceSpec>, record: &[u8]) -> Encoding {
        let is_object = record.trim_ascii_start().starts_with(b"{");
        let own = spec.filter(|_| !is_object).and_then(|spec| self.resources.source(spec.clone()).ok()?.format);
        Encoding {
            format: own.unwrap_or(Format::Json),
            time_format: spec.map(|it| it.time_format.clone()).unwrap_or_default(),
        }
    }

    fn deliver(&self, rig: &mut Rig, letter: &DeadLetter) -> Result<()> {
        let record = match (&letter.bytes, &letter.record) {
            (Some(bytes), _) => BASE64_STANDARD.decode(bytes)?,
            (None, record) => record.clone().context("it is of a timer or window, and holds no record")?.into(),
        };
        let (planned, position) = (rig.planned.clone(), letter.position.as_deref().unwrap_or_default());
        let (place, line) = position
            .rsplit_once(' ')
            .and_then(|(place, line)| Some((place, line.parse().ok()?)))
            .unwrap_or(("record", 1));
        let chunk = |spec| {
            let records = Records { good: vec![Meta::of_source(1, Span::new(0, record.len()), 0)], bad: Vec::new() };
            let chunk = Chunk::new(record.clone(), Arc::new(self.encoding(spec, &record)), place.into(), line);
            // Letters must not make each other late.
            Chunk { records: Some(records), holds_watermark: true, ..chunk }
        };
        if let Ok(source) = rig.source(&letter.node) {
            return rig.send(source, chunk(Some(&planned.sources[source])));
        }
        let operator = rig.operator(&letter.node)?;
        let inlets = planned.plan.edges.iter().enumerate().filter_map(|(index, edge)| {
            let inlet = edge.inlet().filter(|inlet| inlet.operator == operator)?;
            let spec =
                if let Producer::Source { source, .. } = edge.from { Some(&planned.sources[source]) } else { None };
            let name = spec.and_then(|spec| spec.table.as_deref().or(Path::new(&spec.url.text).file_stem()?.to_str()));
            let is_named = name.is_some_and(|name| place.split([' ', ',', '.', '/', '`']).any(|word| word == name));
            let letter = Letter { edge: index, chunk: Box::new(chunk(spec)) };
            let fits = inlet.view.parts.iter().all(|part| {
                penstock_formats::Decoder::new(&letter.chunk.encoding, part)
                    .and_then(|mut it| it.decode(&record, &mut Vec::new()))
                    .is_ok()
            });
            // A letter does not say which input it came by.
            Some(((!is_named, !fits, inlet.port == Port::Broadcast), letter))
        });
        rig.replay(inlets.min_by_key(|(doubt, _)| *doubt).context("the operator has no input")?.1)
    }

    fn look_up(&self, rig: &mut Rig) -> Result<()> {
        let planned = rig.planned.clone();
        rig.answer(|operator, ty, query| {
            let node = planned.plan.operators[operator].lookup.as_ref();
            let spec = planned.lookups.iter().find(|spec| node.is_some_and(|node| node.name == spec.name));
            let spec = spec.context("the operator has no lookup")?;
            let lookup = self.resources.lookup(spec.clone()).map_err(|bad| anyhow!(bad.message))?.lookup;
            Ok(Some(
                match self.runtime.block_on(async { tokio::time::timeout(spec.timeout, lookup.ask(ty, query)).await }) {
                    Ok(Ok(lines)) => Outcome::Rows(lines),
                    Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
                    Err(_) => Outcome::TimedOut,
                },
            ))
        })
    }
}

fn results(rig: &mut Rig) -> Result<Vec<(String, Value)>> {
    if let Some(letter) =
        rig.untaken().iter().filter(|(name, _)| name.ends_with(".errors")).find_map(|(_, it)| it.first())
    {
        return Err(anyhow!("{}", letter["reason"].as_str().unwrap_or_default()));
    }
    let sinks: Vec<_> = rig.plan().sinks.iter().map(|sink| sink.name.clone()).collect();
    let of_sinks = rig.untaken().iter().filter(|(name, _)| sinks.contains(name));
    Ok(of_sinks.flat_map(|(name, records)| records.iter().map(|record| (name.clone(), record.clone()))).collect())
}
