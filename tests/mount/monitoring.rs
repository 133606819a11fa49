//! The metrics of several mounts on one host, and the alerts on them.

use std::collections::BTreeSet;

use crate::fixture::*;

fn series(metrics: &str) -> impl Iterator<Item = (&str, &str)> {
    metrics.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap())
}

#[test]
fn a_label_goes_on_every_series_and_changes_nothing_else() {
    let s = scratch!("promtool");
    s.mount("");
    let names = |metrics: &str| series(metrics).map(|(name, _)| name.to_owned()).collect::<BTreeSet<_>>();
    let plain = names(&s.report("metrics"));
    s.control(r#"set metrics-label a"b\c"#);
    s.sh("promtool check metrics < m/.bookie/metrics");
    let label = r#"mount="a\"b\\c""#;
    let labelled = s.report("metrics");
    assert!(series(&labelled).all(|(name, _)| name.contains(label)), "{labelled}");
    let without = labelled.replace(&format!("{label},"), "").replace(&format!("{{{label}}}"), "");
    assert_eq!(names(&without), plain);
}

#[test]
fn the_alert_names_the_one_of_two_mounts_that_refuses_writes() {
    let s = scratch!("promtool");
    s.sh("for name in apps web; do bookiefs mount store-$name $name -o metrics-label=$name; done
          echo read-only on > web/.bookie/control");
    let metrics = s.sh("cat apps/.bookie/metrics web/.bookie/metrics");
    let input = series(&metrics)
        .map(|(name, value)| serde_json::json!({"series": name, "values": format!("{value}+0x5")}));
    let alert = serde_json::json!({
        "exp_labels": {"mount": "web", "severity": "critical", "state": "writable"},
        "exp_annotations": {"summary": "Appends to web are refused. .bookie/status says why, and what to do."},
    });
    let test = serde_json::json!({
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/mount-scripts/alerts.yml")],
        "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(input),
            "alert_rule_test": [{"eval_time": "3m", "alertname": "BookiefsRefusingWrites", "exp_alerts": [alert]}],
        }],
    });
    std::fs::write(s.path("test.yml"), test.to_string()).unwrap();
    assert!(s.sh("promtool test rules test.yml").contains("SUCCESS"));
}
