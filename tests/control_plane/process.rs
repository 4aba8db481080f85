//! Servers that end with the test process, however that ends.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// A program from the directory in `EVICTGUARD_K8S_BIN`.
pub fn binary(name: &str) -> PathBuf {
    let directory = std::env::var_os("EVICTGUARD_K8S_BIN")
        .expect("set EVICTGUARD_K8S_BIN to a directory that holds etcd, kube-apiserver and kubectl");
    let path = Path::new(&directory).join(name);
    assert!(path.is_file(), "{} is missing", path.display());
    path
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

/// A shell that waits for its standard input to close. A static is never dropped, but its pipe does close.
pub struct Tethered(Child);

impl Tethered {
    /// Runs a server in `directory`, with its output in `NAME.log` and its id in `NAME.pid`.
    pub fn server(name: &str, directory: &Path, arguments: &str) -> Self {
        let log = File::create(directory.join(format!("{name}.log"))).unwrap();
        let script = r#"trap '' INT; "$@" & echo $! >"$0.pid"; read -r _; kill -9 $!; wait"#;
        let mut command = Command::new("sh");
        command.args(["-c", script, name]).arg(binary(name)).args(arguments.split_whitespace());
        Self::spawn(command.current_dir(directory).stderr(log))
    }

    /// Removes `directory` in the end, once the servers have stopped writing to it.
    pub fn cleaner(directory: &Path) -> Self {
        let script = r#"trap '' INT; read -r _; sleep 0.3; rm -rf "$0""#;
        Self::spawn(Command::new("sh").args(["-c", script]).arg(directory).stderr(Stdio::null()))
    }

    fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.0.wait().unwrap();
    }
}

pub fn signal(name: &str, directory: &Path, signal: Signal) {
    let id = std::fs::read_to_string(directory.join(format!("{name}.pid"))).unwrap();
    kill_process(Pid::from_raw(id.trim().parse().unwrap()).unwrap(), signal).unwrap();
}
