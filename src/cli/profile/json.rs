//! A profile's call sites, for programs.

use serde_json::{Value, json};

use super::model::{Located, Profile};
use super::sites::{Share, Site};
use super::view::View;

pub fn document(profile: &Profile, sites: &[Site], view: View, top: Option<usize>) -> Value {
    let shares = sites.iter().flat_map(|site| &site.by_node);
    let mut shares: Vec<_> = shares.filter(|(_, share)| share.live.bytes > 0).collect();
    shares.sort_by_key(|(_, share)| share.rank(view));
    shares.truncate(top.unwrap_or(usize::MAX));
    let knows_remote = profile.located != Located::Not && matches!(view, View::Live | View::Remote);
    let site = |(node, share): (&Option<u32>, &Share)| {
        let (frame, binary) = share.calls[0];
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        json!({
            "function": frame.name,
            "node": node,
            "live_bytes": share.live.bytes,
            "remote_bytes": knows_remote.then_some(share.remote.bytes),
            "live_blocks": share.live.blocks,
            "file": some(&frame.file),
            "line": (frame.line > 0).then_some(frame.line),
            "binary": binary.and_then(|it| some(&it.path)),
            "build_id": binary.and_then(|it| some(&it.build_id)),
            "callers": share.calls[1..].iter().map(|(it, _)| &it.name).collect::<Vec<_>>(),
        })
    };
    json!({
        "pid": profile.pid,
        "view": view.name(),
        "interval_bytes": profile.interval,
        "dropped_samples": profile.dropped_samples,
        "notes": profile.notes,
        "sites": shares.into_iter().map(site).collect::<Value>(),
    })
}
