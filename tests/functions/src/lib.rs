//! The functions that the tests' jobs use.

mod broadcast;
mod evolution;
mod faults;
mod flink_style;
mod lookups;
mod scripted;
mod state;
mod swapping;
mod time;
mod transforms;

penstock_sdk::export!(
    broadcast::Alert,
    broadcast::Changes,
    broadcast::Mirror,
    broadcast::Quota,
    broadcast::Label,
    evolution::Tally,
    evolution::TallyAdded,
    evolution::TallyRemoved,
    evolution::TallyRequired,
    evolution::TallyRetyped,
    evolution::TallyMigrated,
    evolution::Total,
    evolution::TotalMigrated,
    faults::Faulty,
    faults::Fussy,
    faults::Picky,
    faults::PickySum,
    flink_style::Tag,
    flink_style::MatchTagged,
    flink_style::CalibrateByHand,
    lookups::Customer,
    scripted::Scripted,
    state::Hoard,
    state::Number,
    state::NumberPairs,
    state::Remember,
    state::Join,
    swapping::LedgerNarrow,
    swapping::LedgerWide,
    swapping::Visitor,
    swapping::Sloppy,
    time::Alarm,
    time::Buffer,
    time::Collect,
    time::Stamp,
    transforms::Keep,
    transforms::Typed,
    transforms::People,
    transforms::Shout,
    transforms::Explode,
    transforms::Route,
    transforms::Rekey,
    transforms::Locate,
    transforms::Greet,
);
