//! `ITimingCache`, and the log from which programs learn what to put in one.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use tensorkiln::timing::{Race, Winner, key_hash, tactic_hash};
use tensorkiln::{Result, Severity, TimingCache};
use tk_ir::ensure;

use crate::object::{Common, lock};
use crate::table::{Call, Class, class, method};
use crate::value::ok;
use crate::{Object, Value};

const MICROSECONDS_PER_MS: f64 = 1e3;
/// `TimingCacheValue::kINVALID_TACTIC_HASH`.
const NO_TACTIC: u64 = u64::MAX;

pub(super) fn cache_of(object: &Object) -> Result<MutexGuard<'_, TimingCache>> {
    Ok(lock(object.state::<Mutex<TimingCache>>()?))
}

/// A `TimingCacheKey` as the log and the fronts write it.
fn key_text(key: &str) -> String {
    key_hash(key).iter().fold("0x".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn find(cache: &TimingCache, call: &Call) -> Option<(String, Winner)> {
    cache.winners().find(|(key, _)| key_text(key) == call.text("key")).map(|(key, winner)| (key.into(), winner))
}

/// The tactic's hash and its milliseconds.
fn query(call: &Call) -> Result<Value> {
    let (hash, milliseconds) = match find(&*cache_of(call.this)?, call) {
        Some((_, winner)) => (winner.hash(), f64::from(winner.microseconds.unwrap_or(0.0)) / MICROSECONDS_PER_MS),
        None => (NO_TACTIC, -1.0),
    };
    Ok(Value::List(vec![hash.into(), milliseconds.into()]))
}

/// A time of NaN removes the entry.
fn update(call: &Call) -> Result<Value> {
    let mut cache = cache_of(call.this)?;
    let (key, _) = find(&cache, call).ok_or_else(|| invalid!("the cache has no key {}", call.text("key")))?;
    let hash = call.int("tactic_hash") as u64;
    let milliseconds = call.arg("milliseconds").float();
    if milliseconds.is_nan() {
        cache.set_winner(&key, None);
        return ok(true);
    }
    ensure!(hash != NO_TACTIC, "{hash:#x} is not the hash of a tactic");
    ensure!(milliseconds >= 0.0, "{milliseconds} ms is not a time");
    cache.set_winner(&key, Some(Winner::assigned(hash, (milliseconds * MICROSECONDS_PER_MS) as f32)));
    ok(true)
}

/// Programs search the log for these forms.
pub(super) fn log_race(common: &Common, race: &Race) {
    let log = |line: String| common.log(Severity::Verbose, &line);
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    let mut ranked = race.times.clone();
    ranked.sort_by_key(|&(_, time)| time);
    let (Some((winner, fastest)), Some((_, slowest))) = (ranked.first(), ranked.last()) else { return };
    let layer = race.layer.layers().next().map_or_else(|| race.layer.to_string(), String::from);
    log(format!("Autotuning op {layer}(key: {}):", key_text(&race.key)));
    log("tactic_id, cost(in ms), cost/fastest_cost, cost/slowest_cost, kernel_name, tactic_hash".into());
    for (position, (tactic, time)) in ranked.iter().enumerate() {
        log(format!(
            "{position}, {:.6}, {:.2}, {:.2}, {tactic}, {:#x},",
            milliseconds(*time),
            time.div_duration_f64(*fastest),
            time.div_duration_f64(*slowest),
            tactic_hash(tactic)
        ));
    }
    log(format!("The fastest is (tactic hash, cost(in ms)):{:#x}, {:.6}", tactic_hash(winner), milliseconds(*fastest)));
}

pub(super) const TIMING_CACHE: Class = class(
    "ITimingCache",
    &[
        method("serialize() -> bytes", |call| ok(Bytes::from(cache_of(call.this)?.to_bytes()))),
        method("combine(input_cache: ITimingCache, ignore_mismatch: bool = false) -> bool", |call| {
            let other = cache_of(call.object("input_cache")?)?.clone();
            cache_of(call.this)?.merge(&other);
            ok(true)
        }),
        method("reset() -> bool", |call| {
            *cache_of(call.this)? = TimingCache::default();
            ok(true)
        }),
        method("_keys() -> texts", |call| {
            Ok(Value::list_of(cache_of(call.this)?.winners().map(|(key, _)| key_text(key))))
        }),
        method("_query(key: text) -> list", query),
        method("_update(key: text, tactic_hash: i64, milliseconds: f32) -> bool", update),
    ],
);
