//! What must hold for any input to the parsers of text.

use batchvault::{
    intake::Disposition,
    log::{After, Chain, Checkpoint},
    model::{
        Annotation, AnnotationCondition, Attributes, BatchId, Change, Charset, Condition, FileName, Moment, SortKey,
        Time, json, time_zone,
    },
    search::Order,
};

pub fn text(bytes: &[u8]) {
    for charset in [Charset::UTF_8, "gbk".parse().unwrap()] {
        drop(Disposition::parse(bytes, charset).map(|disposition| disposition.field(charset)));
    }
    if let Ok(change) = json::parse::<Change>(bytes, "it") {
        let written = serde_json::to_string(&change).unwrap();
        assert_eq!(serde_json::to_string(&json::parse::<Change>(written.as_bytes(), "it").unwrap()).unwrap(), written);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    drop((text.parse::<After>(), text.parse::<Checkpoint>(), text.parse::<AnnotationCondition>()));
    drop(json::parse::<Annotation>(bytes, "it"));
    let mut chain = Chain::new(None, Vec::new());
    drop(text.lines().flat_map(serde_json::from_str).try_for_each(|line| chain.follow(&line)));
    if let Ok(order) = text.parse::<Order>() {
        assert_eq!(order.to_string().parse::<Order>().unwrap(), order);
    }
    if let Ok(moment) = text.parse::<Moment>() {
        assert_eq!(moment.to_string().parse::<Moment>().unwrap(), moment);
    }
    if let Some(range) = batchvault::http::parse_range(text, 10) {
        assert!(range.is_empty() || range.end <= 10);
    }
    if let Ok(name) = text.parse::<FileName>() {
        assert_eq!(name.as_str().parse::<FileName>().unwrap(), name);
    }
    if let Ok(id) = text.parse::<BatchId>() {
        assert!(id.folder_name().parse::<FileName>().is_ok_and(|name| !name.as_str().contains('/')));
    }
    if let Ok(time) = text.parse::<Time>() {
        assert_eq!(time.to_string().parse::<Time>().unwrap(), time);
    }
    if let Ok(condition) = text.parse::<Condition>() {
        let value = text.rsplit(['<', '>', '=']).next().unwrap_or_default();
        let mut attributes = Attributes::default();
        attributes.add_text(condition.name.clone(), value).unwrap();
        condition.judge(&attributes, None, &time_zone(None).unwrap());
        condition.keys();
    }
    assert!(!SortKey::of(text).as_str().contains('\0'));
    for (end, _) in text.char_indices().take(50) {
        assert!(SortKey::of_text(text).as_str().starts_with(SortKey::of_text(&text[..end]).as_str()));
    }
}
