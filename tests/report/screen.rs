//! The status screen and the tables, at many sizes.

use evictguard::model::{Happening, LineKind, Ranked, Report, Resource, Signal, View};
use evictguard::report::render::{self, Size};

use crate::views::{self, alarming, calm, oddly_named};

fn screen(view: &View, columns: usize, rows: usize) -> String {
    render::screen(view, view.unix_ms, Some(Size { columns, rows }), false)
}

fn row<'a>(screen: &'a str, start: &str) -> &'a str {
    screen.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("no {start} in\n{screen}"))
}

#[test]
fn it_fits_the_terminal() {
    for view in [calm(), alarming()] {
        for (columns, rows) in [(50, 36), (66, 30), (80, 24), (100, 30), (200, 60)] {
            let screen = screen(&view, columns, rows);
            assert!(screen.lines().count() < rows, "{screen}");
            assert!(screen.lines().all(|line| line.chars().count() <= columns), "{screen}");
        }
    }
}

#[test]
fn a_calm_screen_shows_every_resource_and_where_protected_pods_stand() {
    let screen = screen(&calm(), 80, 24);
    assert!(row(&screen, "ip-10").contains("  calm  "));
    assert!(row(&screen, "inodes ").contains("1* kube-system/cilium-x7k2p"));
    assert!(screen.contains("12* kube-system/cil"), "{screen}");
    assert!(row(&self::screen(&calm(), 80, 21), "disk ").contains("(* at 12)"));
    assert!(!screen.contains("kube-proxy"), "kubelet never evicts an exempt pod");
}

#[test]
fn a_reservation_that_is_too_small_is_advice_and_leaves_the_node_calm() {
    let mut view = calm();
    view.unreserved_bytes = Some(300 << 20);
    let screen = screen(&view, 80, 24);
    assert!(row(&screen, "Advice").contains("reserves 300Mi too little") && row(&screen, "ip-10").contains("  calm  "));
}

#[test]
fn an_alarming_screen_says_what_is_wrong_without_colour() {
    let screen = screen(&alarming(), 80, 24);
    assert!(row(&screen, "Pressure").contains("memory.available is 80Mi below its soft line"));
    assert!(row(&screen, "memory.available").contains('╋') && row(&screen, "memory.available").ends_with("past"));
    assert!(row(&screen, "realMemory").contains('┃') && row(&screen, "realMemory").ends_with("4.3s"));
    for part in ["q0002: evicting", "not answered for 40s", "no steer", "disk breaker OPEN", "PressureVictim: Stopping"]
    {
        assert!(screen.contains(part), "no {part} in\n{screen}");
    }
}

#[test]
fn roles_of_one_device_fold_into_the_one_with_the_nearest_line() {
    let mut view = calm();
    let folded = screen(&view, 80, 24);
    assert!(row(&folded, "imagefs.available (3 fs)").contains("hard 15Gi") && !folded.contains("nodefs.available"));
    assert!(row(&folded, "pid.available").contains("none") && folded.contains("realPid.available"));

    view.signals[5] = views::signal(Signal::ImagefsBytes, 1 << 40, 2 << 40, 0, &[(LineKind::Hard, 1 << 30)]);
    assert!(row(&screen(&view, 80, 24), "nodefs.available (2 fs)").contains("hard 10Gi"));
}

#[test]
fn an_old_or_empty_view_is_never_called_calm() {
    let view = calm();
    assert!(row(&render::screen(&view, view.unix_ms + 42_000, None, false), "Stale").ends_with("is 42s old."));
    assert!(screen(&View { signals: Vec::new(), ..view }, 80, 24).contains("BLIND"));
}

#[test]
fn colour_changes_nothing_but_colour() {
    let view = alarming();
    let coloured = render::screen(&view, view.unix_ms, Some(Size { columns: 80, rows: 24 }), true);
    let mut pieces = coloured.split('\x1b');
    let first = pieces.next().unwrap().to_string();
    assert_eq!(
        first + &pieces.map(|piece| piece.split_once('m').unwrap().1).collect::<String>(),
        screen(&view, 80, 24)
    );
    assert!(coloured.contains("\x1b[31m"));
}

#[test]
fn odd_names_sizes_and_figures_print_as_text() {
    let mut view = oddly_named();
    for (signal, figure) in view.signals[1..].iter_mut().zip([i64::MIN, i64::MAX, 0, -1]) {
        (signal.available, signal.capacity, signal.falling_per_s) = (figure, figure.saturating_neg(), figure);
        (signal.lines[0].level, signal.lines[0].headroom, view.recent[0].unix_ms) = (figure, figure, i64::MIN);
    }
    let mut text = render::orders(Resource::Memory, &view.orders[&Resource::Memory], None, false);
    text.extend(view.recent.iter().map(render::report));
    text.extend((0..90).map(|columns| screen(&view, columns, columns / 2)));
    assert!(!text.contains(['\x1b', '\t', '\u{202e}']) && !text.contains("\nforged"), "{text}");
}

#[test]
fn a_cut_order_keeps_its_protected_pods() {
    let mut orders = views::orders(9, 5, 900 << 20);
    orders.guard = vec![Ranked { usage: None, growth_per_s: None, ..views::pod(1, "shop", "new", 0) }];
    let expected = "\
Kubelet's queue (memory)
#  POD                                    PRIORITY  USAGE  REQUEST  GROWTH  NOTE
-  kube-system/kube-proxy-9zq4m           0         45Mi   0        0/s     protected: networking (cilium)
1  shop/checkout-worker-7d9f8b6c5d-q0001  0         900Mi  0        0/s
5  kube-system/cilium-x7k2p               0         100Mi  0        0/s     protected: networking (cilium)
and 7 more

The guard's order (memory)
#  POD       PRIORITY  USAGE  REQUEST  GROWTH  NOTE
1  shop/new  0         ?      0        -
";
    orders.spared.clear();
    let text = render::orders(Resource::Memory, &orders, Some(2), false);
    let words =
        |text: &str| text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>();
    assert_eq!(words(&text), words(expected));
}

#[test]
fn a_timeline_line_has_the_time_in_utc() {
    let report = Report { unix_ms: 1_798_881_164_310, ..views::report(0, Happening::WouldAct, "Would stop shop/web.") };
    assert_eq!(render::report(&report), "09:12:44.310Z  memory  WouldAct        Would stop shop/web.");
}
