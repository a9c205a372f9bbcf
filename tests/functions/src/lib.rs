//! The functions that the tests' jobs use.

mod broadcast;
mod faults;
mod flink_style;
mod lookups;
mod state;
mod time;
mod transforms;

penstock_sdk::export!(
    broadcast::Alert,
    broadcast::Mirror,
    broadcast::Quota,
    broadcast::Label,
    faults::Faulty,
    flink_style::Tag,
    flink_style::MatchTagged,
    flink_style::CalibrateByHand,
    lookups::Customer,
    state::Number,
    state::NumberPairs,
    state::Remember,
    state::Join,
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
