//! The engine's schedule in virtual time, so that a regression is a diff and not a flaky timing.

use agent::SECOND;
use agent::engine::Limits;
use agent::sweep::Settings;
use madsweep_rig::virtual_time::Bench;

const EXPECTED: &str = "\
stock: 1706 us, 3096 MADs, 0 lost, 256 at once
window 16: 14015 us, 3096 MADs, 0 lost, 16 at once
window 4096: 1682 us, 3096 MADs, 0 lost, 1584 at once
slow devices: 12027 us, 3096 MADs, 0 lost, 256 at once
old devices: 1841 us, 5184 MADs, 0 lost, 256 at once
1% loss: 27143 us, 3134 MADs, 34 lost, 256 at once
a dead switch: 200802 us, 3085 MADs, 1 lost, 256 at once
";

#[test]
fn a_steady_sweep_of_2592_ports_takes_this_long() {
    let cases = [
        ("stock", 256, ""),
        ("window 16", 16, ""),
        ("window 4096", 4096, "receive_queue = 8192"),
        ("slow devices", 256, "service_time = '500us'"),
        ("old devices", 256, "[[devices]]\ngeneration = 'extended'"),
        ("1% loss", 256, "[loss]\ndrop = 0.01"),
        (
            "a dead switch",
            256,
            "[[fault]]\nkind = 'silent'\nnode = 'spine-07-03'\nat = '2s'",
        ),
    ];
    let lines = cases.map(|(name, window, more)| {
        let settings = Settings {
            limits: Limits {
                window,
                ..Limits::default()
            },
            interval: SECOND,
            ..Settings::default()
        };
        let info = Bench::with(
            &format!("topology = 'fat-tree:12'\n[timing]\n{more}"),
            settings,
        )
        .sweeps(6)
        .into_image()
        .info;
        format!(
            "{name}: {} us, {} MADs, {} lost, {} at once\n",
            info.duration_us, info.mads_sent, info.mads_timed_out, info.peak_outstanding
        )
    });
    assert_eq!(lines.concat(), EXPECTED);
}
