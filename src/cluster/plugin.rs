//! A kubeconfig's credential plugin. kube would run it three times for each new client, and wait for it on the
//! caller's thread for as long as it takes.

use std::io::{IsTerminal, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use crate::model::text;

/// Less than a request's own patience, so that the error names the plugin.
const PATIENCE: Duration = Duration::from_secs(12);
/// For a person who has to sign in.
const PERSONS_PATIENCE: Duration = Duration::from_secs(600);
/// However it ended, a run is not repeated sooner.
const REST: Duration = Duration::from_secs(10);
/// For the server's clock, and the time that a request takes.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

#[derive(Default)]
struct State {
    is_running: bool,
    /// When the last run ended, and how.
    last: Option<(Instant, Result<Arc<Credential>, String>)>,
    is_rejected: bool,
}

#[derive(Clone)]
pub struct Plugin {
    exec: Arc<ExecConfig>,
    state: watch::Sender<State>,
}

impl Credential {
    pub fn add_to(&self, user: &mut AuthInfo) {
        user.token = self.token.clone().map(Into::into);
        if let Some((certificate, key)) = self.client_certificate_data.as_ref().zip(self.client_key_data.as_ref()) {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
    }

    fn has_expired(&self) -> bool {
        self.expiration_timestamp.is_some_and(|expiry| expiry.duration_since(Timestamp::now()) < EXPIRY_MARGIN)
    }
}

impl State {
    fn wants_run(&self) -> bool {
        let is_spent =
            |last: &Result<Arc<Credential>, _>| self.is_rejected || last.as_ref().map_or(true, |it| it.has_expired());
        !self.is_running && self.last.as_ref().is_none_or(|(ended, last)| ended.elapsed() >= REST && is_spent(last))
    }
}

impl Plugin {
    /// Takes the plugin out of `user`. As for kubectl, other credentials come first.
    pub fn take_from(user: &mut AuthInfo) -> Option<Self> {
        let has_others = user.token.is_some()
            || user.username.is_some()
            || user.client_certificate.is_some()
            || user.client_certificate_data.is_some();
        let exec = user.exec.take().filter(|_| !has_others)?;
        Some(Self { exec: Arc::new(exec), state: watch::Sender::default() })
    }

    /// A run goes on, and its result is kept, even if the caller stops waiting.
    pub async fn credential(&self) -> Result<Arc<Credential>, String> {
        if self.state.send_if_modified(|state| state.wants_run() && !std::mem::replace(&mut state.is_running, true)) {
            let plugin = self.clone();
            let thread = std::thread::Builder::new().name("plugin".into()).stack_size(256 << 10);
            if let Err(error) = thread.spawn(move || plugin.finish(run(&plugin.exec))) {
                self.finish(Err(error.into()));
            }
        }
        let mut state = self.state.subscribe();
        let state = state.wait_for(|state| !state.is_running).await.map_err(|error| error.to_string())?;
        state.last.as_ref().map_or(Err(String::new()), |(_, last)| last.clone())
    }

    /// The server did not take the credential, though it has not expired.
    pub fn reject(&self) {
        self.state.send_modify(|state| state.is_rejected = true);
    }

    fn finish(&self, result: Result<Credential>) {
        // Its arguments and its output can hold secrets.
        let program = self.exec.command.as_deref().unwrap_or_default();
        let last = result.map(Arc::new).map_err(|error| format!("the credential plugin {program}: {error:#}"));
        self.state.send_replace(State { last: Some((Instant::now(), last)), ..State::default() });
    }
}

fn run(exec: &ExecConfig) -> Result<Credential> {
    #[derive(Deserialize)]
    struct Answer {
        status: Credential,
    }
    let is_interactive = exec.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let (deadline, mut command) =
        (if is_interactive { PERSONS_PATIENCE } else { PATIENCE }, command(exec, is_interactive)?);
    let hint = exec.install_hint.as_ref().map(|hint| format!("; {}", hint.trim())).unwrap_or_default();
    let mut child = command.spawn().map_err(|error| anyhow!("it cannot be started: {error}{hint}"))?;
    let ends = Instant::now() + deadline;
    let mut stdout = child.stdout.take().context("it has no output")?;
    let mut output = Vec::new();
    let mut wait = || -> Result<_> {
        loop {
            ensure!(Instant::now() < ends, "it gave no answer within {}", text::duration(deadline.as_millis() as i64));
            ensure!(output.len() <= MAX_OUTPUT_BYTES, "it printed more than {}B", text::bytes(MAX_OUTPUT_BYTES as i64));
            // A helper that it leaves running may keep the pipe open, so the end of the output is not waited for.
            let (status, mut piece) = (child.try_wait()?, [0; 8 << 10]);
            let pause = Timespec { tv_sec: 0, tv_nsec: if status.is_some() { 0 } else { 20_000_000 } };
            let is_readable = rustix::event::poll(&mut [PollFd::new(&stdout, PollFlags::IN)], Some(&pause)) == Ok(1);
            match (if is_readable { stdout.read(&mut piece)? } else { 0 }, status) {
                (0, Some(status)) => return Ok(status),
                (0, None) if is_readable => std::thread::sleep(Duration::from_millis(1)),
                (length, _) => output.extend(&piece[..length]),
            }
        }
    };
    let status = wait().inspect_err(|_| {
        rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
        child.kill().and_then(|()| child.wait()).ok();
    })?;
    ensure!(status.success(), "it ended with {status}");
    let answer = crate::config::yaml::documents(&text::decode(&output), "").ok().and_then(|mut it| it.pop());
    let answer = answer.and_then(|answer| serde_json::from_value::<Answer>(answer).ok());
    let is_usable = |it: &Credential| it.token.is_some() || it.client_key_data.is_some();
    answer.map(|it| it.status).filter(is_usable).context("it printed no ExecCredential with a token or a certificate")
}

fn command(exec: &ExecConfig, is_interactive: bool) -> Result<Command> {
    let mut command = Command::new(exec.command.as_deref().context("it has no command")?);
    let mut spec = json!({"interactive": is_interactive});
    if exec.provide_cluster_info {
        spec["cluster"] = serde_json::to_value(&exec.cluster)?;
    }
    let request = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = exec.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value")));
    command.args(exec.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.env_remove("NOTIFY_SOCKET").stdout(Stdio::piped());
    if !is_interactive {
        command.stdin(Stdio::null()).process_group(0);
    }
    // The guard's own score would make the kernel kill pods before a plugin that leaks.
    let reset_score = || {
        let file = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        let mut sign = [0];
        if let Ok(file) = file
            && rustix::io::read(&file, &mut sign).is_ok()
            && sign == *b"-"
        {
            rustix::io::write(&file, b"0")?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec it makes only system calls, and neither allocates nor locks.
    #[expect(unsafe_code, reason = "no crate sets a child's score before its program starts")]
    unsafe {
        command.pre_exec(reset_score)
    };
    Ok(command)
}
