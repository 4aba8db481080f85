//! The metrics server, the status socket and the `status` command, with a stand-in for the guard thread.

mod guard;
mod http;
mod metrics;
#[path = "../program/mod.rs"]
mod program;
mod screen;
mod status;
mod views;

/// Not a test: the guard that `deploy/monitoring/check` scrapes, and a way to look at `status` without a node.
/// It writes its address to `address` in `EVICTGUARD_STATE_DIR`, and serves for as long as that file exists.
#[test]
#[ignore = "serves until told to stop"]
fn serve_a_made_up_node() {
    let directory = std::path::PathBuf::from(std::env::var_os("EVICTGUARD_STATE_DIR").expect("EVICTGUARD_STATE_DIR"));
    let view = if std::env::var_os("CALM").is_some() { views::calm } else { views::alarming };
    let guard = guard::Guard::start_in(&directory, view);
    let address = directory.join("address");
    std::fs::write(&address, guard.address.to_string()).unwrap();
    while address.exists() {
        guard.board.beat();
        guard.count_one_of_everything();
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
}
